//! What the guest gets of the repository.

pub(crate) mod bind;
mod checkout;
mod clone;
pub(crate) mod history;
pub(crate) mod ignore_rules;
pub(crate) mod index;
pub(crate) mod lfs;
pub(crate) mod live;
pub(crate) mod manifest;
pub(crate) mod objects;
mod origin;
mod scrub;
pub(crate) mod spares;
pub(crate) mod uncommitted;

use std::path::Path;

pub(crate) use checkout::{GuestUser, Recipe};
pub(crate) use clone::{GUEST_INDEX, INDEX, PrivateClone};
use envc_error::{Error, Result};
use envc_schema::Patterns;
pub(crate) use manifest::Changes;
pub(crate) use origin::{Origin, USUAL_IDENTITY};
use serde::{Deserialize, Serialize};

/// Protected in every task, at any depth.
const OWN_FILES: [&str; 5] =
    ["envc.kdl", "*.envc.kdl", "envc.lock", "envc.policy.kdl", "envc.imports"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub only: Vec<String>,
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    /// Imports and keys, from the workspace's root.
    pub inputs: Vec<String>,
}

pub(crate) struct Matcher {
    only: Option<Patterns>,
    /// As written, and in any letter case, since the branch may be checked out where case is lost.
    hide: [Patterns; 2],
    protect: [Patterns; 2],
    own: Patterns,
    leaves_out_files: bool,
    inputs: Vec<String>,
}

impl Rules {
    pub(crate) fn show_the_same(&self, other: &Self) -> bool {
        (&self.only, &self.hide) == (&other.only, &other.hide)
    }

    pub(crate) fn matcher(&self) -> Result<Matcher> {
        let compile = |patterns: &[String], any_case| {
            Patterns::compile(patterns.iter().map(String::as_str), any_case).map_err(|cause| {
                Error::input(format!("the workspace's patterns do not compile: {cause}"))
                    .help("use fewer or shorter patterns")
            })
        };
        let both = |patterns| Ok::<_, Error>([compile(patterns, false)?, compile(patterns, true)?]);
        Ok(Matcher {
            only: (!self.only.is_empty()).then(|| compile(&self.only, false)).transpose()?,
            hide: both(&self.hide)?,
            protect: both(&self.protect)?,
            own: compile(&OWN_FILES.map(String::from), true)?,
            leaves_out_files: !(self.only.is_empty() && self.hide.is_empty()),
            inputs: self.inputs.iter().map(|path| path.to_lowercase()).collect(),
        })
    }
}

impl Matcher {
    pub(crate) fn leaves_out_files(&self) -> bool {
        self.leaves_out_files
    }

    pub(crate) fn is_hidden(&self, path: &Path, is_folder: bool) -> bool {
        self.hide.iter().any(|patterns| patterns.covers(path, is_folder))
    }

    pub(crate) fn is_selected(&self, path: &Path, is_folder: bool) -> bool {
        self.only.as_ref().is_none_or(|patterns| patterns.covers(path, is_folder))
    }

    pub(crate) fn is_visible(&self, path: &Path, is_folder: bool) -> bool {
        self.is_selected(path, is_folder) && !self.is_hidden(path, is_folder)
    }

    pub(crate) fn is_protected(&self, path: &Path, is_folder: bool) -> bool {
        self.protect.iter().any(|patterns| patterns.covers(path, is_folder))
    }

    /// Why a commit may not touch `path`. A link or submodule there could stand for a folder.
    pub(crate) fn objection(&self, path: &Path, is_plain_file: bool) -> Option<&'static str> {
        let is_input =
            |input: &String| Path::new(input).starts_with(path.to_string_lossy().to_lowercase());
        if self.own.covers(path, false) || self.inputs.iter().any(is_input) {
            Some("defines an environment")
        } else if self.is_hidden(path, !is_plain_file) {
            Some("is hidden")
        } else if self.is_protected(path, !is_plain_file) {
            Some("is protected")
        } else {
            (!self.is_selected(path, false)).then_some("is outside `only`")
        }
    }
}
