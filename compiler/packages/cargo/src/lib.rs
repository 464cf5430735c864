//! `dependencies cargo=`: the crates of a Cargo.lock, placed where cargo finds them offline.
#![cfg(target_os = "linux")]

mod lock;
mod sources;
mod vendor;

use envc_error::Result;
use envc_fetch::FetchSettings;
use envc_packages::*;

pub use lock::{Crate, read};
use vendor::Vendor;

const PURL_TYPE: &str = "cargo";
/// No variable can redirect cargo, but it reads this file from any folder.
const CARGO_SETTINGS: &str = "/.cargo/config.toml";
/// Where an image has the crates of its `dependencies`.
const CARGO_VENDOR: &str = "/opt/cargo/vendor";

pub struct Cargo;

impl Ecosystem for Cargo {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        let mut sources = sources::find(&HostEnvironment::current(), settings)?;
        let index = format!("sparse+{}/", public_address(&sources[0]));
        if let [index] = &sources[..] {
            sources.extend(sources::download_folder(index, settings));
        }
        let variables = vec![("CARGO_REGISTRIES_MIRROR_INDEX", index)];
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }

    fn guest_files(&self) -> Vec<(String, String)> {
        vec![(CARGO_SETTINGS.into(), cargo_settings("mirror"))]
    }

    fn stage(&self, line: ImageLine, _: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageLine::Dependencies(lock_file) = line else { return Ok(None) };
        Ok(Some(Box::new(Vendor::of(lock_file)?)))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Vendor>()
    }

    fn purl_type(&self) -> &'static str {
        PURL_TYPE
    }

    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader> {
        let above = folder.rsplit_once('/')?.0;
        (name == "Cargo.toml" && *above == CARGO_VENDOR[1..]).then_some(|bytes| {
            let manifest: toml::Table = str::from_utf8(bytes).ok()?.parse().ok()?;
            let get = |key: &str| manifest.get("package")?.get(key)?.as_str();
            let (name, version) = (get("name")?, get("version")?);
            Some(vec![InstalledPackage::new(PURL_TYPE, name, version, get("license"))])
        })
    }
}

/// Settings that send a guest's cargo to `source`: `vendored` or `mirror`. Cargo takes only one.
fn cargo_settings(source: &str) -> String {
    format!(
        "[source.crates-io]\nreplace-with = \"{source}\"\n\n\
         [source.vendored]\ndirectory = \"{CARGO_VENDOR}\"\n"
    )
}
