//! `dependencies maven=`: what a Maven or Gradle build downloads, in a repository on disk.
#![cfg(target_os = "linux")]

mod layout;
mod project;
mod sources;
mod stage;
mod wrapper;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_packages::mirror::{Mirror, folder_and_name};
use envc_packages::{
    BoxedStage, Ecosystem, GuestAccess, HostEnvironment, ImageContext, ImageLine, InventoryReader,
    Recipe, Recording, SavedStage, Stage, public_address,
};
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};

use project::Tool;
use sources::Repositories;
use stage::Artifacts;
use wrapper::Wrapper;

const MIRROR: Mirror = Mirror {
    registry: Registry::Maven,
    purl_type: "maven",
    folder: "/opt/envc/maven/repository",
    identify: layout::identify,
    descriptions: &["pom", "module"],
    sources: |host, settings| Ok(Repositories::find(host, settings)?.urls),
};
/// Each is a path and a text. Both take their addresses from variables, so one text serves an image
/// and `allow registry=`. The recipes name these paths too.
const SETTINGS: (&str, &str) = ("/opt/envc/maven/maven-settings.xml", include_str!("settings.xml"));
const INIT_SCRIPT: (&str, &str) = ("/opt/envc/maven/envc.gradle", include_str!("init.gradle"));

pub struct Maven;

impl Ecosystem for Maven {
    fn guest_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        let Repositories { urls, mirror_of } =
            Repositories::find(&HostEnvironment::current(), settings)?;
        let mut variables = vec![
            ("ENVC_MAVEN_SOURCE", public_address(&urls[0])),
            ("ENVC_MAVEN_PLUGINS", urls.get(1).map(public_address).unwrap_or_default()),
            ("ENVC_MAVEN_MIRROR_OF", mirror_of),
        ];
        // Without the stage, nothing in the user's home leads to the settings.
        if context.image.dependencies.iter().all(|each| each.ecosystem != Registry::Maven) {
            variables.push(("MAVEN_ARGS", format!("--global-settings {}", SETTINGS.0)));
        }
        Ok(GuestAccess { sources: urls, variables, ..GuestAccess::default() })
    }

    fn guest_files(&self) -> Vec<(String, String)> {
        [SETTINGS, INIT_SCRIPT].map(|(path, text)| (path.to_owned(), text.to_owned())).into()
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        let (folder, name) = folder_and_name(file)?;
        project::recipe(&context.repository, folder, name).map(Some)
    }

    fn pin(
        &self,
        _: &RepositoryFile,
        recording: &Recording,
        _: &ImageContext,
        _: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        let lines = MIRROR.pin(recording);
        layout::refuse_snapshots(&lines)?;
        Ok(lines)
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageLine::Dependencies(file) = line else { return Ok(None) };
        let (folder, name) = folder_and_name(file)?;
        let tool = Tool::of(name)?;
        let wrapper = Wrapper::read(&context.repository.join(folder), tool)?;
        let files = context.recorded(Registry::Maven, file).to_vec();
        Ok(Some(Box::new(Artifacts { tool, files, wrapper })))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Artifacts>()
    }

    fn purl_type(&self) -> &'static str {
        MIRROR.purl_type
    }

    fn purl_name(&self, name: &str) -> Vec<String> {
        name.split(':').map(Into::into).collect()
    }

    fn inventory_reader(&self, folder: &str, _: &str) -> Option<InventoryReader> {
        MIRROR.inventory_reader(folder)
    }
}
