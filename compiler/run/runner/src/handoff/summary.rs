//! What a reviewer should know of the work before reading it.

use std::path::{Path, PathBuf};

use envc_error::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hooks::{self, Hooks};
use crate::git::{ABSENT, Change, GITLINK, Git};
use crate::workspace::PrivateClone;

const LINK: &str = "120000";
/// What npm and its kin run when they install a project's dependencies.
pub(super) const INSTALL_SCRIPTS: [&str; 9] = [
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
    "dependencies",
    "pnpm:devPreinstall",
];
/// Beyond these, a manifest is called out unread.
const MOST_MANIFESTS: usize = 100;
const LARGEST_MANIFEST: u64 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    /// The user's git directory, and the two commits in it that the task's changes lie between.
    pub(crate) repository: PathBuf,
    pub(crate) from: String,
    pub(crate) to: String,
    pub files: usize,
    pub added: u64,
    pub removed: u64,
    /// What could run on the reviewer's machine, as its kind and its path.
    pub runs_on_host: Vec<(String, String)>,
}

impl Summary {
    pub(super) fn of(
        clone: &PrivateClone,
        repository: &Path,
        from: String,
        to: String,
    ) -> Result<Self> {
        let git = &clone.git_without_files();
        let own_hooks = Hooks::find(&clone.origin, repository, git, &to)?;
        let changes = git.changes(&[&from, &to], "")?;
        let counts = git.line(&["diff-tree", "-r", "--numstat", "--no-renames", &from, &to])?;
        // A binary file has dashes.
        let sum = |column: usize| -> u64 {
            counts.lines().filter_map(|it| it.split('\t').nth(column)?.parse::<u64>().ok()).sum()
        };
        let (mut runs_on_host, mut manifests) = (Vec::new(), 0);
        for Change { path, old_mode, entry, .. } in &changes {
            let is_manifest =
                path.file_name().is_some_and(|it| it.eq_ignore_ascii_case("package.json"));
            let kind = match entry.mode.as_str() {
                LINK => Some("symbolic links"),
                GITLINK => Some("submodules"),
                mode if is_manifest && mode != ABSENT => {
                    manifests += 1;
                    let old = || match old_mode == ABSENT {
                        true => Some(Vec::new()),
                        false => install_scripts(git, &format!("{from}:{}", path.display())),
                    };
                    let is_harmless = manifests <= MOST_MANIFESTS
                        && install_scripts(git, &entry.id)
                            .is_some_and(|new| new.is_empty() || Some(new) == old());
                    (!is_harmless).then_some("install scripts").or(envc_facts::runs_on_host(path))
                }
                _ => envc_facts::runs_on_host(path)
                    .or(own_hooks.include(path).then_some(hooks::KIND)),
            };
            runs_on_host.extend(kind.map(|kind| (kind.to_owned(), path.display().to_string())));
        }
        let (files, added, removed) = (changes.len(), sum(0), sum(1));
        Ok(Self { repository: repository.into(), from, to, files, added, removed, runs_on_host })
    }
}

pub(super) fn small_blob(git: &Git, blob: &str) -> Option<Vec<u8>> {
    let size: u64 = git.line(&["cat-file", "-s", blob]).ok()?.parse().ok()?;
    if size > LARGEST_MANIFEST {
        return None;
    }
    git.feed(&["cat-file", "blob", blob], b"").ok()
}

/// `None` if the manifest cannot be read, and so may have any.
fn install_scripts(git: &Git, blob: &str) -> Option<Vec<(&'static str, Value)>> {
    let manifest: Value = serde_json::from_slice(&small_blob(git, blob)?).ok()?;
    let script = |name: &'static str| Some((name, manifest.get("scripts")?.get(name)?.clone()));
    Some(INSTALL_SCRIPTS.into_iter().filter_map(script).collect())
}
