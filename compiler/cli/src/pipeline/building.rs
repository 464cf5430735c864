//! From a locked environment to its image.

use std::time::Instant;

use envc_error::{Error, Result};
use envc_image::{Blueprint, PackageFile, User};
use envc_schema::lock::{FORMAT, LockedPackage};
use envc_store::{Blob, Digest, Store};
use envc_targets::{Image, Settings};

use super::locking::Locked;
use super::{warn, worker};
use crate::terminal::status;

pub(crate) fn image(
    locked: &Locked,
    store: &Store,
    offline: bool,
    no_cache: bool,
) -> Result<Image> {
    let environment = locked.environment;
    let blueprint = blueprint(locked)?;
    let settings = Settings {
        name: environment.name.value.clone(),
        architecture: blueprint.architecture.clone(),
        epoch: blueprint.epoch,
        variables: environment
            .env
            .iter()
            .map(|each| (each.name.clone(), each.value.value.clone()))
            .collect(),
        command: environment.command.as_ref().map(|command| command.value.clone()),
        working_folder: blueprint.working_folder.clone(),
        names_user: environment.written.iter().any(|node| node.value == "user"),
    };
    let rootfs = match blueprint.cached(store).filter(|_| !no_cache) {
        Some(rootfs) => rootfs,
        None => {
            let started = Instant::now();
            status(
                "Building",
                format_args!("{} from {} packages", settings.name, blueprint.packages.len()),
            );
            let rootfs = worker::assemble(blueprint, offline, store)?;
            rootfs.warnings.iter().for_each(warn);
            let megabytes =
                rootfs.layers.iter().map(|layer| layer.blob.size).sum::<u64>().div_ceil(1_000_000);
            let seconds = started.elapsed().as_secs_f32();
            status(
                "Built",
                format_args!("{} in {seconds:.1} s, {megabytes} MB compressed", settings.name),
            );
            rootfs
        }
    };
    Image::new(settings, rootfs, store)
}

fn blueprint(Locked { environment, request, sources, entry, .. }: &Locked) -> Result<Blueprint> {
    let file = |package: &LockedPackage| {
        let unhashed = || Error::input(format!("the lock has no hash for {}", package.name));
        Ok(PackageFile {
            name: package.name.clone(),
            version: package.version.clone(),
            blob: Blob {
                digest: Digest::from_hex(&package.sha256).ok_or_else(unhashed)?,
                size: package.size,
            },
            addresses: sources.addresses(request, entry, package),
        })
    };
    Ok(Blueprint {
        lock_format: FORMAT,
        architecture: request.architecture.into(),
        epoch: entry.date().as_second().max(0).cast_unsigned(),
        packages: entry.packages.iter().map(file).collect::<Result<_>>()?,
        user: User { name: environment.user.name.clone(), uid: environment.user.uid },
        working_folder: environment.user.expand(&environment.workspace.at),
    })
}
