//! What the guest gets of the repository.

pub(crate) mod bind;
mod clone;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) use clone::{Origin, PrivateClone};
use envc_schema::Spanned;
use envc_schema::model::Workspace;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

/// Protected in every task, at any depth.
const OWN_FILES: [&str; 4] = ["envc.kdl", "*.envc.kdl", "envc.lock", "envc.policy.kdl"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rules {
    only: Vec<String>,
    hide: Vec<String>,
    protect: Vec<String>,
    /// Imports and keys, from the workspace's root.
    inputs: Vec<String>,
}

pub(crate) struct Matcher {
    only: Option<Gitignore>,
    /// As written, and in any letter case, since the branch may be checked out where case is lost.
    hide: [Gitignore; 2],
    protect: [Gitignore; 2],
    own: Gitignore,
    inputs: Vec<String>,
}

impl Rules {
    pub(crate) fn new(workspace: &Workspace, inputs: Vec<String>) -> Self {
        let texts = |patterns: &[Spanned<String>]| {
            patterns.iter().map(|pattern| pattern.value.clone()).collect()
        };
        Self {
            only: texts(&workspace.only),
            hide: texts(&workspace.hide),
            protect: texts(&workspace.protect),
            inputs,
        }
    }

    pub(crate) fn leave_out_files(&self) -> bool {
        !(self.only.is_empty() && self.hide.is_empty())
    }

    pub(crate) fn show_the_same(&self, other: &Self) -> bool {
        (&self.only, &self.hide) == (&other.only, &other.hide)
    }

    pub(crate) fn matcher(&self) -> Matcher {
        let both = |patterns: &[String]| [false, true].map(|any_case| compile(patterns, any_case));
        Matcher {
            only: (!self.only.is_empty()).then(|| compile(&self.only, false)),
            hide: both(&self.hide),
            protect: both(&self.protect),
            own: compile(&OWN_FILES, true),
            inputs: self.inputs.iter().map(|path| path.to_lowercase()).collect(),
        }
    }
}

impl Matcher {
    pub(crate) fn is_hidden(&self, path: &Path, is_folder: bool) -> bool {
        self.hide.iter().any(|patterns| covers(patterns, path, is_folder))
    }

    pub(crate) fn is_selected(&self, path: &Path, is_folder: bool) -> bool {
        self.only.as_ref().is_none_or(|patterns| covers(patterns, path, is_folder))
    }

    pub(crate) fn is_protected(&self, path: &Path, is_folder: bool) -> bool {
        self.protect.iter().any(|patterns| covers(patterns, path, is_folder))
    }

    /// Why a commit may not touch `path`. A link or submodule there could stand for a folder.
    pub(crate) fn objection(&self, path: &Path, is_plain_file: bool) -> Option<&'static str> {
        let is_input =
            |input: &String| Path::new(input).starts_with(path.to_string_lossy().to_lowercase());
        if covers(&self.own, path, false) || self.inputs.iter().any(is_input) {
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

fn compile(patterns: &[impl AsRef<str>], any_case: bool) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    _ = builder.case_insensitive(any_case);
    for pattern in patterns {
        // The front end has refused every pattern that this would.
        _ = builder.add_line(None, pattern.as_ref());
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// As in git, `!` cannot take a path back once a folder above it has matched.
fn covers(patterns: &Gitignore, path: &Path, is_folder: bool) -> bool {
    let mut folders = path.ancestors().skip(1).filter(|folder| folder.parent().is_some());
    !patterns.is_empty()
        && (patterns.matched(path, is_folder).is_ignore()
            || folders.any(|folder| patterns.matched(folder, true).is_ignore()))
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
