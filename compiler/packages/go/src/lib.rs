//! `dependencies go=`: a project's modules, in a folder that Go reads as a module proxy.
#![cfg(target_os = "linux")]

mod project;
mod sources;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_image::Tree;
use envc_packages::mirror::{Mirror, PackageFile, folder_and_name};
use envc_packages::{
    BoxedStage, Ecosystem, GuestAccess, HostEnvironment, ImageContext, ImageLine, InventoryReader,
    Recipe, Recording, SavedStage, Stage,
};
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MIRROR: Mirror = Mirror {
    registry: Registry::Go,
    purl_type: "golang",
    folder: "/opt/envc/go/proxy",
    identify,
    descriptions: &["mod"],
    sources: sources::find,
};

pub struct Go;

impl Ecosystem for Go {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        sources::guest_access(&HostEnvironment::current(), settings)
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        let (folder, name) = folder_and_name(file)?;
        project::recipe(&context.repository, folder, name)
    }

    fn pin(
        &self,
        _: &RepositoryFile,
        recording: &Recording,
        _: &ImageContext,
        _: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        Ok(MIRROR.pin(recording))
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageLine::Dependencies(file) = line else { return Ok(None) };
        Ok(Some(Box::new(Modules { files: context.recorded(Registry::Go, file).to_vec() })))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Modules>()
    }

    fn purl_type(&self) -> &'static str {
        MIRROR.purl_type
    }

    fn purl_name(&self, name: &str) -> Vec<String> {
        name.split('/').map(Into::into).collect()
    }

    fn inventory_reader(&self, folder: &str, _: &str) -> Option<InventoryReader> {
        MIRROR.inventory_reader(folder)
    }
}

#[derive(Serialize, Deserialize)]
struct Modules {
    files: Vec<LockedPackage>,
}

impl Stage for Modules {
    fn title(&self) -> String {
        "dependencies go".into()
    }

    fn identity(&self) -> Value {
        json!(self.files)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        MIRROR.place(&self.files, tree)?;
        // Proxies differ in what else they say of a version, so theirs is not locked.
        for file in &self.files {
            if let Some(stem) = MIRROR.path_of(file).strip_suffix(".mod") {
                tree.write(format!("{stem}.info"), json!({ "Version": file.version }).to_string())?;
            }
        }
        tree.set_variable("GOPROXY", format!("file://{},off", MIRROR.folder));
        // Go still checks each module against go.sum.
        tree.set_variable("GOSUMDB", "off");
        tree.set_variable("GOTOOLCHAIN", "local");
        Ok(())
    }
}

/// `MODULE/@v/VERSION.zip` or `.mod`, where `!a` stands for `A`.
fn identify(path: &str) -> Option<PackageFile> {
    let (module, file) = path.split_once("/@v/")?;
    let (version, kind) = file.rsplit_once('.').filter(|it| matches!(it.1, "mod" | "zip"))?;
    let unescape = |text: &str| {
        let before = std::iter::once(' ').chain(text.chars());
        let letters = text.chars().zip(before).filter(|(letter, _)| *letter != '!');
        String::from_iter(letters.map(|(it, before)| match before {
            '!' => it.to_ascii_uppercase(),
            _ => it,
        }))
    };
    Some(PackageFile { name: unescape(module), version: unescape(version), kind: kind.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_module() {
        let file = identify("m.example/!big!co/x/v2/@v/v2.0.0-!r!c1.zip").unwrap();
        assert_eq!([file.name, file.version], ["m.example/BigCo/x/v2", "v2.0.0-RC1"]);
        for path in ["m.example/@v/list", "m.example/@v/v1.0.0.info", "m.example/@latest"] {
            assert_eq!(identify(path), None);
        }
    }
}
