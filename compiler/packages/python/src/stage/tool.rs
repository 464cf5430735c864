//! `tool python=`: a virtual environment of its own, and only its own scripts on PATH.

use std::io;

use envc_error::{Error, Result};
use envc_image::{Component, Entry, Kind, Owner, Stage, Tree};
use envc_schema::lock::{LockedEnvironment, LockedPackage};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::interpreter::Interpreter;
use super::venv::Venv;
use crate::index::{Index, Named};
use crate::platform::WheelName;
use crate::request::LockedPython;
use crate::wheel::Wheel;

const PROGRAMS: &str = "opt/envc/tools/bin";
const RELOCK: &str = "run `envc lock --update`";

#[derive(Serialize, Deserialize)]
pub(crate) struct PythonTool {
    name: String,
    python: String,
    wheels: Vec<LockedPackage>,
    hides_conda: bool,
}

impl PythonTool {
    /// `hides_conda` takes conda off PATH, for when it is there only to run the tool.
    pub(crate) fn new(name: &str, entry: &LockedEnvironment, hides_conda: bool) -> Result<Self> {
        let wheels = entry.packages_of("wheel").iter().filter(|line| line.archive == name);
        let python = LockedPython::of(entry)?.program.into();
        Ok(Self { name: name.into(), python, wheels: wheels.cloned().collect(), hides_conda })
    }
}

impl Stage for PythonTool {
    fn title(&self) -> String {
        format!("tool {}", self.name)
    }

    fn identity(&self) -> Value {
        json!(self)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let (interpreter, index) =
            (Interpreter::ask(tree, &self.python)?, Index::new(tree.fetcher()));
        let target = &interpreter.target;
        let opened = envc_fetch::each(&self.wheels, |line| {
            let fits = WheelName::parse(&line.path).is_some_and(|name| {
                name.package == line.name
                    && name.version.to_string() == line.version
                    && target.rank(&name).is_some()
            });
            let digest = Digest::from_hex(&line.sha256).filter(|_| fits).ok_or_else(|| {
                let LockedPackage { name, version, path, .. } = line;
                Error::input(format!("the lock's {path} is not `{name}` {version} for {target}"))
                    .help(format!("{RELOCK}; a base image needs glibc 2.28 or later"))
            })?;
            let (_, content) =
                index.open(&line.name, &Named { file: line.path.clone(), digest })?;
            let listed = Component::new(crate::PURL_TYPE, &line.name, &line.version, digest);
            Ok((Wheel::open(&line.name, &line.path, content)?, listed))
        })?;
        let (wheels, components): (Vec<_>, Vec<_>) = opened.into_iter().unzip();

        let (name, folder) = (&self.name, &format!("opt/envc/tools/python/{}", self.name));
        let venv = Venv { tree, interpreter: &interpreter, folder, owner: Owner::ROOT };
        let scripts = venv.create(wheels)?.remove(name);
        let scripts =
            scripts.ok_or_else(|| Error::input(format!("the lock lacks `{name}`")).help(RELOCK))?;
        if scripts.is_empty() {
            return Err(Error::input(format!("`{name}` has no program to put on PATH"))
                .help("a library belongs in the file that `dependencies python=` names"));
        }
        for script in scripts {
            let path = format!("{PROGRAMS}/{script}");
            if tree.file(&path).is_some() {
                let message = format!("`{name}` and another tool both have `{script}`");
                return Err(Error::input(message).help("drop one of them"));
            }
            let link = Kind::Symlink(format!("/{folder}/bin/{script}").into());
            tree.place("", &Entry::new(path, link), io::empty())?;
        }
        if self.hides_conda {
            let folders = tree.variable("PATH").unwrap_or_default().split(':');
            let others =
                Vec::from_iter(folders.filter(|folder| !folder.starts_with("/opt/conda/")));
            tree.set_variable("PATH", others.join(":"));
            tree.unset_variable("CONDA_PREFIX");
        }
        tree.prepend_path(&format!("/{PROGRAMS}"));
        components.into_iter().for_each(|component| tree.list(component));
        Ok(())
    }
}
