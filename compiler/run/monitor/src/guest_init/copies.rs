//! What stands for a container's mounts when it shares no file with envc.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::about;
use super::kept::as_user;
use crate::link::{Layout, Part, Place};
use crate::plan::KEPT_FOLDER;
use crate::transfer::{Destination, Known, Received, Room, Tree, path_of, remove};

/// In the folder that is written to, since a rename cannot leave its file system.
const DRAFTS: &str = ".envc-drafts";

pub(super) struct Copies {
    layout: Layout,
    worktrees: fn(&Path) -> Vec<PathBuf>,
    /// By position in the layout: where it really is, and what the host has of it.
    placed: BTreeMap<usize, (PathBuf, Known)>,
    kept: Known,
    /// Until then, what is kept is not in its place, and would seem to have been removed.
    has_entered: bool,
}

impl Copies {
    pub(super) fn new(worktrees: fn(&Path) -> Vec<PathBuf>) -> Self {
        let (layout, placed, kept) = Default::default();
        Self { layout, worktrees, placed, kept, has_entered: false }
    }

    pub(super) fn lay_out(&mut self, layout: Layout) {
        self.layout = layout;
    }

    /// What is kept has been copied to its place.
    pub(super) fn note_entered(&mut self) {
        self.has_entered = true;
        // It would only count against `disk`.
        _ = fs::remove_dir_all(KEPT_FOLDER);
    }

    pub(super) fn receive(&mut self, part: Part, host: &UnixStream) -> io::Result<()> {
        let ids = self.layout.ids;
        let Part::Place(number) = part else {
            fs::create_dir(KEPT_FOLDER)
                .and_then(|()| lchown(KEPT_FOLDER, Some(ids.0), Some(ids.1)))?;
            receive_in(KEPT_FOLDER.as_ref(), Some(ids), host)?;
            let tree = Tree::at(KEPT_FOLDER.as_ref())?.only(self.kept_paths());
            self.kept = Known::of(&tree)?.doubted();
            return Ok(());
        };
        let place = self.layout.places.get(number).ok_or(io::ErrorKind::InvalidInput)?.clone();
        let owner = place.is_writable.then_some(ids);
        if !self.placed.contains_key(&number) {
            let real = about(&place.at, self.clear(&place))?;
            for (outer, known) in self.placed.values_mut() {
                real.strip_prefix(&*outer).into_iter().for_each(|inner| known.hide(inner));
            }
            self.placed.insert(number, (real, Known::default()));
        }
        let (real, known) = self.placed.get_mut(&number).ok_or(io::ErrorKind::InvalidInput)?;
        if let Some(name) = &place.file {
            let folder = real.with_file_name(".envc-file");
            fs::create_dir(&folder)?;
            receive_in(&folder, owner, host)?;
            let moved = remove(real).and_then(|()| fs::rename(folder.join(name), &*real));
            return about(&place.at, moved.and_then(|()| fs::remove_dir(folder)));
        }
        let received = about(&place.at, receive_in(real, owner, host))?;
        if place.is_writable { known.learn(&Tree::of(open(real)?), &received) } else { Ok(()) }
    }

    /// Makes the place, and empties it as a mount would. Returns its path without links.
    fn clear(&self, Place { at, is_writable, file }: &Place) -> io::Result<PathBuf> {
        let mut outer = self.layout.places.iter().map(|it| &it.at).filter(|it| *it != at);
        if let Some(outer) = outer.find(|outer| at.starts_with(outer))
            && at.ancestors().take_while(|it| it != outer).any(Path::is_symlink)
        {
            return Err(io::Error::other("a link in the workspace or in a mount is in the way"));
        }
        let is_inner = self.layout.places.iter().any(|it| it.at != *at && at.starts_with(&it.at));
        let owner = is_inner.then_some(self.layout.ids);
        envc_sandbox::mount_point(&File::open("/")?, at, file.is_none(), owner)?;
        let real = at.canonicalize()?;
        if file.is_none() {
            fs::read_dir(&real)?.try_for_each(|entry| remove(&entry?.path()))?;
            let (uid, gid) = if *is_writable { self.layout.ids } else { (0, 0) };
            lchown(&real, Some(uid), Some(gid))?;
        }
        Ok(real)
    }

