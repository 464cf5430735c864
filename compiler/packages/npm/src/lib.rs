//! Packages from an npm registry: a project's dependencies, and programs for the image.
#![cfg(target_os = "linux")]

mod dependencies;
mod hashes;
mod inventory;
mod lock_file;
mod npmrc;
mod origin;
mod package;
mod pins;
mod platform;
mod project;
mod registry;
#[cfg(test)]
mod tests;
mod tool;

use std::path::{Path, PathBuf};

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::*;
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};

pub use dependencies::NpmDependencies;
use npmrc::NpmScopes;
use project::Project;
use tool::install::NpmTool;

const PURL_TYPE: &str = "npm";
/// Gives a recipe lines for its .npmrc, with spaces between. A shell would drop `npm_config_@a:registry`.
const SCOPES_VARIABLE: &str = "ENVC_NPM_SCOPES";

pub struct Npm;

impl Ecosystem for Npm {
    fn guest_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        guest_access(&HostEnvironment::current(), settings, &project_folders(context))
    }

    fn recipe_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        recipe_access(&HostEnvironment::current(), settings, &project_folders(context))
    }

    fn wanted(&self, context: &ImageContext) -> Option<String> {
        tool::resolve::wanted(context.image)
    }

    fn solve(
        &self,
        context: &ImageContext,
        keep: &[LockedPackage],
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        let (architecture, folders) = (context.platform.architecture(), project_folders(context));
        tool::resolve::lock(context.image, architecture, keep, &folders, fetcher)
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        Project::open(file)?.recipe(context.platform.architecture())
    }

    fn pin(
        &self,
        file: &RepositoryFile,
        recording: &Recording,
        context: &ImageContext,
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        let folders = [folders_above(&file.absolute, context), project_folders(context)].concat();
        let (project, architecture) = (Project::open(file)?, context.platform.architecture());
        match project.lock(architecture)? {
            Some(lock) => pins::missing_from(&lock, &folders, fetcher),
            None => {
                let lock = project.resolved(&recording.output, architecture)?;
                pins::all_of(&lock, &folders, fetcher)
            }
        }
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let folders = project_folders(context);
        Ok(Some(match line {
            ImageLine::Packages => return Ok(None),
            ImageLine::Tool(name) => {
                Box::new(NpmTool::new(name, context.locked.packages_of("npm"), &folders))
            }
            ImageLine::Dependencies(file) => {
                let folders = [folders_above(&file.absolute, context), folders].concat();
                let stage = NpmDependencies::read(file, context.platform.architecture(), folders)?;
                Box::new(stage.with_pins(context.recorded(Registry::Npm, file))?)
            }
        }))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<NpmTool>().or_else(|| saved.load::<NpmDependencies>())
    }

    fn purl_type(&self) -> &'static str {
        PURL_TYPE
    }

    fn purl_name(&self, name: &str) -> Vec<String> {
        name.split('/').map(Into::into).collect()
    }

    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader> {
        inventory::reader(folder, name)
    }

    fn is_repackaged(&self) -> bool {
        true
    }
}

/// What a .npmrc in `folders` says can only close a scope, and never opens an address.
fn guest_access(
    host: &HostEnvironment,
    settings: &FetchSettings,
    folders: &[PathBuf],
) -> Result<GuestAccess> {
    let sources = registry::find(host, settings)?;
    let closed_scopes = Vec::from_iter(NpmScopes::read(host, folders)?.away_from(&sources[0]));
    let index = public_address(&sources[0]) + "/";
    let names = [
        "npm_config_registry",
        "pnpm_config_registry",
        "YARN_NPM_REGISTRY_SERVER",
        "YARN_REGISTRY",
    ];
    let variables = names.map(|name| (name, index.clone())).into();
    Ok(GuestAccess { sources, closed_scopes, variables, ..GuestAccess::default() })
}

/// A scope stays closed at the default registry, and its own is opened if the user knows that one.
fn recipe_access(
    host: &HostEnvironment,
    settings: &FetchSettings,
    folders: &[PathBuf],
) -> Result<GuestAccess> {
    let mut access = guest_access(host, settings, folders)?;
    let (all, user) = (NpmScopes::read(host, folders)?, NpmScopes::read(host, &[])?);
    let (user, mut lines) = (user.without_unset_logins(), Vec::new());
    for scope in access.closed_scopes.iter().filter(|it| !it.contains(char::is_whitespace)) {
        let Some(url) = all.vouched_for(scope, &user) else { continue };
        lines.push(format!("{scope}:registry={}/", public_address(&url)));
        access.scope_sources.push(url);
    }
    access.variables.push((SCOPES_VARIABLE, lines.join(" ")));
    Ok(access)
}

/// Where the project may have a .npmrc: beside or above the definition, or one of its lock files.
fn project_folders(context: &ImageContext) -> Vec<PathBuf> {
    let own = context.image.dependencies.iter().filter(|each| each.ecosystem == Registry::Npm);
    let files = [&*context.definition].into_iter().chain(own.map(|each| &*each.lock_file.absolute));
    files.flat_map(|file| folders_above(file, context)).collect()
}

/// Within the repository, the nearest first.
fn folders_above(file: &Path, context: &ImageContext) -> Vec<PathBuf> {
    let above = file.ancestors().skip(1);
    above.take_while(|folder| folder.starts_with(&context.repository)).map(Into::into).collect()
}
