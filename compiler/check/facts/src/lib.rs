//! What the checkout holds, gathered for the lints.
//!
//! Nothing is read until a rule asks, and nothing is ever run. Paths that come back are absolute,
//! or start at `~` where a setting does.

mod assignments;
mod discover;
mod folders;
mod git;
mod git_command;
mod git_config;
mod head;
mod lookups;
mod origin;
mod passwords;
mod revision;
mod runs_on_host;
pub mod secrets;
mod survey;
mod tools;
mod workflows;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

pub use discover::is_policy;
use envc_schema::lock::{LARGEST_LOCK, Lock};
use envc_schema::model::{Anchor, HostPath};
use envc_schema::{Data, FileKind, Files, Repository, decode, decode_lossy};
pub use folders::is_left_out;
pub use git::Git;
pub use git_command::{is_ignored, unignored_files, working_files};
pub use head::Head;
use lookups::{Destination, Listing};
pub use revision::Revision;
pub use runs_on_host::{AGENT_SETTINGS, runs_on_host};
use survey::ByRoot;
pub use survey::{Survey, Surveys};

const MAX_FILE_BYTES: usize = 1 << 20;

/// A repository on the host, and what has been learned about it so far.
pub struct Checkout<'a> {
    repository: &'a Repository<'a>,
    root: HostPath,
    git: OnceCell<Rc<Git>>,
    surveys: Surveys,
    hook_managers: OnceCell<Rc<Vec<tools::HookManager>>>,
    unread: RefCell<BTreeSet<HostPath>>,
}

impl<'a> Checkout<'a> {
    pub fn new(repository: &'a Repository<'a>) -> Self {
        let root = HostPath::from_absolute(&repository.root);
        let (git, surveys, hook_managers, unread) = Default::default();
        Self { repository, root, git, surveys, hook_managers, unread }
    }

    /// Takes over what other checkouts of the same, unchanged files have walked and looked up.
    #[must_use]
    pub fn sharing(self, surveys: &Surveys) -> Self {
        Self { surveys: surveys.clone(), ..self }
    }

    pub fn root(&self) -> &HostPath {
        &self.root
    }

    pub fn git(&self) -> &Git {
        self.git.get_or_init(|| self.once_for_root(&self.surveys.gits, Git::read))
    }

    /// What `find` says of this repository, which the checkouts that share `known` work out once.
    fn once_for_root<T>(&self, known: &ByRoot<T>, find: impl FnOnce(&Checkout) -> T) -> Rc<T> {
        let earlier = known.borrow().get(&self.root).cloned();
        let (found, unread) = earlier.unwrap_or_else(|| {
            // A checkout of its own tells these failures from all others.
            let own = Checkout::new(self.repository).sharing(&self.surveys);
            let entry = (Rc::new(find(&own)), own.unread());
            known.borrow_mut().insert(self.root.clone(), entry.clone());
            entry
        });
        self.unread.borrow_mut().extend(unread);
        found
    }

    /// What lies in or below `path`. This walks the tree.
    pub fn survey(&self, path: &HostPath) -> Rc<Survey> {
        let survey = self.surveys.get(self.absolute(path), self.repository);
        self.unread.borrow_mut().extend(survey.unread.iter().cloned());
        survey
    }

    /// What a rule asked about and could not be read in full.
    pub fn unread(&self) -> Vec<HostPath> {
        self.unread.borrow().iter().cloned().collect()
    }

    /// `path` with the repository's root spelled out.
    pub fn absolute(&self, path: &HostPath) -> HostPath {
        self.as_absolute(path).into_owned()
    }

