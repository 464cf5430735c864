//! Python: a project's dependencies, and tools from the index. envc unpacks wheels itself. uv
//! resolves what a project has not pinned, and a package with no wheel is built in the sandbox.
#![cfg(target_os = "linux")]

mod index;
mod platform;
mod project;
mod recipe;
mod request;
mod resolve;
mod sources;
mod stage;
mod syntax;
#[cfg(test)]
mod tests;
mod wheel;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::*;
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};
use envc_store::Blob;

use request::PythonRequest;
pub use stage::PythonDependencies;
use stage::{PythonTool, ResolvedDependencies};

const PURL_TYPE: &str = "pypi";

pub struct Python;

impl Ecosystem for Python {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        sources::Indexes::find(&HostEnvironment::current(), settings)?.for_guest(settings)
    }

    fn recipe_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        sources::Indexes::find(&HostEnvironment::current(), settings)?.for_recipe(settings)
    }

    fn wanted(&self, context: &ImageContext) -> Option<String> {
        // A request that cannot be made matches no lock, and `solve` then says why.
        let request = PythonRequest::of(context).transpose()?;
        Some(request.map(|request| request.fingerprint().to_string()).unwrap_or_default())
    }

    fn solve(
        &self,
        context: &ImageContext,
        keep: &[LockedPackage],
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        PythonRequest::of(context)?.map_or(Ok(Vec::new()), |it| it.resolve(fetcher, keep))
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        let files = dependency_files(context);
        let is_first = files.first() == Some(&file);
        if !is_first || recipe::pinned(&files, context.platform.architecture())?.is_some() {
            return Ok(None);
        }
        recipe::of(&files).map(Some)
    }

    fn pin(
        &self,
        _: &RepositoryFile,
        recording: &Recording,
        context: &ImageContext,
        fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        let blobs = recording.downloads.iter().map(|it| Blob { digest: it.sha256, size: it.size });
        let (blobs, index) = (Vec::from_iter(blobs), index::Index::new(fetcher));
        recipe::pin::lines(
            &recording.output,
            &blobs,
            context.platform.architecture(),
            &index,
            fetcher,
        )
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageContext { image, locked, files, .. } = context;
        let lock_files = dependency_files(context);
        Ok(match line {
            ImageLine::Tool(name) => {
                // A Python that a shipped template brings for its agent must not replace the project's.
                let hides_conda = matches!(&image.conda[..], [only]
                    if only.starts_with("python") && files.is_shipped(only.span));
                Some(Box::new(PythonTool::new(name, locked, hides_conda)?))
            }
            // They share one environment, which the first makes.
            ImageLine::Dependencies(file) if lock_files.first() == Some(&file) => {
                match recipe::pinned(&lock_files, context.platform.architecture())? {
                    Some(stage) => Some(Box::new(stage) as BoxedStage),
                    None => {
                        let lines = context.recorded(Registry::Python, file).to_vec();
                        Some(Box::new(ResolvedDependencies(lines)) as BoxedStage)
                    }
                }
            }
            ImageLine::Dependencies(_) | ImageLine::Packages => None,
        })
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        (saved.load::<PythonTool>())
            .or_else(|| saved.load::<PythonDependencies>())
            .or_else(|| saved.load::<ResolvedDependencies>())
    }

    fn purl_type(&self) -> &'static str {
        PURL_TYPE
    }

    fn purl_name(&self, name: &str) -> Vec<String> {
        vec![name.to_lowercase().replace('_', "-")]
    }

    fn canonical_name(&self, name: &str) -> String {
        name.to_lowercase().replace(['_', '.'], "-")
    }

    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader> {
        let is_metadata = match name {
            "METADATA" => folder.ends_with(".dist-info"),
            "PKG-INFO" => folder.ends_with(".egg-info"),
            _ => name.ends_with(".egg-info"),
        };
        is_metadata.then_some(read_metadata)
    }

    fn is_repackaged(&self) -> bool {
        true
    }
}

fn dependency_files<'a>(context: &ImageContext<'a>) -> Vec<&'a RepositoryFile> {
    let own = context.image.dependencies.iter().filter(|each| each.ecosystem == Registry::Python);
    own.map(|each| &each.lock_file).collect()
}

fn read_metadata(bytes: &[u8]) -> Option<Vec<InstalledPackage>> {
    let text = String::from_utf8_lossy(bytes);
    let head = Vec::from_iter(text.lines().take_while(|line| !line.is_empty()));
    let all = |start: &'static str| head.iter().filter_map(move |line| line.strip_prefix(start));
    let classes = all("Classifier: License ::").filter_map(|class| class.rsplit("::").next());
    let choices =
        [licences(all("License-Expression:")), licences(classes), licences(all("License:"))];
    let licences = choices.into_iter().find(|names| !names.is_empty()).unwrap_or_default();
    let (name, version) = (all("Name:").next()?, all("Version:").next()?);
    Some(vec![InstalledPackage { licences, ..InstalledPackage::new(PURL_TYPE, name, version, []) }])
}
