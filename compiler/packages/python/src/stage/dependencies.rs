//! `dependencies python=` from files that pin every wheel by its hash.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_image::{Component, Entry, Kind, Stage, Tree};
use envc_schema::model::RepositoryFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::environment;
use super::interpreter::Interpreter;
use crate::index::Index;
use crate::project::{Project, Selected, select};

const WHEELHOUSE: &str = "opt/envc/wheels";

/// All of an image's Python lock files, which share one environment.
#[derive(Serialize, Deserialize)]
pub struct PythonDependencies(Vec<Project>);

impl PythonDependencies {
    pub fn read<'a>(files: impl IntoIterator<Item = &'a RepositoryFile>) -> Result<Self> {
        files.into_iter().map(Project::read).collect::<Result<_>>().map(Self)
    }

    /// Whether nothing is left to resolve, or to build from source.
    pub(crate) fn is_complete(&self, architecture: &str) -> bool {
        self.0.iter().all(|project| project.is_complete(architecture))
    }

    /// uv can build the project's own packages where the lock holds their backend.
    fn configure_uv(&self, tree: &mut Tree, installed: &BTreeSet<String>) -> Result<()> {
        let mut buildable = Vec::new();
        for (package, backend) in self.0.iter().flat_map(|project| &project.backends) {
            match backend.iter().find(|name| !installed.contains(*name)) {
                None => buildable.push(package),
                // It is part of uv.
                Some(name) if name == "uv-build" => {}
                Some(name) => tree.warn(format!(
                    "uv cannot build `{package}` offline without `{name}`; name pyproject.toml in place of uv.lock"
                )),
            }
        }
        environment::configure_uv(tree, &buildable)
    }
}

impl Stage for PythonDependencies {
    fn title(&self) -> String {
        "dependencies python".into()
    }

    fn identity(&self) -> Value {
        json!(self)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let interpreter = Interpreter::on_path(tree)?;
        let selected = select(&self.0, &Index::new(tree.fetcher()), &interpreter.target)?;
        let installed: BTreeSet<_> = selected.iter().map(|one| one.wheel.package.clone()).collect();
        if installed.is_empty() {
            tree.warn("`dependencies python=` names no package for this image".into());
        }
        let mut wheels = Vec::new();
        for Selected { wheel, version, blob, is_for_pip } in selected {
            tree.list(Component::new(crate::PURL_TYPE, &wheel.package, &version, blob.digest));
            if is_for_pip {
                let file = Kind::File { size: blob.size };
                let entry = Entry::new(format!("{WHEELHOUSE}/{}", wheel.file), file);
                tree.place(&wheel.package, &entry, tree.fetcher().open_stored(blob)?)?;
                tree.set_variable("PIP_FIND_LINKS", format!("/{WHEELHOUSE}"));
            }
            wheels.push(wheel);
        }

        environment::create(tree, &interpreter, wheels)?;
        match self.0.iter().any(|project| project.is_uv) {
            true => self.configure_uv(tree, &installed),
            false => Ok(()),
        }
    }
}
