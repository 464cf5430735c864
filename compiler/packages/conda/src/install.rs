//! The stage that installs locked packages.

mod glibc;
mod link;
mod order;
mod package;
mod python;
mod relocate;
mod scripts;

use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_fetch::{Address, Fetcher};
use envc_image::{Component, Stage, Tree};
use envc_schema::lock::LockedPackage;
use envc_store::{Blob, Digest};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use package::CondaPackage;

const PREFIX: &str = "/opt/conda";

#[derive(Serialize, Deserialize)]
pub(crate) struct Install {
    pub packages: Vec<LockedPackage>,
}

impl Stage for Install {
    fn title(&self) -> String {
        "conda".into()
    }

    fn identity(&self) -> serde_json::Value {
        serde_json::json!(self.packages)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let (fetcher, channels) = (tree.fetcher(), OnceLock::new());
        let subdir = if tree.architecture() == "arm64" { "linux-aarch64" } else { "linux-64" };
        let open = |locked: &LockedPackage| {
            CondaPackage::open(locked, fetch(locked, fetcher, &channels)?, subdir, fetcher.store())
        };
        let mut packages = order::by_need(envc_fetch::each(&self.packages, open)?);
        glibc::check(&packages, tree)?;
        python::move_noarch_files(&mut packages)?;

        let (mut apart, entangled) = order::split(&packages)?;
        // The largest first, so that none starts when the other threads are about to finish.
        apart.sort_by_key(|package| std::cmp::Reverse(package.locked.size));
        apart.into_iter().par_bridge().try_for_each(|package| link::unpack(package, tree))?;
        entangled.into_iter().try_for_each(|package| link::unpack(package, tree))?;
        for package in &packages {
            python::write_entry_points(package, tree)?;
            link::write_record(package, tree)?;
            let LockedPackage { name, version, .. } = &package.locked;
            tree.list(Component::new(crate::PURL_TYPE, name, version, package.digest));
        }
        // By this file conda knows an environment.
        tree.write(format!("{PREFIX}/conda-meta/history"), "")?;

        tree.prepend_path(&format!("{PREFIX}/bin"));
        tree.set_variable("CONDA_PREFIX", PREFIX);
        python::compile(&packages, tree)?;
        packages.iter().try_for_each(|package| scripts::post_link(package, tree))?;
        scripts::activate(tree)
    }
}

fn fetch(
    LockedPackage { name, version, path, size, sha256, .. }: &LockedPackage,
    fetcher: &Fetcher,
    channels: &OnceLock<Result<Vec<Address>>>,
) -> Result<Digest> {
    let update = "run `envc lock --update`, or name another channel in ENVC_SOURCE_CONDA";
    let digest = Digest::from_hex(sha256).ok_or_else(|| {
        Error::input(format!("the lock's hash of `{name}` is damaged")).help(update)
    })?;
    let blob = Blob { digest, size: *size };
    if fetcher.store().open_verified(blob).is_none() {
        let channels = channels.get_or_init(|| crate::sources::channels(fetcher)).clone()?;
        let addresses: Vec<_> = channels.iter().map(|channel| channel.join(path)).collect();
        fetcher.blob(blob, &addresses, &|_| {})?.ok_or_else(|| {
            Error::outside(format!("no conda channel of this machine has `{name}` {version}"))
                .help(update)
        })?;
    }
    Ok(digest)
}
