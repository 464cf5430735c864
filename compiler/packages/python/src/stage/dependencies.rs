//! `dependencies python=`: a ready virtual environment, in which pip and uv find nothing to do.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_image::{Component, Entry, Kind, Owner, Stage, Tree};
use envc_schema::model::RepositoryFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::interpreter::Interpreter;
use super::venv::Venv;
use crate::index::Index;
use crate::platform::WheelName;
use crate::project::{Project, Selected, select};
use crate::wheel::Wheel;
use crate::wheel::layout::launcher;

const FOLDER: &str = "opt/envc/python";
const WHEELHOUSE: &str = "opt/envc/wheels";
const UV_SETTINGS: &str = "etc/uv/uv.toml";

/// All of an image's Python lock files, which share one environment.
#[derive(Serialize, Deserialize)]
pub struct PythonDependencies(Vec<Project>);

impl PythonDependencies {
    pub fn read<'a>(files: impl IntoIterator<Item = &'a RepositoryFile>) -> Result<Self> {
        files.into_iter().map(Project::read).collect::<Result<_>>().map(Self)
    }

    /// uv builds the project's own packages in an empty environment, which it fills from the
    /// index. Where the lock holds their backend, uv is told to use that. (`UV_FIND_LINKS` would
    /// serve too, but makes uv discard a lock that came from a mirror.)
    fn configure_uv(&self, tree: &mut Tree, installed: &BTreeSet<String>) -> Result<()> {
        tree.set_variable("UV_PROJECT_ENVIRONMENT", format!("/{FOLDER}"));
        let mut buildable = Vec::new();
        for (package, backend) in self.0.iter().flat_map(|project| &project.backends) {
            match backend.iter().find(|name| !installed.contains(*name)) {
                None => buildable.push(package),
                // It is part of uv.
                Some(name) if name == "uv-build" => {}
                Some(name) => tree.warn(format!(
                    "uv cannot build `{package}` offline without `{name}`; run `uv add --dev {name}`"
                )),
            }
        }
        if buildable.is_empty() {
            return Ok(());
        }
        let setting = format!("no-build-isolation-package = {}\n", json!(buildable));
        if tree.file(UV_SETTINGS).is_some() {
            tree.warn(format!("/{UV_SETTINGS} is left as it is; it needs `{}`", setting.trim()));
            return Ok(());
        }
        tree.write(UV_SETTINGS, setting)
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

        let owner = Owner { uid: tree.account().uid, gid: tree.account().gid };
        let venv = Venv { tree, interpreter: &interpreter, folder: FOLDER, owner };
        if !installed.contains("pip") {
            wheels.extend(bundled_pip(tree, &interpreter)?);
        }
        let has_pip = venv.create(wheels)?.contains_key("pip");
        if let Some(pip) = interpreter.pip.as_ref().filter(|_| !has_pip) {
            // The system's `pip` command would install outside the environment. The link is not
            // in site-packages, where an uninstall can take it along.
            venv.link("system-pip/pip", pip)?;
            let path = format!("/{FOLDER}/system-pip\n");
            venv.write(&format!("{}/system-pip.pth", venv.site()), false, &path)?;
            let script =
                launcher(&venv.python(), "pip._internal.cli.main:main").unwrap_or_default();
            ["bin/pip", "bin/pip3"].iter().try_for_each(|path| venv.write(path, true, &script))?;
        }

        tree.prepend_path(&format!("/{FOLDER}/bin"));
        tree.set_variable("VIRTUAL_ENV", format!("/{FOLDER}"));
        tree.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        match self.0.iter().any(|project| project.is_uv) {
            true => self.configure_uv(tree, &installed),
            false => Ok(()),
        }
    }
}

/// The wheel that `python -m venv` would install. Debian keeps it outside the standard library.
fn bundled_pip(tree: &Tree, interpreter: &Interpreter) -> Result<Option<Wheel>> {
    let own = format!("{}/ensurepip/_bundled", interpreter.library.trim_start_matches('/'));
    for folder in [&own, "usr/share/python-wheels"] {
        for name in tree.names(folder)?.iter().filter_map(|name| name.to_str()) {
            if WheelName::parse(name).is_some_and(|wheel| wheel.package == "pip")
                && let Some(content) = tree.file(format!("{folder}/{name}"))
            {
                return Wheel::open("pip", name, content).map(Some);
            }
        }
    }
    Ok(None)
}