    /// Fails if a folder that is no mount has been moved away, which is no reason to empty the host's.
    pub(super) fn check(&self, part: Part) -> io::Result<()> {
        let Part::Place(number) = part else { return Ok(()) };
        let (real, _) = self.placed.get(&number).ok_or(io::ErrorKind::InvalidInput)?;
        about(real, open(real)).map(drop)
    }

    pub(super) fn send(&mut self, part: Part, host: &UnixStream) -> io::Result<()> {
        let below = |folder: &Path| {
            let inner = self.placed.values().filter_map(|(real, _)| real.strip_prefix(folder).ok());
            Vec::from_iter(inner.filter(|it| !it.as_os_str().is_empty()).map(Path::to_owned))
        };
        let mut mapped = mapped_for_writing();
        let sent = match part {
            Part::Kept if !self.has_entered => {
                Known::default().send(&Tree::at("/".as_ref())?.only(Vec::new()), host).map(drop)
            }
            Part::Kept => {
                let tree = Tree::at("/".as_ref())?.only(self.kept_paths()).through_links();
                let files = self.layout.files.iter().filter_map(|at| at.strip_prefix("/").ok());
                let hidden = files.map(Path::to_owned).chain(below("/".as_ref())).collect();
                let (tree, known) = (tree.without(hidden), &mut self.kept);
                // The task chooses these paths, so it gets only what it could read itself.
                as_user(self.layout.ids, || known.send(&tree, host).map(drop))
            }
            Part::Place(number) => {
                let (real, _) = self.placed.get(&number).ok_or(io::ErrorKind::InvalidInput)?;
                let hidden = below(real).into_iter().chain([DRAFTS.into()]).collect();
                let tree = Tree::of(open(real)?).without(hidden);
                let (_, known) = self.placed.get_mut(&number).ok_or(io::ErrorKind::InvalidInput)?;
                known.send(&tree, host).map(drop)
            }
        };
        mapped.extend(mapped_for_writing());
        let all = self.placed.values_mut().map(|(_, known)| known).chain([&mut self.kept]);
        all.for_each(|known| known.doubt_inodes(&mapped));
        sent
    }

    fn kept_paths(&self) -> Vec<PathBuf> {
        let mut paths =
            [self.layout.keep.clone(), (self.worktrees)(&self.layout.workspace)].concat();
        let is_plain = |part: Component| matches!(part, Component::Normal(_));
        paths.retain(|path| !path.as_os_str().is_empty() && path.components().all(is_plain));
        paths
    }
}

/// Without an `owner` it is root's, and read-only.
fn receive_in(folder: &Path, owner: Option<(u32, u32)>, host: &UnixStream) -> io::Result<Received> {
    let root = open(folder)?;
    let place = path_of(&root).join(DRAFTS);
    remove(&place).and_then(|()| fs::DirBuilder::new().mode(0o700).create(&place))?;
    let drafts = open(&folder.join(DRAFTS))?;
    if drafts.metadata()?.uid() != 0 {
        return Err(io::Error::other(format!("the task has replaced {DRAFTS}")));
    }
    let room = Room { bytes: u64::MAX / 2, files: u64::MAX };
    let to = Destination { root, drafts, owner, is_read_only: owner.is_none(), room };
    let received = to.receive(host);
    remove(&place).and(received)
}

/// By no link, which root must not follow for the task.
fn open(folder: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// The inodes of the files that a process can write through memory. Only the first write to a page
/// changes such a file's times.
fn mapped_for_writing() -> std::collections::BTreeSet<u64> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let tables = processes.filter_map(|process| std::fs::read(process.path().join("maps")).ok());
    let inode = |line: &str| match Vec::from_iter(line.split_whitespace().take(5))[..] {
        [_, "rw-s" | "rwxs" | "-w-s", _, _, inode] => inode.parse().ok(),
        _ => None,
    };
    let inodes =
        |table: Vec<u8>| Vec::from_iter(String::from_utf8_lossy(&table).lines().filter_map(inode));
    tables.flat_map(inodes).collect()
}
