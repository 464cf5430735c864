//! From what a definition asks for to the exact packages of a lock.

mod archive;
mod boot;
mod distribution;
mod index;
mod installed;
mod keyring;
mod release;
mod request;
mod solve;
mod sources;

use envc_error::Result;
use envc_fetch::Fetcher;
use envc_schema::lock::{LockedArchive, LockedPackage};
use jiff::Timestamp;
use rayon::prelude::*;

pub use boot::resolve_boot;
pub use distribution::Suite;
pub use installed::Installed;
pub use keyring::Keyring;
pub use request::{Repository, Request};
pub use sources::{Settings, Sources};

pub struct Resolution {
    pub archives: Vec<LockedArchive>,
    pub packages: Vec<LockedPackage>,
    pub warnings: Vec<String>,
}

/// Reads the signed indexes and solves `request`, keeping the versions in `keep` where it can.
/// What is `installed` stays, and is upgraded only where a new package needs that.
pub fn resolve(
    request: &Request,
    installed: Option<&Installed>,
    keep: &[LockedPackage],
    sources: &Sources,
    fetcher: &Fetcher,
    now: Timestamp,
) -> Result<Resolution> {
    let opened = open(request, sources, fetcher, now)?;
    let base = installed.map(|installed| installed.archive());
    let opened = Vec::from_iter(base.into_iter().chain(opened));

    let index = index::Index::new(&opened, request.architecture);
    let chosen = solve::solve(&index, request, keep)?;
    let is_new = |archive: &archive::OpenArchive| archive.locked.name != installed::ARCHIVE;
    let chosen = chosen.iter().filter(|package| is_new(package.archive));
    let mut packages = chosen.map(|package| package.locked()).collect::<Result<Vec<_>>>()?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Resolution {
        archives: opened
            .iter()
            .filter(|each| is_new(each))
            .map(|archive| archive.locked.clone())
            .collect(),
        packages,
        warnings: opened.iter().filter_map(|archive| archive.warning.clone()).collect(),
    })
}

fn open(
    request: &Request,
    sources: &Sources,
    fetcher: &Fetcher,
    now: Timestamp,
) -> Result<Vec<archive::OpenArchive>> {
    let pinned;
    let distribution_keys = match &request.key {
        Some(keys) => keys,
        None => {
            pinned = archive::pinned_keys(request, sources, fetcher, now)?;
            &pinned
        }
    };
    // Gathered first, so that the error is the same archive's every time.
    let opened: Vec<_> = archive::archives(request, distribution_keys, sources, now)
        .par_iter()
        .map(|archive| archive.open(request.architecture, fetcher, now))
        .collect();
    opened.into_iter().collect()
}
