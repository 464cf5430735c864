//! The tree that results from layers, in memory. It needs no privilege, whoever owns the files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use envc_error::Result;
use envc_store::Store;
use rayon::prelude::*;

use super::FIXED_TIME;
use super::apply::{Changeable, apply, blamed};
use crate::Layer;
use crate::entry::{Entry, Kind, invalid};
use crate::metered::MeteredTar;

#[derive(Default)]
pub struct Listing {
    /// Each path's place in `inodes`.
    names: BTreeMap<PathBuf, usize>,
    inodes: Vec<(Entry, Content)>,
    /// The layers, as plain tars.
    spools: Vec<File>,
}

enum Content {
    Spooled { spool: usize, at: u64 },
    Held(Vec<u8>),
}

impl Listing {
    pub fn of(layers: &[Layer], store: &Store) -> Result<Self> {
        let spool = |layer: &Layer| {
            let copy = |mut tar| {
                let file = tempfile::tempfile_in(store.scratch())?;
                let mut out = BufWriter::with_capacity(1 << 20, file);
                io::copy(&mut tar, &mut out)?;
                Ok(out.into_inner()?)
            };
            blamed(layer, layer.compression.decode(store.open_needed(layer.blob)?).and_then(copy))
        };
        let spools = layers.par_iter().with_max_len(1).map(spool).collect::<Result<Vec<_>>>()?;
        let mut listing = Self::default();
        layers.iter().zip(spools).try_for_each(|(layer, tar)| blamed(layer, listing.apply(tar)))?;
        Ok(listing)
    }

    pub(super) fn apply(&mut self, mut tar: File) -> io::Result<()> {
        tar.rewind()?;
        self.spools.push(tar.try_clone()?);
        apply(self, MeteredTar::new(tar).entries_with_seek()?)
    }

    /// Adds a file that root owns, and its missing parents.
    pub fn add(&mut self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let entry = Entry::new(path, Kind::File { size: bytes.len() as u64 });
        self.put(&Entry { mtime: FIXED_TIME, ..entry }, Content::Held(bytes))
    }

    /// Every path with its inode's number and facts, each folder before its content. No entry is
    /// a [`Kind::HardLink`]: such names share a number.
    pub fn files(&self) -> impl Iterator<Item = (&Path, usize, &Entry)> {
        self.names.iter().map(|(path, inode)| (&**path, *inode, &self.inodes[*inode].0))
    }

    /// Only one may be read at a time.
    pub fn content(&self, inode: usize) -> io::Result<Box<dyn Read + '_>> {
        Ok(match &self.inodes[inode] {
            (_, Content::Held(bytes)) => Box::new(&bytes[..]),
            (entry, Content::Spooled { spool, at }) => {
                let mut file = &self.spools[*spool];
                file.seek(SeekFrom::Start(*at))?;
                Box::new(file.take(entry.size()))
            }
        })
    }

    fn kind(&self, path: &Path) -> Option<&Kind> {
        self.names.get(path).map(|inode| &self.inodes[*inode].0.kind)
    }

    /// `folder` with its symlinks resolved, as if the tree were the root. It fails where the kernel
    /// would, so that a listing is the tree that the same layers give on disk.
    fn real(&self, folder: &Path) -> io::Result<PathBuf> {
        if self.kind(folder) == Some(&Kind::Folder) {
            return Ok(folder.into());
        }
        let relative = |path: &Path| path.strip_prefix("/").unwrap_or(path).to_owned();
        let link_target = |at: &Path| {
            let at = relative(at);
            let kind = match self.kind(&at) {
                Some(Kind::Symlink(target)) => return Ok(Some(OsStr::from_bytes(target).into())),
                Some(Kind::Folder) => return Ok(None),
                None if at.as_os_str().is_empty() => return Ok(None),
                Some(_) => NotADirectory,
                None => NotFound,
            };
            Err(io::Error::new(kind, format!("`{}` is not a folder", at.display())))
        };
        let real = envc_schema::follow_links(folder, link_target)?.as_deref().map(relative);
        real.ok_or_else(|| invalid(format!("`{}` is a loop of symlinks", folder.display())))
    }

    fn with_real_parent(&self, path: &Path) -> io::Result<PathBuf> {
        let parent = self.real(path.parent().unwrap_or(path))?;
        Ok(parent.join(path.file_name().unwrap_or_default()))
    }

    fn put(&mut self, entry: &Entry, content: Content) -> io::Result<()> {
        if let Some(parent) = entry.path.parent()
            && self.real(parent).is_err_and(|error| error.kind() == NotFound)
        {
            let folder = Entry { mtime: FIXED_TIME, ..Entry::new(parent, Kind::Folder) };
            self.put(&folder, Content::Held(Vec::new()))?;
        }
        let path = self.with_real_parent(&entry.path)?;
        let inode = if let Kind::HardLink(target) = &entry.kind {
            let target = self.with_real_parent(target)?;
            let found =
                self.names.get(&target).filter(|_| self.kind(&target) != Some(&Kind::Folder));
            *found.ok_or_else(|| invalid(format!("`{}` links to no file", path.display())))?
        } else {
            self.inodes.push((entry.clone(), content));
            self.inodes.len() - 1
        };
        if entry.kind != Kind::Folder {
            self.remove(&path)?;
        }
        self.names.insert(path, inode);
        Ok(())
    }

    /// The path itself, and all that is in it.
    fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let after = self.names.range(path.to_owned()..).map(|(each, _)| each);
        after.take_while(move |each| each.starts_with(path))
    }
}

fn if_reached(path: io::Result<PathBuf>) -> io::Result<Option<PathBuf>> {
    match path {
        Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => Ok(None),
        path => path.map(Some),
    }
}

impl Changeable for Listing {
    fn place(&mut self, entry: &Entry, content: &mut tar::Entry<impl Read>) -> io::Result<()> {
        if content.header().entry_type().is_gnu_sparse() {
            let mut filled = tempfile::tempfile()?;
            io::copy(content, &mut filled)?;
            // The layer's own spool must stay the last.
            let spool = self.spools.len() - 1;
            let own = self.spools[spool].try_clone()?;
            self.spools.extend([filled, own]);
            return self.put(entry, Content::Spooled { spool: spool + 1, at: 0 });
        }
        let (spool, at) = (self.spools.len() - 1, content.raw_file_position());
        self.put(entry, Content::Spooled { spool, at })
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        let Some(path) = if_reached(self.with_real_parent(path))? else { return Ok(()) };
        for each in Vec::from_iter(self.below(&path).cloned()) {
            self.names.remove(&each);
        }
        Ok(())
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let Some(folder) = if_reached(self.with_real_parent(folder))? else {
            return Ok(Vec::new());
        };
        let children = self.below(&folder).filter(|each| each.parent() == Some(&folder));
        Ok(children.filter_map(|each| each.file_name()).map(Into::into).collect())
    }
}
