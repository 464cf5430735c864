//! Where one repository keeps git hooks that have no well-known name.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use envc_error::{Context, Result};
use serde_json::Value;

use super::summary::{INSTALL_SCRIPTS, small_blob};
use crate::disk;
use crate::git::{Git, as_path, items, listed};
use crate::workspace::Origin;

pub(super) const KIND: &str = "git hooks";
/// In a hook manager's settings or an install script, a folder of hooks follows each of these.
const BEFORE_FOLDER: [&str; 4] = ["core.hookspath", "husky", "source_dir", "source_dir_local"];
/// The parts of a `package.json` that set hooks up, besides its install scripts.
const IN_MANIFEST: [&str; 2] = ["husky", "simple-git-hooks"];
const MOST_FILES: usize = 100;

/// Each path is from the repository's root, and in lower case, as some hosts ignore case.
#[derive(Default)]
pub(super) struct Hooks {
    /// With all that is below them.
    places: BTreeSet<PathBuf>,
    /// Any word of a hook manager's settings. As a folder, it is more likely what a hook checks.
    named: BTreeSet<PathBuf>,
}

impl Hooks {
    /// From the settings of the user's `repository`, and from the files of `commit` in `git`.
    pub(super) fn find(
        origin: &Origin,
        repository: &Path,
        git: &Git,
        commit: &str,
    ) -> Result<Self> {
        let mut hooks = Self::default();
        hooks.read_settings(origin, repository)?;
        let ask = ["ls-tree", "-z", "--full-tree", commit, ".", ".husky/", ".githooks/"];
        let listing = git.feed(&ask, b"")?;
        let is_manifest = |path: &Path| path == Path::new("package.json");
        let files = listed(&listing).filter(|(words, path)| {
            words[1] == "blob"
                && (is_manifest(path) || envc_facts::runs_on_host(path) == Some(KIND))
        });
        for (words, path) in files.take(MOST_FILES) {
            let Some(bytes) = small_blob(git, words[2]) else { continue };
            if is_manifest(path) {
                let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
                let scripts = INSTALL_SCRIPTS.map(|name| &manifest["scripts"][name]);
                for part in scripts.into_iter().chain(IN_MANIFEST.map(|name| &manifest[name])) {
                    hooks.read_text(&part.to_string());
                }
            } else {
                hooks.read_text(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(hooks)
    }

    pub(super) fn include(&self, path: &Path) -> bool {
        let Some(path) = plain(path) else { return false };
        self.named.contains(&path) || path.ancestors().any(|place| self.places.contains(place))
    }

    fn read_settings(&mut self, origin: &Origin, repository: &Path) -> Result<()> {
        // Each worktree may have settings of its own.
        let (user, root) = match repository == origin.common && origin.root.join(".git").exists() {
            true => (Git::user(&origin.root), origin.root.as_path()),
            false => (Git::directory(repository), repository.parent().unwrap_or(repository)),
        };
        // There is always a value, since envc gives one to each git that it runs.
        let values = user.feed(&["config", "-z", "--path", "--get-all", "core.hooksPath"], b"")?;
        let folders = items(&values).map(|value| root.join(as_path(value)));
        let inside = |path: &Path| plain(path.strip_prefix(root).ok()?);
        for folder in folders.chain([repository.join("hooks")]) {
            let mut all = vec![folder.clone()];
            if folder.is_dir() {
                let names = disk::names(&folder).could_not("list your git hooks")?;
                all.extend(names.iter().map(|name| folder.join(name)));
            }
            // husky's scripts in `_` run those beside that folder.
            all.extend(folder.parent().filter(|_| folder.ends_with("_")).map(Path::to_owned));
            // The folder, or a hook in it, may be a link into the checkout.
            let real = Vec::from_iter(all.iter().filter_map(|path| path.canonicalize().ok()));
            self.places.extend(all.iter().chain(&real).filter_map(|path| inside(path)));
        }
        Ok(())
    }

    fn read_text(&mut self, text: &str) {
        let words = text.split(|c: char| c.is_whitespace() || "\"'`\\:=,;&|()[]{}".contains(c));
        let mut is_folder = false;
        for word in words.filter(|word| !["", "install"].contains(word)) {
            let list = if is_folder { &mut self.places } else { &mut self.named };
            list.extend(plain(Path::new(word)));
            is_folder = BEFORE_FOLDER.iter().any(|known| word.eq_ignore_ascii_case(known));
        }
    }
}

/// `None` for the root itself, and for what is outside it.
fn plain(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name.to_string_lossy().to_lowercase()),
            Component::CurDir => {}
            Component::ParentDir => plain.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    (!plain.as_os_str().is_empty()).then_some(plain)
}
