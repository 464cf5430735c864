//! One package's install scripts and programs.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;

use envc_error::{Context, Error, Result};
use envc_image::{Command, Component, Entry, Kind, Tree};

use super::manifest::Manifest;
use crate::package::{is_name, without_scope};

const PROGRAMS: &str = "opt/envc/tools/bin";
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
        let programs = self.manifest.pairs("bin").chain(only).map(|(name, file)| {
            if !is_name(without_scope(name)) || file.split('/').any(|part| part == "..") {
                let message = format!("a `bin` of `{}` leaves its folder", self.title);
                return Err(Error::outside(message).help(ANOTHER));
            }
            Ok((without_scope(name), format!("{}/{}", self.folder, file.trim_start_matches("./"))))
        });
        programs.collect()
    }

    pub(super) fn link_programs(&self, tree: &Tree, folder: &str) -> Result<()> {
        for (name, path) in self.programs()? {
            if let Some(file) = tree.file(&path) {
                let made = file.set_permissions(Permissions::from_mode(0o755));
                made.could_not(format_args!("make /{path} executable"))?;
            }
            let link =
                Entry::new(format!("{folder}/{name}"), Kind::Symlink(format!("/{path}").into()));
            tree.place(&self.component.name, &link, io::empty())?;
        }
        Ok(())
    }

    pub(super) fn run_scripts(&self, tree: &Tree) -> Result<()> {
        let Self { title, folder, manifest, component } = self;
        let script = |event: &str| manifest.text(&format!("/scripts/{event}"));
        let has_recipe = tree.file(format!("{folder}/binding.gyp")).is_some();
        let builds_itself = !(script("preinstall").is_empty() && script("install").is_empty());
        if has_recipe && !builds_itself && manifest.0["gypfile"] != false {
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
        let (title, programs, taken) = (&self.title, self.programs()?, tree.names(PROGRAMS)?);
        if programs.is_empty() {
            return Err(Error::input(format!("`{title}` has no program in its `bin`"))
                .help("a library belongs in the project's package.json; see `dependencies`"));
        }
        for (name, path) in programs {
            if taken.iter().any(|other| other == name) {
                return Err(Error::input(format!("another tool has a program `{name}` too"))
                    .help("remove one of the two"));
            }
            let file = tree.file(&path).ok_or_else(|| {
                Error::outside(format!("`{title}` lacks the file of its program `{name}`"))
                    .help(ANOTHER)
            })?;
            let start = envc_store::read_start(file, 64).could_not(format_args!("read /{path}"))?;
            let start = String::from_utf8_lossy(&start);
            let first = start.lines().next().unwrap_or_default();
            // Not an error, since a later download or step may bring it.
            if first.starts_with("#!") && first.contains("node") && !has_node(tree) {
                tree.warn(format!("`{name}` needs Node.js to run; {ADD_NODE}"));
            }
        }
        self.link_programs(tree, PROGRAMS)?;
        tree.prepend_path(&format!("/{PROGRAMS}"));
        Ok(())
    }
}

fn has_node(tree: &Tree) -> bool {
    let mut folders = tree.variable("PATH").unwrap_or_default().split(':');
    folders.any(|folder| tree.file(format!("{}/node", folder.trim_start_matches('/'))).is_some())
}
