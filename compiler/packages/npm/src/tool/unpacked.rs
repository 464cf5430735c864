//! One package's install scripts and programs.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;

use envc_error::{Context, Error, Result};
use envc_image::{Command, Component, Entry, Kind, Tree};

use super::manifest::Manifest;
use crate::package::{is_name, without_scope};

const PROGRAMS: &str = "opt/envc/tools/bin";
const LONGEST_FIRST_LINE: u64 = 2048;
const ANOTHER: &str = "choose another version of the tool, and tell whoever publishes it";
const ADD_NODE: &str = "add `apt nodejs` or `conda nodejs` to the image";

/// A package in the tree.
pub(super) struct Unpacked {
    pub title: String,
    pub folder: String,
    pub manifest: Manifest,
    pub component: Component,
}

impl Unpacked {
    /// Each program's name, and its file in the tree.
    fn programs(&self) -> Result<Vec<(&str, String)>> {
        let only = self.manifest.0["bin"].as_str().map(|file| (&*self.component.name, file));
        self.manifest
            .pairs("bin")
            .chain(only)
            .map(|(name, file)| self.program(name, file))
            .collect()
    }

    fn program<'a>(&self, name: &'a str, file: &str) -> Result<(&'a str, String)> {
        if !is_name(without_scope(name)) || file.split('/').any(|part| part == "..") {
            let message = format!("a `bin` of `{}` leaves its folder", self.title);
            return Err(Error::outside(message).help(ANOTHER));
        }
        Ok((without_scope(name), format!("{}/{}", self.folder, file.trim_start_matches("./"))))
    }

    /// The files of a package that gives its programs no names: a list in `bin`, or a folder.
    fn unnamed_programs(&self, tree: &Tree) -> Result<Vec<String>> {
        let folder = self.manifest.text("/directories/bin");
        if self.manifest.0["bin"].is_array() || folder.is_empty() {
            return Ok(self.manifest.list("bin"));
        }
        let (_, path) = self.program("bin", folder)?;
        let names = tree.names(&path)?.into_iter().filter_map(|name| name.into_string().ok());
        let is_program =
            |name: &String| !name.starts_with('.') && tree.file(format!("{path}/{name}")).is_some();
        Ok(names
            .filter(is_program)
            .map(|name| format!("{}/{name}", folder.trim_end_matches('/')))
            .collect())
    }

    pub(super) fn link_programs(&self, tree: &Tree, folder: &str) -> Result<()> {
        self.link(&self.programs()?, tree, folder)
    }

    fn link(&self, programs: &[(&str, String)], tree: &Tree, folder: &str) -> Result<()> {
        for (name, path) in programs {
            if let Some(file) = tree.file(path) {
                let made = file.set_permissions(Permissions::from_mode(0o755));
                made.could_not(format_args!("make /{path} executable"))?;
            }
            let link =
                Entry::new(format!("{folder}/{name}"), Kind::Symlink(format!("/{path}").into()));
            tree.place(&self.component.name, &link, io::empty())?;
        }
        Ok(())
    }

    /// Whether npm would run node-gyp on it, for want of a script of its own.
    pub(super) fn needs_compiling(&self, tree: &Tree) -> bool {
        let lacks = |event: &str| self.manifest.text(&format!("/scripts/{event}")).is_empty();
        let has_recipe = tree.file(format!("{}/binding.gyp", self.folder)).is_some();
        has_recipe && lacks("preinstall") && lacks("install") && self.manifest.0["gypfile"] != false
    }

    pub(super) fn run_scripts(&self, tree: &Tree) -> Result<()> {
        let Self { title, folder, manifest, component } = self;
        let script = |event: &str| manifest.text(&format!("/scripts/{event}"));
        if self.needs_compiling(tree) {
            return Err(Error::input(format!("`{title}` must be compiled with node-gyp")).help(
                "install this tool in a `step` that has a compiler and allows the registry",
            ));
        }
        let ends = folder.match_indices("/node_modules/").map(|(at, _)| &folder[..at]);
        let near = ends.chain([&**folder]).map(|it| format!("/{it}/node_modules/.bin:"));
        let near: String = Vec::from_iter(near).into_iter().rev().collect();
        let path = near + tree.variable("PATH").unwrap_or_default();
        for event in ["preinstall", "install", "postinstall"] {
            if script(event).is_empty() {
                continue;
            }
            let outcome = tree.run(Command {
                arguments: &["/bin/sh", "-c", script(event)],
                variables: &[
                    ("PATH", &path),
                    ("npm_lifecycle_event", event),
                    ("npm_package_name", &component.name),
                    ("npm_package_version", &component.version),
                ],
                folder: &format!("/{folder}"),
            })?;
            if outcome.code != 0 {
                let offline = "scripts have no network; install a tool that needs one in a `step`";
                let help = if has_node(tree) { offline } else { ADD_NODE };
                let message =
                    format!("the {event} script of `{title}` ended with {}", outcome.code);
                return Err(Error::input(message).details(outcome.output).help(help));
            }
        }
        Ok(())
    }

    /// Puts its programs on PATH.
    pub(super) fn publish(&self, tree: &mut Tree) -> Result<()> {
        let (title, mut programs, taken) = (&self.title, self.programs()?, tree.names(PROGRAMS)?);
        let unnamed = if programs.is_empty() { self.unnamed_programs(tree)? } else { Vec::new() };
        for file in &unnamed {
            programs.push(self.program(file, file)?);
        }
        if programs.is_empty() {
            return Err(Error::input(format!("`{title}` has no program in its `bin`"))
                .help("a library belongs in the project's package.json; see `dependencies`"));
        }
        for (name, path) in &programs {
            if taken.iter().any(|other| other == *name) {
                return Err(Error::input(format!("another tool has a program `{name}` too"))
                    .help("remove one of the two"));
            }
            let file = tree.file(path).ok_or_else(|| {
                Error::outside(format!("`{title}` lacks the file of its program `{name}`"))
                    .help(ANOTHER)
            })?;
            let start = envc_store::read_start(&file, LONGEST_FIRST_LINE);
            let start = start.could_not(format_args!("read /{path}"))?;
            if let Some(mut script) = without_carriage_return(&start) {
                (&file).read_to_end(&mut script).could_not(format_args!("read /{path}"))?;
                let entry = Entry::new(path, Kind::File { size: script.len() as u64 });
                tree.place(&self.component.name, &entry, &script[..])?;
            }
            let start = String::from_utf8_lossy(&start);
            let first = start.lines().next().unwrap_or_default();
            // Not an error, since a later download or step may bring it.
            if first.starts_with("#!") && first.contains("node") && !has_node(tree) {
                tree.warn(format!("`{name}` needs Node.js to run; {ADD_NODE}"));
            }
        }
        self.link(&programs, tree, PROGRAMS)?;
        tree.prepend_path(&format!("/{PROGRAMS}"));
        Ok(())
    }
}

/// The start of a script whose `#!` line ends as on Windows, fixed as npm fixes it.
fn without_carriage_return(start: &[u8]) -> Option<Vec<u8>> {
    let (line, rest) = start.split_at(start.iter().position(|byte| *byte == b'\n')?);
    Some([line.strip_suffix(b"\r").filter(|line| line.starts_with(b"#!"))?, rest].concat())
}

fn has_node(tree: &Tree) -> bool {
    let mut folders = tree.variable("PATH").unwrap_or_default().split(':');
    folders.any(|folder| tree.file(format!("{}/node", folder.trim_start_matches('/'))).is_some())
}
