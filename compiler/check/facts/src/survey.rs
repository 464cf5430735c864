//! One walk over a part of the checkout.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use envc_schema::model::HostPath;
use envc_schema::{FileKind, Repository};

use crate::folders::is_fixture_or_vendored;
use crate::lookups::{Lookups, read_listing};
use crate::tools::HookManager;
use crate::{Checkout, Git, secrets};

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 64;
/// How far into fixtures and vendored code a nested repository is sought.
const VENDORED_DEPTH: usize = 3;
const TEST_FOLDERS: &[&str] = &["test", "tests", "testdata", "fixtures", "__fixtures__", "spec"];

/// What is of interest in or below a path. Links are not followed.
#[derive(Default)]
pub struct Survey {
    /// The `.git` of each submodule and nested repository.
    pub nested_git: Vec<HostPath>,
    /// Installed dependencies and build output, which the host runs and git ignores.
    pub executables: Vec<HostPath>,
    /// Files that set up a shell's environment on entering their folder.
    pub loaders: Vec<HostPath>,
    /// Files that hold a secret, and what each is.
    pub secrets: Vec<(HostPath, &'static str)>,
    /// What the walk could not read in full.
    pub(crate) unread: Vec<HostPath>,
}

/// A repository's root, and where a walk in it starts.
type Start = (PathBuf, HostPath);

/// A fact about each repository, with what could not be read for it.
pub(crate) type ByRoot<T> = RefCell<BTreeMap<HostPath, (Rc<T>, Vec<HostPath>)>>;

/// The walks and the lookups that have been made. Clones share them.
#[derive(Clone, Default)]
pub struct Surveys {
    walks: Rc<RefCell<BTreeMap<Start, Rc<Survey>>>>,
    pub(crate) lookups: Rc<Lookups>,
    pub(crate) gits: Rc<ByRoot<Git>>,
    pub(crate) hook_managers: Rc<ByRoot<Vec<HookManager>>>,
}

impl Surveys {
    pub(crate) fn get(&self, start: HostPath, repository: &Repository) -> Rc<Survey> {
        let mut known = self.walks.borrow_mut();
        let entry = known.entry((repository.root.clone(), start));
        // A checkout of its own tells this walk's failures from all others.
        let walk = |(_, start): &Start| Rc::new(Survey::of(start, &Checkout::new(repository)));
        entry.or_insert_with_key(walk).clone()
    }
}

impl Survey {
    fn of(start: &HostPath, checkout: &Checkout) -> Self {
        let mut survey = Self::default();
        if let Some(kind) = checkout.kind(start)
            && survey.visit(start, kind, checkout)
        {
            checkout.walk(start, |path, kind| {
                let folders = &path.parts[start.parts.len()..path.parts.len() - 1];
                match folders.iter().position(|name| is_fixture_or_vendored(name.as_ref())) {
                    Some(at) if !matches!(path.name(), ".git" | "node_modules" | ".venv") => {
                        folders.len() - at < VENDORED_DEPTH
                    }
                    _ => survey.visit(path, kind, checkout),
                }
            });
        }
        survey.unread = checkout.unread();
        survey
    }

    /// Returns whether to look inside.
    fn visit(&mut self, path: &HostPath, kind: FileKind, checkout: &Checkout) -> bool {
        let has = |relative| checkout.exists(&path.join(relative));
        match (path.name(), kind) {
            (".git", _) if path.join("..") == checkout.root => {}
            (".git", _) => self.nested_git.push(path.clone()),
            ("node_modules" | ".venv", FileKind::Directory) => self.executables.push(path.clone()),
            ("target", FileKind::Directory) if has("../Cargo.toml") || has("../pom.xml") => {
                self.executables.push(path.clone());
            }
            (_, FileKind::Directory) if has("pyvenv.cfg") => self.executables.push(path.clone()),
            (_, FileKind::Directory) => return true,
            (file, _) => {
                if matches!(file, ".envrc" | "mise.toml" | ".mise.toml" | "mise.local.toml") {
                    self.loaders.push(path.clone());
                }
                self.secrets.extend(secret_in(path, checkout).map(|what| (path.clone(), what)));
            }
        }
        false
    }
}

impl Checkout<'_> {
    /// Calls `enter` on all below `start`, and goes into a directory if it returns true.
    pub fn walk(&self, start: &HostPath, mut enter: impl FnMut(&HostPath, FileKind) -> bool) {
        let (mut pending, mut entries) = (vec![start.clone()], 0);
        while let Some(mut path) = pending.pop() {
            if entries > MAX_ENTRIES || path.parts.len() > start.parts.len() + MAX_DEPTH {
                return self.give_up(start);
            }
            // The listings of a whole tree are too many to keep.
            for (name, kind) in self.list_with(&path, read_listing) {
                entries += 1;
                path.parts.push(name);
                if enter(&path, kind) && kind == FileKind::Directory {
                    pending.push(path.clone());
                }
                path.parts.pop();
            }
        }
    }
}

/// Opens only files whose name suggests a secret.
fn secret_in(path: &HostPath, checkout: &Checkout) -> Option<&'static str> {
    let name = path.name().to_lowercase();
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let holds_token = |text: &str| !secrets::find(text).is_empty();
    if ends(&[".example", ".sample", ".template", ".dist", ".pub"]) {
        None
    } else if ends(&[".tfstate", ".tfstate.backup"]) {
        Some("Terraform state")
    } else if matches!(name.as_str(), ".netrc" | ".git-credentials") {
        Some("saved logins")
    } else if name.starts_with(".env") || ends(&[".env", ".npmrc", ".pypirc", "credentials"]) {
        let text = checkout.text(path)?;
        secrets::holds_real_secret(&text).then_some("secret settings")
    } else if ends(&[".pem", ".key", "credentials.json"])
        || (name.starts_with("id_") && !name.contains('.'))
    {
        let mut folders = path.parts.iter().skip(checkout.root.parts.len());
        let is_for_tests = folders.any(|folder| TEST_FOLDERS.contains(&folder.as_str()));
        (!is_for_tests && holds_token(&checkout.text(path)?)).then_some("a private key")
    } else {
        None
    }
}
