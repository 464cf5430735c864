//! The file that `dependencies npm=` names, and the lock file that goes with it.

mod manifests;

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_packages::{OUTPUT_VARIABLE, Recipe};
use envc_schema::lock::LARGEST_LOCK;
use envc_schema::model::RepositoryFile;
use envc_schema::model::npm::{Client, client_and_lock};
use envc_schema::{Disk, Files, decode};

use crate::lock_file::LockFile;
use crate::{SCOPES_VARIABLE, npmrc};

pub(crate) struct Project {
    folder: Folder,
    /// From the repository's root. A recipe writes it if the project has none.
    lock_path: String,
    kind: LockKind,
    pub is_named_by_manifest: bool,
}

enum LockKind {
    Text(Vec<u8>),
    /// bun.lockb, which only Bun can read.
    Binary,
    /// There is none, and this command resolves the manifest.
    Missing(&'static str),
}

struct Folder {
    /// From the repository's root, and so empty or with a final `/`.
    path: String,
    absolute: PathBuf,
}

impl Folder {
    fn has(&self, name: &str) -> bool {
        self.absolute.join(name).is_file()
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        read(&format!("{}{name}", self.path), &self.absolute.join(name))
    }

    /// Empty if it cannot be read. The client that needs the file will say why.
    fn text(&self, name: &str) -> String {
        self.read(name).ok().and_then(|bytes| decode(&bytes).ok()).unwrap_or_default()
    }
}

impl Project {
    pub(crate) fn open(file: &RepositoryFile) -> Result<Self> {
        let (path, name) = file.path.split_at(file.path.rfind('/').map_or(0, |at| at + 1));
        let absolute = file.absolute.parent().unwrap_or(Path::new("/")).into();
        let folder = Folder { path: path.into(), absolute };
        let named = read(&file.path, &file.absolute)?;
        let is_named_by_manifest = name == "package.json";
        let (name, kind) = match name {
            "bun.lockb" => (name, LockKind::Binary),
            "package.json" => Self::beside_manifest(&folder)?,
            _ => (name, LockKind::Text(named)),
        };
        Ok(Self { folder, lock_path: format!("{path}{name}"), kind, is_named_by_manifest })
    }

    fn beside_manifest(folder: &Folder) -> Result<(&'static str, LockKind)> {
        const NPM: &str = "npm install --package-lock-only --package-lock=true --ignore-scripts \
                           --no-audit --no-fund --no-update-notifier";
        const PNPM: &str = "pnpm install --lockfile-only --config.lockfile=true --ignore-scripts";
        Ok(match client_and_lock(&|name| folder.has(name), &|name| folder.text(name)) {
            (_, Some(name @ "bun.lockb")) => (name, LockKind::Binary),
            (_, Some(name)) => (name, LockKind::Text(folder.read(name)?)),
            (Client::Pnpm, None) => ("pnpm-lock.yaml", LockKind::Missing(PNPM)),
            (Client::Npm | Client::Yarn | Client::Bun, None) => {
                ("package-lock.json", LockKind::Missing(NPM))
            }
            (Client::Berry, None) => {
                let message = format!("`{}package.json` is for Yarn 2 or later", folder.path);
                return Err(Error::input(format!("{message}, and has no yarn.lock beside it"))
                    .help("run `yarn install`, and commit the yarn.lock"));
            }
        })
    }

    pub(crate) fn is_binary(&self) -> bool {
        matches!(self.kind, LockKind::Binary)
    }

    /// `None` if only a recipe can tell what the project needs.
    pub(crate) fn lock<'a>(&'a self, architecture: &'a str) -> Result<Option<LockFile<'a>>> {
        let LockKind::Text(bytes) = &self.kind else { return Ok(None) };
        let wants_all = self.lock_path.ends_with("yarn.lock")
            && self.folder.text(".yarnrc.yml").contains("supportedArchitectures");
        LockFile::read(&self.lock_path, bytes, (!wants_all).then_some(architecture)).map(Some)
    }

    /// The lock file that the recipe left.
    pub(crate) fn resolved<'a>(&'a self, output: &[u8], own: &'a str) -> Result<LockFile<'a>> {
        LockFile::read(&self.lock_path, output, Some(own))
    }

