//! conda packages: solved into the lock, and installed into /opt/conda.
#![cfg(target_os = "linux")]

mod channel;
mod install;
mod request;
mod scan;
mod solve;
mod sources;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::*;
use envc_schema::lock::LockedPackage;

use install::Install;
use request::CondaRequest;

const PURL_TYPE: &str = "conda";

pub struct Conda;

impl Ecosystem for Conda {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        let sources = sources::find(&HostEnvironment::current(), settings)?;
        let channels = Vec::from_iter(sources.iter().map(public_address));
        let mut variables = vec![("CONDA_CHANNELS", channels.join(","))];
        // Or else a later channel could supply a name that an earlier one has.
        variables.extend((sources.len() > 1).then(|| ("CONDA_CHANNEL_PRIORITY", "strict".into())));
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }

    fn wanted(&self, context: &ImageContext) -> Option<String> {
        CondaRequest::of(context).map(|request| request.fingerprint())
    }

    fn solve(
        &self,
        context: &ImageContext,
        keep: &[LockedPackage],
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        CondaRequest::of(context).map_or(Ok(Vec::new()), |it| solve::resolve(&it, keep, fetcher))
    }

    fn stage(&self, _: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        Ok(Some(Box::new(Install { packages: context.locked.packages_of("conda").to_vec() })))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Install>()
    }

    fn purl_type(&self) -> &'static str {
        PURL_TYPE
    }

    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader> {
        (folder.ends_with("conda-meta") && name.ends_with(".json") && name != "package.json")
            .then_some(|bytes| Some(vec![InstalledPackage::from_json(PURL_TYPE, bytes)?]))
    }
}
