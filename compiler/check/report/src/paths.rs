//! Files as a code host names them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

use envc_schema::{FileId, Repository, Sources, resolve_links};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::safe;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct RepositoryPaths<'a> {
    sources: &'a Sources,
    repository: &'a Repository<'a>,
    known: RefCell<BTreeMap<FileId, PathBuf>>,
}

impl<'a> RepositoryPaths<'a> {
    pub(crate) fn new(sources: &'a Sources, repository: &'a Repository<'a>) -> Self {
        Self { sources, repository, known: RefCell::default() }
    }

    /// From the root, or absolute if the file is outside. A host shows a link's target and not
    /// its lines, so a link stands for the file that it leads to.
    fn path(&self, file: FileId) -> PathBuf {
        let find = || {
            let (path, root) = (&self.sources.get(file).path, &self.repository.root);
            let real =
                resolve_links(self.repository.files, path).filter(|real| real.starts_with(root));
            let path = real.as_ref().unwrap_or(path);
            let relative = path.strip_prefix(root).unwrap_or(path);
            if relative.as_os_str().is_empty() { ".".into() } else { relative.into() }
        };
        self.known.borrow_mut().entry(file).or_insert_with(find).clone()
    }

    /// Safe to print, with `/` between folders.
    pub(crate) fn name(&self, file: FileId) -> String {
        safe::text(&self.path(file).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
    }

    /// A relative reference, or a `file:` URI for a file outside the repository.
    pub(crate) fn uri(&self, file: FileId) -> String {
        let path = self.path(file);
        let parts = path.components().filter_map(|part| match part {
            Component::RootDir => None,
            Component::Prefix(drive) => Some(drive.as_os_str().to_string_lossy().into()),
            _ => Some(percent_encode(part.as_os_str().as_encoded_bytes(), ESCAPED).to_string()),
        });
        let scheme = if path.has_root() { "file:///" } else { "" };
        format!("{scheme}{}", parts.collect::<Vec<String>>().join("/"))
    }
}
