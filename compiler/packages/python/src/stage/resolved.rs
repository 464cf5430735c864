//! `dependencies python=` from the lines that a recipe put in envc.lock.

use envc_error::Result;
use envc_image::{Owner, Stage, Tree};
use envc_schema::lock::LockedPackage;
use envc_schema::shell_quoted;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bytecode;
use super::environment::{self, FOLDER};
use super::interpreter::Interpreter;
use super::source::Wheels;
use super::venv::Venv;
use crate::recipe::{self, lines};

/// Apart from the project's environment, where its versions might conflict and `uv sync` would
/// remove it.
const BACKEND_FOLDER: &str = "opt/envc/python-backend";
const INSTALLER: &str = include_str!("../../scripts/install-project.sh");

#[derive(Serialize, Deserialize)]
pub(crate) struct ResolvedDependencies(pub(crate) Vec<LockedPackage>);

impl ResolvedDependencies {
    fn with_role<'a>(&'a self, role: &'a str) -> impl Iterator<Item = &'a LockedPackage> {
        self.0.iter().filter(move |line| line.archive == role)
    }

    /// The program that `setup` runs. The project's own packages are not in the image.
    fn installer(&self, python: &str, backend: &str) -> String {
        let editable = |line: &LockedPackage| {
            let folder = format!("./{}", line.path);
            format!("-e {}", shell_quoted(&folder))
        };
        let folders = Vec::from_iter(self.with_role(lines::PROJECT).map(editable)).join(" ");
        let script = INSTALLER.replace("@PYTHON@", python).replace("@BACKEND@", backend);
        script.replace("@FOLDERS@", &folders)
    }
}

impl Stage for ResolvedDependencies {
    fn title(&self) -> String {
        "dependencies python".into()
    }

    fn identity(&self) -> Value {
        json!([self, recipe::BACKEND, bytecode::SCRIPT, INSTALLER])
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let interpreter = &Interpreter::on_path(tree)?;
        let wheels = Wheels { interpreter, lines: &self.0 };
        let (installed, for_backend) =
            (wheels.with_role(tree, lines::INSTALLED)?, wheels.with_role(tree, lines::BACKEND)?);
        let has_backend = !for_backend.is_empty();
        environment::create(tree, interpreter, installed)?;

        let own = Venv { tree, interpreter, folder: FOLDER, owner: environment::owner(tree) };
        let backend = Venv { tree, interpreter, folder: BACKEND_FOLDER, owner: Owner::ROOT };
        let site = format!("/{BACKEND_FOLDER}/{}", backend.site());
        bytecode::compile(&own)?;
        own.write("bin/envc-install-project", true, &self.installer(&own.python(), &site))?;
        if has_backend {
            backend.create(for_backend)?;
            bytecode::compile(&backend)?;
            // It comes after the project's packages, so that it never replaces one.
            own.write(&format!("{}/envc-backend.pth", own.site()), false, &format!("{site}\n"))?;
            let path =
                format!("{}:/{BACKEND_FOLDER}/bin", tree.variable("PATH").unwrap_or_default());
            tree.set_variable("PATH", path);
        }

        if self.with_role(lines::CURRENT).next().is_none() {
            // `uv run` would lock first, which takes the network and writes to the repository.
            tree.set_variable("UV_NO_SYNC", "1");
        }
        let projects = Vec::from_iter(self.with_role(lines::PROJECT).map(|line| &line.name));
        environment::configure_uv(tree, &projects)
    }
}
