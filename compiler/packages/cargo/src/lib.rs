//! `dependencies cargo=`: a project's crates, placed where cargo finds them offline.
#![cfg(target_os = "linux")]

mod git;
mod lock;
mod project;
mod resolve;
mod settings;
mod sources;
mod user;
mod vendor;

use std::collections::BTreeMap;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::{
    BoxedStage, Ecosystem, GuestAccess, HostEnvironment, ImageContext, ImageLine, InstalledPackage,
    InventoryReader, Recipe, Recording, SavedStage, Stage, parse_source, public_address,
};
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};
use url::Url;

pub use git::GitCrate;
pub use lock::{Crate, Locked, read};
use project::Project;
use settings::{CARGO_SETTINGS, OTHER_SOURCES, PLACEHOLDER, Settings};
use user::UserSettings;
use vendor::Vendor;

const PURL_TYPE: &str = "cargo";
/// Where an image has the crates of the default registry.
const CARGO_VENDOR: &str = "/opt/cargo/vendor";
/// Cargo uses a token with a registry that needs one only if this names a provider.
const PROVIDERS: &str = "CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS";
const TOKEN_PROVIDER: &str = "cargo:token";

pub struct Cargo;

impl Ecosystem for Cargo {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        let (sources, needs_token) = sources::for_guest(&HostEnvironment::current(), settings)?;
        let index = format!("sparse+{}/", public_address(&sources[0]));
        let mut variables = vec![("CARGO_REGISTRIES_MIRROR_INDEX", index)];
        if needs_token {
            variables.push(("CARGO_REGISTRIES_MIRROR_TOKEN", PLACEHOLDER.into()));
            variables.push((PROVIDERS, TOKEN_PROVIDER.into()));
        }
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }

    fn recipe_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        let (mut access, host) =
            (self.guest_access(context, settings)?, HostEnvironment::current());
        for index in users_registries(context, &UserSettings(&host))?.values() {
            access.sources.push(sources::for_gateway(index, &host, settings)?.0);
        }
        access.variables.push((PROVIDERS, TOKEN_PROVIDER.into()));
        Ok(access)
    }

    fn guest_files(&self) -> Vec<(String, String)> {
        vec![(CARGO_SETTINGS.into(), Settings::default().text("mirror"))]
    }

    fn guest_files_for(&self, context: &ImageContext) -> Result<Vec<(String, String)>> {
        let mut settings = Settings::default();
        for file in project_files(context) {
            Vendor::of(file, context)?.add_settings(&mut settings);
        }
        for (name, index) in users_registries(context, &UserSettings(&HostEnvironment::current()))?
        {
            settings.add_registry(&name, &format!("sparse+{index}"), true);
        }
        Ok(vec![(CARGO_SETTINGS.into(), settings.text("mirror"))])
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        let host = HostEnvironment::current();
        let recipe = || resolve::recipe(file, &context.repository, &UserSettings(&host));
        resolve::is_manifest(file).then(recipe).transpose()
    }

    fn pin(
        &self,
        file: &RepositoryFile,
        recording: &Recording,
        context: &ImageContext,
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        resolve::pin(&recording.output, &indexes(file, context)?, fetcher)
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageLine::Dependencies(file) = line else { return Ok(None) };
        Ok(Some(Box::new(Vendor::of(file, context)?)))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Vendor>()
    }

    fn purl_type(&self) -> &'static str {
        PURL_TYPE
    }

    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader> {
        let above = folder.rsplit_once('/')?.0;
        let is_source = *above == CARGO_VENDOR[1..]
            || above.rsplit_once('/').is_some_and(|(start, _)| *start == OTHER_SOURCES[1..]);
        (name == "Cargo.toml" && is_source).then_some(|bytes| {
            let manifest: toml::Table = str::from_utf8(bytes).ok()?.parse().ok()?;
            let get = |key: &str| manifest.get("package")?.get(key)?.as_str();
            let (name, version) = (get("name")?, get("version")?);
            Some(vec![InstalledPackage::new(PURL_TYPE, name, version, get("license"))])
        })
    }
}

fn project_files<'a>(context: &ImageContext<'a>) -> impl Iterator<Item = &'a RepositoryFile> {
    let all = context.image.dependencies.iter();
    all.filter(|each| each.ecosystem == Registry::Cargo).map(|each| &each.lock_file)
}

/// The index of each registry that the project beside `file` names, by that name.
fn indexes(file: &RepositoryFile, context: &ImageContext) -> Result<BTreeMap<String, String>> {
    let project = Project::read(&context.repository, resolve::folder(file))?;
    project.indexes(&UserSettings(&HostEnvironment::current()))
}

/// The registries that cargo must ask to resolve a project, if the user's own settings name them
/// too. A source may be a private address, so a project's word is not enough.
fn users_registries(context: &ImageContext, user: &UserSettings) -> Result<BTreeMap<String, Url>> {
    let mut found = BTreeMap::new();
    for file in project_files(context).filter(|file| resolve::is_manifest(file)) {
        for (name, index) in indexes(file, context)? {
            if let Some(url) = parse_source(&index)
                && !user.names_of(&url)?.is_empty()
            {
                found.insert(name, url);
            }
        }
    }
    Ok(found)
}
