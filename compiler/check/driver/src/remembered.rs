//! The disk, for the length of one check. Each file's folders are looked up several times, and
//! most of them are the folders of the other files too.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use envc_schema::{Disk, FileKind, Files};

type Answers<T> = RefCell<HashMap<OsString, T>>;

/// Asks once what a path is and where it links to. Contents are always read anew.
#[derive(Default)]
pub(crate) struct RememberedDisk {
    kinds: Answers<Option<FileKind>>,
    links: Answers<Option<PathBuf>>,
}

impl Files for RememberedDisk {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        Disk.read(path, limit)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        answer(&self.kinds, path, || Disk.kind(path))
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        answer(&self.links, path, || Disk.link_target(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        Disk.list(directory)
    }
}

fn answer<T: Clone>(answers: &Answers<T>, path: &Path, ask: impl FnOnce() -> T) -> T {
    if let Some(known) = answers.borrow().get(path.as_os_str()) {
        return known.clone();
    }
    let found = ask();
    answers.borrow_mut().insert(path.as_os_str().to_owned(), found.clone());
    found
}