    /// The same, without a copy of a path that is absolute already.
    pub fn as_absolute<'p>(&self, path: &'p HostPath) -> Cow<'p, HostPath> {
        match path.anchor {
            Anchor::Repository => Cow::Owned(self.root.join(&path.parts.join("/"))),
            _ => Cow::Borrowed(path),
        }
    }

    /// Whether this machine can look at `path`. It never assumes a home or a variable.
    pub fn can_see(&self, path: &HostPath) -> bool {
        self.local(path).is_some()
    }

    /// Where `path` leads once links are followed.
    pub fn resolve(&self, path: &HostPath) -> HostPath {
        self.elsewhere(path).unwrap_or_else(|| self.absolute(path))
    }

    /// Where the links of `path` lead, if that is another place.
    pub fn elsewhere(&self, path: &HostPath) -> Option<HostPath> {
        let local = self.local(path)?;
        match self.surveys.lookups.destination(self.repository.files, &local) {
            Destination::Same => None,
            Destination::Other(real) => Some(real),
            Destination::Loop => {
                self.give_up(path);
                None
            }
        }
    }

    /// What cannot be looked at is `None` too, and is then among [`Self::unread`].
    pub fn kind(&self, path: &HostPath) -> Option<FileKind> {
        let kind = self.surveys.lookups.kind(self.repository.files, &*self.local(path)?)?;
        if kind == FileKind::Unknown {
            self.give_up(path);
            return None;
        }
        Some(kind)
    }

    pub fn exists(&self, path: &HostPath) -> bool {
        self.kind(path).is_some()
    }

    /// The entries of a directory; none for anything else.
    pub fn list(&self, directory: &HostPath) -> Vec<(String, FileKind)> {
        self.list_with(directory, |files, local| self.surveys.lookups.listing(files, local))
    }

    fn list_with(
        &self,
        directory: &HostPath,
        read: impl FnOnce(&dyn Files, &HostPath) -> Listing,
    ) -> Vec<(String, FileKind)> {
        let Some(local) = self.local(directory) else { return Vec::new() };
        read(self.repository.files, local.as_ref()).unwrap_or_else(|| {
            self.give_up(directory);
            Vec::new()
        })
    }

    /// The lock at `path` if there is one, or what is wrong with it.
    pub fn lock(&self, path: &HostPath) -> Option<Result<Lock, String>> {
        let bytes = match self.repository.files.read_whole(&self.native(path)?, LARGEST_LOCK) {
            Err(error) if is_absent(&error) => return None,
            Err(_) => return Some(Err("it cannot be read".into())),
            Ok(bytes) => bytes,
        };
        // The reader's own message may quote the file, and a link could lead to a private one.
        let lock = Lock::parse(&decode(&bytes).unwrap_or_default());
        Some(lock.map_err(|error| match error.is_damage() {
            true => format!("it is damaged at line {}", error.line),
            false => "a newer envc wrote it".into(),
        }))
    }

    /// The text of a project's own lock file, which may be large.
    pub fn large_text(&self, path: &HostPath) -> Option<String> {
        let bytes = self.repository.files.read_whole(&self.native(path)?, LARGEST_LOCK).ok()?;
        Some(decode_lossy(&bytes))
    }

    /// The text of a regular file.
    pub fn text(&self, path: &HostPath) -> Option<String> {
        let file = self.resolve(path);
        if self.kind(&file) != Some(FileKind::File) {
            return None;
        }
        let bytes = self.repository.files.read(&self.native(&file)?, MAX_FILE_BYTES + 1).ok();
        if bytes.as_ref().is_none_or(|bytes| bytes.len() > MAX_FILE_BYTES) {
            self.give_up(path);
        }
        Some(decode_lossy(&bytes?))
    }

    /// The documents in a JSON or YAML file. A broken one is then among [`Self::unread`].
    fn data<E>(&self, path: &HostPath, parse: fn(&str) -> Result<Vec<Data>, E>) -> Vec<Data> {
        let Some(text) = self.text(path).filter(|text| !text.trim().is_empty()) else {
            return Vec::new();
        };
        parse(&text).inspect_err(|_| self.give_up(path)).unwrap_or_default()
    }

    fn give_up(&self, path: &HostPath) {
        self.unread.borrow_mut().insert(self.absolute(path));
    }

    fn native(&self, path: &HostPath) -> Option<PathBuf> {
        Some(self.local(path)?.to_string().into())
    }

    /// The absolute `path`, if it is one of this machine.
    fn local<'p>(&self, path: &'p HostPath) -> Option<Cow<'p, HostPath>> {
        let path = self.as_absolute(path);
        let is_local = match path.anchor {
            Anchor::Drive(_) => cfg!(windows),
            _ => path.anchor == Anchor::Root && self.root.anchor == Anchor::Root,
        };
        is_local.then_some(path)
    }
}

fn is_absent(error: &io::Error) -> bool {
    FileKind::after(error).is_none()
}
