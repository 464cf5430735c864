//! What the file system has said about single paths. The rules ask about the same few hundred for
//! each service of each file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use envc_schema::model::HostPath;
use envc_schema::{FileKind, Files, follow_links};

/// Where the links of a path lead.
#[derive(Clone)]
pub(crate) enum Destination {
    Same,
    Other(HostPath),
    Loop,
}

/// A directory's entries, or `None` if it cannot be read.
pub(crate) type Listing = Option<Vec<(String, FileKind)>>;

/// What is absent, or no directory, has no entries.
pub(crate) fn read_listing(files: &dyn Files, directory: &HostPath) -> Listing {
    let entries = match files.list(Path::new(&directory.to_string())) {
        Ok(entries) => entries,
        Err(error) => return crate::is_absent(&error).then(Vec::new),
    };
    Some(entries.into_iter().map(|(name, kind)| (name.to_string_lossy().into(), kind)).collect())
}

/// Each path is an absolute one of this machine.
#[derive(Default)]
pub(crate) struct Lookups {
    kinds: RefCell<HashMap<HostPath, Option<FileKind>>>,
    destinations: RefCell<HashMap<HostPath, Destination>>,
    links: RefCell<HashMap<OsString, Option<PathBuf>>>,
    listings: RefCell<HashMap<HostPath, Listing>>,
}

impl Lookups {
    pub(crate) fn kind(&self, files: &dyn Files, path: &HostPath) -> Option<FileKind> {
        if let Some(known) = self.kinds.borrow().get(path) {
            return *known;
        }
        let kind = files.kind(Path::new(&path.to_string()));
        self.kinds.borrow_mut().insert(path.clone(), kind);
        kind
    }

    pub(crate) fn destination(&self, files: &dyn Files, path: &HostPath) -> Destination {
        if let Some(known) = self.destinations.borrow().get(path) {
            return known.clone();
        }
        let Ok(real) = follow_links(Path::new(&path.to_string()), |at| {
            Ok::<_, Infallible>(self.link_target(files, at))
        });
        let destination = match real.map(|real| HostPath::from_absolute(&real)) {
            Some(real) if real == *path => Destination::Same,
            Some(real) => Destination::Other(real),
            None => Destination::Loop,
        };
        self.destinations.borrow_mut().insert(path.clone(), destination.clone());
        destination
    }

    pub(crate) fn listing(&self, files: &dyn Files, directory: &HostPath) -> Listing {
        if let Some(known) = self.listings.borrow().get(directory) {
            return known.clone();
        }
        let listing = read_listing(files, directory);
        self.listings.borrow_mut().insert(directory.clone(), listing.clone());
        listing
    }

    fn link_target(&self, files: &dyn Files, path: &Path) -> Option<PathBuf> {
        if let Some(known) = self.links.borrow().get(path.as_os_str()) {
            return known.clone();
        }
        let target = files.link_target(path);
        self.links.borrow_mut().insert(path.as_os_str().to_owned(), target.clone());
        target
    }
}

#[cfg(test)]
mod tests {
    use envc_schema::{MemoryFiles, Repository};

    use super::*;
    use crate::{Checkout, Surveys};

    #[test]
    fn a_shared_reading_of_git_keeps_its_failures_and_its_repository() {
        let mut files = MemoryFiles::default();
        files.link("/r/.git/config", "config");
        files.write("/s/.git/config", "[core]\nhooksPath = hooks");
        let surveys = Surveys::default();
        for (root, unread, hooks) in [("/r", 1, 0), ("/s", 0, 1), ("/r", 1, 0), ("/s", 0, 1)] {
            let repository = Repository { files: &files, root: root.into() };
            let checkout = Checkout::new(&repository).sharing(&surveys);
            assert!(checkout.unread().is_empty());
            assert_eq!(checkout.git().custom_hooks.len(), hooks);
            assert_eq!(checkout.unread().len(), unread);
        }
    }

    #[test]
    fn each_checkout_that_shares_a_lookup_gets_its_result_and_its_failure() {
        let mut files = MemoryFiles::default();
        files.link("/r/loop", "loop");
        files.link("/r/link", "/elsewhere");
        let (repository, surveys) =
            (Repository { files: &files, root: "/r".into() }, Surveys::default());
        let path = |text: &str| HostPath::from_absolute(Path::new(text));
        for _ in 0..2 {
            let checkout = Checkout::new(&repository).sharing(&surveys);
            assert_eq!(checkout.resolve(&path("/r/link/a")), path("/elsewhere/a"));
            assert_eq!(checkout.elsewhere(&path("/r/plain")), None);
            assert!(checkout.unread().is_empty());
            assert_eq!(checkout.resolve(&path("/r/loop")), path("/r/loop"));
            assert_eq!(checkout.unread(), [path("/r/loop")]);
        }
    }
}
