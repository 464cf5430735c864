//! A virtual environment, written without Python's `venv`, which Debian packages apart.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use envc_error::{Error, Result};
use envc_image::{Entry, Kind, Owner, Tree};

use super::interpreter::Interpreter;
use crate::wheel::Wheel;
use crate::wheel::layout::Layout;

pub(super) struct Venv<'a> {
    pub(super) tree: &'a Tree<'a>,
    pub(super) interpreter: &'a Interpreter,
    /// From the image's root.
    pub(super) folder: &'a str,
    pub(super) owner: Owner,
}

impl Venv<'_> {
    pub(super) fn site(&self) -> String {
        format!("lib/{}/site-packages", self.interpreter.name)
    }

    pub(super) fn python(&self) -> String {
        format!("/{}/bin/python", self.folder)
    }

    /// Makes the environment, and returns the names of each package's scripts.
    pub(super) fn create(&self, wheels: Vec<Wheel>) -> Result<BTreeMap<String, Vec<String>>> {
        let (site, python) = (self.site(), self.python());
        let plan = |mut wheel: Wheel| Ok((wheel.layout(&site, &python)?, Mutex::new(wheel)));
        let planned = wheels.into_iter().map(plan).collect::<Result<Vec<_>>>()?;

        // Of two files with one path the later package's stays, whichever thread is faster.
        let numbered: Vec<_> = planned.iter().enumerate().collect();
        let paths =
            numbered.iter().flat_map(|(at, (layout, _))| layout.keys().map(|p| (&**p, *at)));
        let winners: BTreeMap<&str, usize> = paths.collect();
        let parents = winners.keys().flat_map(|path| Path::new(path).ancestors().skip(1));
        let own = [Path::new(&site), Path::new("bin")].into_iter().flat_map(Path::ancestors);
        for folder in parents.chain(own).collect::<BTreeSet<_>>() {
            let folder = folder.to_string_lossy();
            if winners.contains_key(&*folder) {
                let message = format!("the wheels make `{folder}` both a file and a folder");
                return Err(Error::input(message).help("drop one of the packages that hold it"));
            }
            self.place("", &folder, Kind::Folder, false, io::empty())?;
        }

        let scripts = envc_fetch::each(&numbered, |(at, (layout, wheel))| {
            let mut wheel = wheel.lock().unwrap_or_else(PoisonError::into_inner);
            let package = wheel.package.clone();
            for (path, item) in layout.iter().filter(|(path, _)| winners[path.as_str()] == *at) {
                let kind = Kind::File { size: item.size() };
                wheel.unpack(item, |content| {
                    self.place(&package, path, kind, item.is_program, content)
                })?;
            }
            Ok((package, scripts(layout)))
        })?;
        self.link_to_python()?;
        Ok(scripts.into_iter().collect())
    }

    fn link_to_python(&self) -> Result<()> {
        let Interpreter { program, name, target, .. } = self.interpreter;
        for link in ["python", "python3", name] {
            self.link(&format!("bin/{link}"), program)?;
        }
        let home = program.rsplit_once('/').map_or("", |(folder, _)| folder);
        let version = &target.version;
        let text =
            format!("home = {home}\ninclude-system-site-packages = false\nversion = {version}\n");
        self.write("pyvenv.cfg", false, &text)
    }

    pub(super) fn link(&self, path: &str, target: &str) -> Result<()> {
        self.place("", path, Kind::Symlink(target.into()), false, io::empty())
    }

    pub(super) fn write(&self, path: &str, is_program: bool, text: &str) -> Result<()> {
        self.place("", path, Kind::File { size: text.len() as u64 }, is_program, text.as_bytes())
    }

    pub(super) fn place(
        &self,
        package: &str,
        path: &str,
        kind: Kind,
        is_program: bool,
        content: impl Read,
    ) -> Result<()> {
        let entry = Entry::new(Path::new(self.folder).join(path), kind);
        let mode = if is_program { 0o755 } else { entry.mode };
        self.tree.place(package, &Entry { mode, owner: self.owner, ..entry }, content)
    }
}

fn scripts(layout: &Layout) -> Vec<String> {
    let programs = layout.iter().filter(|(_, item)| item.is_program);
    let names = programs.filter_map(|(path, _)| path.strip_prefix("bin/"));
    names.filter(|name| !name.contains('/')).map(String::from).collect()
}
