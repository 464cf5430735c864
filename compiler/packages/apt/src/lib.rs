//! From what a definition asks for to the exact packages of a lock.
#![cfg(target_os = "linux")]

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
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::*;
use envc_schema::lock::{LockedArchive, LockedPackage};
use envc_schema::model::Base;
use jiff::Timestamp;
use rayon::prelude::*;

use archive::OpenArchive;
pub use boot::resolve_boot;
pub use distribution::Suite;
pub use installed::Installed;
pub use keyring::Keyring;
pub use request::{AptRequest, requirement};
pub use sources::AptSources;

/// Debs are the system below every stage, so the pipeline locks them with [`resolve`] and
/// `envc-image` installs them.
pub struct Apt;

impl Ecosystem for Apt {
    fn guest_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        let codename = match context.image.base.as_deref() {
            Some(Base::Distribution { suite, .. }) => Some(suite),
            _ => context.locked.base.as_ref().and_then(|base| base.suite.as_ref()),
        };
        let suite = codename.and_then(|name| Suite::named(name)).unwrap_or(Suite::UNKNOWN);
        let sources = AptSources::find(suite, settings)?.mirror_urls();
        Ok(GuestAccess { sources, ..GuestAccess::default() })
    }

    fn stage(&self, _: ImageLine, _: &ImageContext) -> Result<Option<BoxedStage>> {
        Ok(None)
    }

    fn load_stage(&self, _: &SavedStage) -> Option<Box<dyn Stage>> {
        None
    }

    fn purl_type(&self) -> &'static str {
        "deb"
    }

    /// dpkg's database is read with those of the other distributions that a base may be.
    fn inventory_reader(&self, _: &str, _: &str) -> Option<InventoryReader> {
        None
    }
}

pub struct Resolution {
    pub archives: Vec<LockedArchive>,
    pub packages: Vec<LockedPackage>,
    pub warnings: Vec<String>,
}

impl Resolution {
    fn new(opened: &[OpenArchive], packages: Vec<LockedPackage>) -> Self {
        let read = opened.iter().filter(|archive| archive.locked.name != installed::ARCHIVE);
        let archives = read.map(|archive| archive.locked.clone()).collect();
        let warnings = opened.iter().filter_map(|archive| archive.warning.clone()).collect();
        Self { archives, packages, warnings }
    }
}

/// Reads the signed indexes and solves `request`, keeping the versions in `keep` where it can.
/// What is `installed` stays, and is upgraded only where a new package needs that.
pub fn resolve(
    request: &AptRequest,
    installed: Option<&Installed>,
    keep: &[LockedPackage],
    fetcher: &Fetcher,
) -> Result<Resolution> {
    let opened = open(request, fetcher)?;
    let opened = Vec::from_iter(installed.map(Installed::archive).into_iter().chain(opened));
    let index = index::Index::new(&opened, request.architecture);
    let chosen = solve::solve(&index, request, keep)?;
    let new = chosen.iter().filter(|package| !package.is_installed());
    let mut packages = new.map(|package| package.locked()).collect::<Result<Vec<_>>>()?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Resolution::new(&opened, packages))
}

fn open(request: &AptRequest, fetcher: &Fetcher) -> Result<Vec<OpenArchive>> {
    let (sources, now) = (AptSources::find(request.suite, fetcher.settings())?, Timestamp::now());
    let keys = match &request.key {
        Some(keys) => keys.clone(),
        None => archive::pinned_keys(request, &sources, fetcher, now)?,
    };
    let archives = archive::archives(request, &keys, &sources, fetcher, now);
    // Gathered first, so that the error is the same archive's every time.
    let opened: Vec<_> = archives.par_iter().map(|it| it.open(request.architecture, now)).collect();
    opened.into_iter().collect()
}