    pub(crate) fn recipe(&self, architecture: &str) -> Result<Option<Recipe>> {
        let in_folder = |name: &str| format!("{}{name}", self.folder.path);
        let mut recipe = Recipe {
            inputs: vec![self.lock_path.clone()],
            folder: self.folder.path.trim_end_matches('/').into(),
            ..Recipe::default()
        };
        match self.kind {
            LockKind::Text(_) => {
                let is_pinned = |it: LockFile| it.unpinned.is_empty() && it.downloads.is_empty();
                if self.lock(architecture)?.is_some_and(is_pinned) {
                    return Ok(None);
                }
                if self.lock_path.ends_with("yarn.lock") {
                    recipe.inputs.push(in_folder(".yarnrc.yml"));
                }
            }
            LockKind::Binary => recipe.run.push(format!("bun bun.lockb >\"${OUTPUT_VARIABLE}\"")),
            LockKind::Missing(command) => {
                let manifests = manifests::of_workspace(&self.folder);
                recipe.allow = manifests::hosts(&self.folder, &manifests)?;
                let names = manifests.iter().map(String::as_str);
                // An input is copied even if git ignores it, as it should one with a login.
                let settings =
                    Some(".npmrc").filter(|it| !npmrc::holds_login(&self.folder.text(it)));
                let names = names.chain(settings).chain(["pnpm-workspace.yaml"]);
                recipe.inputs = names.map(in_folder).collect();
                // A dependency may be a folder or a tarball in the repository.
                recipe.needs_all_files = true;
                let written = self.lock_path.rsplit('/').next().unwrap_or_default();
                recipe.run = vec![
                    format!("set -f; printf '\\n%s' ${SCOPES_VARIABLE} >>~/.npmrc"),
                    command.into(),
                    format!("cat {written} >\"${OUTPUT_VARIABLE}\""),
                ];
            }
        }
        Ok(Some(recipe))
    }
}

fn read(path: &str, absolute: &Path) -> Result<Vec<u8>> {
    if !absolute.is_file() {
        let error = Error::input(format!("there is no file `{path}` in the repository"));
        return Err(error.help("the path is relative to the file that names it"));
    }
    Disk.read_whole(absolute, LARGEST_LOCK).map_err(|cause| {
        Error::input(format!("`{path}` cannot be read: {cause}"))
            .help("name the project's package.json, or the lock file that its client wrote")
    })
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    fn recipe(files: &[(&str, &str)]) -> Result<Option<Recipe>> {
        let host = FakeHost::default();
        for (name, text) in files {
            host.write(&format!("web/{name}"), *text);
        }
        let path = "web/package.json";
        let file = RepositoryFile { path: path.into(), absolute: host.home().join(path) };
        Project::open(&file)?.recipe("amd64")
    }

    #[test]
    fn a_manifest_is_resolved_with_its_workspaces_unless_a_lock_file_is_beside_it() {
        let root = ("package.json", r#"{"workspaces": ["./libs/**", "../*"]}"#);
        let member = r#"{"dependencies": {"a": "git+https://git.example/a.git", "b": "^1"}}"#;
        let others = ["libs/node_modules/a/package.json", "docs/package.json"].map(|it| (it, "{}"));
        let found = recipe(&[root, ("libs/a/b/package.json", member), others[0], others[1]]);
        let Recipe { inputs, folder, run, allow, .. } = found.unwrap().unwrap();
        let expected = "web/libs/a/b/package.json web/package.json web/.npmrc";
        assert!(inputs.join(" ").starts_with(expected), "{inputs:?}");
        assert!(folder == "web" && run[1].starts_with("npm install --package-lock-only"));
        assert_eq!(Vec::from_iter(allow.iter().map(|it| it.host.to_string())), ["git.example"]);

        for (token, is_input) in [("hunter2", false), ("${TOKEN}", true)] {
            let line = format!("//npm.example/:_authToken={token}");
            let inputs = recipe(&[root, (".npmrc", line.as_str())]).unwrap().unwrap().inputs;
            assert_eq!(inputs.contains(&"web/.npmrc".into()), is_input);
        }
        assert!(recipe(&[root, ("yarn.lock", "")]).unwrap().is_none());
        let branch = member.replace("a.git", "a.git#main");
        let error = recipe(&[("package.json", branch.as_str())]).err().unwrap();
        assert!(error.message.starts_with("web/package.json: `a` comes from git"), "{error}");
    }
}
