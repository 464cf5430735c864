//! The image that `from` names.

use std::fs::File;

use envc_apt::{AptRequest, Installed};
use envc_error::{Error, Result};
use envc_fetch::{FetchSettings, Fetcher};
use envc_oci::{Client, PulledImage, PulledLayer};
use envc_reporter::{Reporter, waiting_for};
use envc_schema::lock::LockedBase;
use envc_store::{Blob, Digest};
use jiff::Timestamp;

/// Pins the image, unless `kept` is the same one. What it has installed is read if `apt` needs it.
pub(crate) fn lock(
    request: &AptRequest,
    kept: Option<&LockedBase>,
    fetcher: &Fetcher,
    reporter: &dyn Reporter,
) -> Result<(LockedBase, Option<Installed>)> {
    let (store, reference) = (fetcher.store(), request.base.clone().unwrap_or_default());
    let manifest = match kept.filter(|kept| kept.reference == reference) {
        Some(kept) => manifest_of(kept)?,
        None => Client::new(store, fetcher.settings())
            .resolve(&reference, request.architecture)
            .map_err(about_base)?,
    };
    let image = pull(&reference, manifest, fetcher, reporter)?;
    let open = |layer: &PulledLayer| {
        layer.compression.decode(File::open(store.blob_path(layer.blob.digest))?)
    };
    let read = || Installed::read(image.layers.iter().rev().map(open));
    let installed = (!request.packages.is_empty()).then(read).transpose()?;
    let base = LockedBase {
        reference,
        date: Timestamp::from_second(image.created.unwrap_or(0).cast_signed()).unwrap_or_default(),
        suite: installed.as_ref().map(|installed| installed.suite.codename().into()),
        size: manifest.size,
        sha256: manifest.digest.hex(),
    };
    Ok((base, installed))
}

/// Enough for a cache key.
pub(crate) fn unpulled(base: &LockedBase) -> Result<envc_image::Base> {
    let (reference, manifest) = (base.reference.clone(), manifest_of(base)?);
    Ok(envc_image::Base { reference, manifest, config: None, layers: vec![], variables: vec![] })
}

pub(crate) fn fill(
    base: &mut envc_image::Base,
    fetcher: &Fetcher,
    reporter: &dyn Reporter,
) -> Result<()> {
    let image = pull(&base.reference, base.manifest, fetcher, reporter)?;
    base.layers = envc_targets::layers_of(&image);
    base.layers.iter_mut().for_each(|layer| layer.maker = "the base".into());
    (base.config, base.variables) = (Some(image.config), image.env);
    Ok(())
}

fn pull(
    reference: &str,
    manifest: Blob,
    fetcher: &Fetcher,
    reporter: &dyn Reporter,
) -> Result<PulledImage> {
    let (store, settings) = (fetcher.store(), fetcher.settings());
    let offline = FetchSettings { offline: true, ..settings.clone() };
    Client::new(store, &offline).pull_image(reference, manifest).or_else(|_| {
        reporter.status("Pulling", &reference);
        waiting_for("the download of the base image", || {
            Client::new(store, settings).pull_image(reference, manifest)
        })
        .map_err(about_base)
    })
}

fn manifest_of(base: &LockedBase) -> Result<Blob> {
    let digest = Digest::from_hex(&base.sha256);
    let digest = digest.ok_or_else(|| Error::input("the lock has no hash for the base"))?;
    Ok(Blob { digest, size: base.size })
}

fn about_base(error: Error) -> Error {
    error.about("image.from")
}
