//! From what a definition asks for to the exact packages of a lock.

mod archive;
mod distribution;
mod index;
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

pub use distribution::Suite;
pub use keyring::Keyring;
pub use request::{Repository, Request};
pub use sources::{Settings, Sources};

pub struct Resolution {
    pub archives: Vec<LockedArchive>,
    pub packages: Vec<LockedPackage>,
    pub warnings: Vec<String>,
}

/// Reads the signed indexes and solves `request`, keeping the versions in `keep` where it can.
pub fn resolve(
    request: &Request,
    keep: &[LockedPackage],
    sources: &Sources,
    fetcher: &Fetcher,
    now: Timestamp,
) -> Result<Resolution> {
    let pinned;
    let distribution_keys = match &request.key {
        Some(keys) => keys,
        None => {
            pinned = archive::pinned_keys(request, sources, fetcher, now)?;
            &pinned
        }
    };
    let opened: Vec<_> = archive::archives(request, distribution_keys, sources, now)
        .par_iter()
        .map(|archive| archive.open(request.architecture, fetcher, now))
        .collect();
    let opened = opened.into_iter().collect::<Result<Vec<_>>>()?;

    let index = index::Index::new(&opened, request.architecture);
    let chosen = solve::solve(&index, request, keep)?;
    let mut packages = chosen.iter().map(|package| package.locked()).collect::<Result<Vec<_>>>()?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Resolution {
        archives: opened.iter().map(|archive| archive.locked.clone()).collect(),
        packages,
        warnings: opened.iter().filter_map(|archive| archive.warning.clone()).collect(),
    })
}
