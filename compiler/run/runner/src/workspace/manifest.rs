//! How each file and folder of a clone was before its guest started, kept out of the guest's reach.
//! Any change to a file moves its ctime, which no program can set.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;
use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags, Statx, StatxFlags, Uid};
use rustix::io::Errno;

use crate::git::as_path;

/// ext4, XFS and Btrfs. On others, such as tmpfs, a write through a mapping may leave no trace.
const TRUSTED: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
/// Several ticks of the kernel's coarsest clock.
const LONGEST_WAIT_FOR_CLOCK: Duration = Duration::from_millis(50);
/// The disk limit counts no file as smaller.
const SMALLEST_FILE: u64 = 4 << 10;

/// Inode, ctime, size and mode.
type Mark = [u8; 30];

#[derive(Default)]
pub(super) struct Manifest {
    folders: BTreeMap<PathBuf, Folder>,
}

struct Folder {
    mark: Mark,
    /// What it and its files take of the disk.
    size: u64,
    /// For all in it but folders: a name, a zero byte and a mark.
    files: Vec<u8>,
}

/// What a guest did to a clone, as paths from its root.
#[derive(Default)]
pub(crate) struct Changes {
    /// Files that are new or were touched, and the outermost of the new folders.
    pub made: BTreeSet<PathBuf>,
    /// Recorded files that were touched or are gone, and recorded folders that are gone.
    pub lost: BTreeSet<PathBuf>,
    /// Recorded folders that were touched, with the permissions that they had.
    pub folders: BTreeMap<PathBuf, u32>,
}

impl Changes {
    /// Whether any file in `folder` is not as it was.
    pub(crate) fn reach(&self, folder: &Path) -> bool {
        self.made.iter().chain(&self.lost).any(|path| path.starts_with(folder))
    }
}

/// Whether ctimes can be relied on in `folder`.
pub(crate) fn can_watch(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| TRUSTED.contains(&(found.f_type as u32)))
}

impl Manifest {
    /// Records the folders that are `stale`, new or git's, and gives what is in them to `owner`.
    /// With a folder, `stale` has all those above it. Returns the newest ctime.
    pub(super) fn renew(
        &mut self,
        work: &Path,
        stale: &BTreeSet<PathBuf>,
        owner: Option<(u32, u32)>,
    ) -> io::Result<(i64, u32)> {
        self.folders.retain(|path, _| !stale.contains(path) && path.iter().all(|it| it != ".git"));
        let (root, mut pending, mut newest) = (File::open(work)?, vec![PathBuf::new()], (0, 0));
        while let Some(path) = pending.pop() {
            let handle = open(&root, &path)?;
            let mut look = |name: &CStr| {
                let mut found = stat(&handle, name)?;
                if let Some((uid, gid)) = owner.filter(|it| *it != (found.stx_uid, found.stx_gid)) {
                    let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
                    rustix::fs::chownat(&handle, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
                    found = stat(&handle, name)?;
                }
                newest = newest.max(ctime(&found));
                io::Result::Ok(found)
            };
            let own = look(c".")?;
            let mut folder = Folder { mark: mark(&own), size: size(&own), files: Vec::new() };
            for name in names(&handle)? {
                let found = look(&name)?;
                if is_folder(&found) {
                    let inner = path.join(as_path(name.to_bytes()));
                    pending.extend((!self.folders.contains_key(&inner)).then_some(inner));
                } else {
                    folder.files.extend(name.to_bytes_with_nul());
                    folder.files.extend(mark(&found));
                    folder.size += size(&found);
                }
            }
            self.folders.insert(path, folder);
        }
        Ok(newest)
    }

    /// What the clone takes of the disk.
    pub(super) fn size(&self) -> u64 {
        self.folders.values().map(|folder| folder.size).sum()
    }

    /// Only once the guest is gone. It follows no link, and changes nothing.
    pub(super) fn changes(&self, work: &Path) -> io::Result<Changes> {
        let root = File::open(work)?;
        let each = self.folders.par_iter().map(|(path, folder)| self.compare(&root, path, folder));
        let mut all = Changes::default();
        for Changes { made, lost, folders } in each.collect::<io::Result<Vec<_>>>()? {
            all.made.extend(made);
            all.lost.extend(lost);
            all.folders.extend(folders);
        }
        Ok(all)
    }

    fn compare(&self, root: &File, path: &Path, folder: &Folder) -> io::Result<Changes> {
        let (mut changes, inner) =
            (Changes::default(), |name: &CStr| path.join(as_path(name.to_bytes())));
        let handle = match open(root, path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                changes.lost.extend(folder.files().map(|(name, _)| inner(name)));
                changes.lost.insert(path.into());
                return Ok(changes);
            }
            opened => opened?,
        };
        for (name, recorded) in folder.files() {
            let found = match stat(&handle, name) {
                Err(Errno::NOENT) => None,
                found => Some(mark(&found?)),
            };
            if found.as_ref() != Some(recorded) {
                changes.lost.insert(inner(name));
                changes.made.extend(found.map(|_| inner(name)));
            }
        }
        if mark(&stat(&handle, c".")?) == folder.mark {
            return Ok(changes);
        }
        let [.., low, high] = folder.mark;
        changes.folders.insert(path.into(), u32::from(u16::from_le_bytes([low, high]) & 0o7777));
        let known = BTreeSet::from_iter(folder.files().map(|(name, _)| name));
        for name in names(&handle)?.iter().filter(|name| !known.contains(name.as_c_str())) {
            let path = inner(name);
            if !(self.folders.contains_key(&path) && is_folder(&stat(&handle, name)?)) {
                changes.made.insert(path);
            }
        }
        Ok(changes)
    }

    pub(super) fn write(&self, file: &Path) -> io::Result<()> {
        let mut file = io::BufWriter::with_capacity(1 << 18, File::create_new(file)?);
        for (path, Folder { mark, size, files }) in &self.folders {
            let (size, length) = (size.to_le_bytes(), (files.len() as u64).to_le_bytes());
            let parts: [&[u8]; 6] =
                [path.as_os_str().as_encoded_bytes(), b"\0", mark, &size, &length, files];
            parts.into_iter().try_for_each(|part| file.write_all(part))?;
        }
        file.flush()
    }

    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut folders = BTreeMap::new();
        while !bytes.is_empty() {
            let (path, mark, rest) = named_mark(bytes)?;
            let (size, rest) = rest.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (files, rest) =
                rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
            let folder =
                Folder { mark: *mark, size: u64::from_le_bytes(*size), files: files.into() };
            folders.insert(as_path(path.to_bytes()).to_owned(), folder);
            bytes = rest;
        }
        Some(Self { folders })
    }
}

impl Folder {
    fn files(&self) -> impl Iterator<Item = (&CStr, &Mark)> {
        let all = std::iter::successors(named_mark(&self.files), |&(.., rest)| named_mark(rest));
        all.map(|(name, mark, _)| (name, mark))
    }
}

/// Whether any change from now on gets a later ctime than `newest`. `probe` is a new file's name.
pub(super) fn clock_has_passed(newest: (i64, u32), probe: &Path) -> io::Result<bool> {
    let (probe, began) = (File::create_new(probe)?, Instant::now());
    for tries in 0_u32.. {
        if ctime(&stat(&probe, c"")?) > newest {
            return Ok(true);
        } else if began.elapsed() > LONGEST_WAIT_FOR_CLOCK {
            break;
        } else if tries > 0 {
            // A newer kernel gives a finer time at once to a file whose time has been looked at.
            std::thread::sleep(Duration::from_micros(500));
        }
        probe.set_modified(SystemTime::now())?;
    }
    Ok(false)
}

fn named_mark(bytes: &[u8]) -> Option<(&CStr, &Mark, &[u8])> {
    let name = CStr::from_bytes_until_nul(bytes).ok()?;
    let (mark, rest) = bytes[name.count_bytes() + 1..].split_first_chunk()?;
    Some((name, mark, rest))
}

fn open(root: &File, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let path = Path::new(".").join(path);
    rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn names(folder: &OwnedFd) -> Result<Vec<CString>, Errno> {
    let all = Dir::read_from(folder)?.map(|entry| entry.map(|it| it.file_name().to_owned()));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    all.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok(all)
}

fn stat(folder: impl AsFd, name: &CStr) -> Result<Statx, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    rustix::fs::statx(folder, name, flags, StatxFlags::BASIC_STATS)
}

fn ctime(found: &Statx) -> (i64, u32) {
    (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec)
}

fn size(found: &Statx) -> u64 {
    (found.stx_blocks * 512).max(SMALLEST_FILE)
}

fn is_folder(found: &Statx) -> bool {
    FileType::from_raw_mode(found.stx_mode.into()).is_dir()
}

fn mark(found: &Statx) -> Mark {
    let mut mark = [0; 30];
    mark[..8].copy_from_slice(&found.stx_ino.to_le_bytes());
    mark[8..16].copy_from_slice(&found.stx_ctime.tv_sec.to_le_bytes());
    mark[16..20].copy_from_slice(&found.stx_ctime.tv_nsec.to_le_bytes());
    mark[20..28].copy_from_slice(&found.stx_size.to_le_bytes());
    mark[28..].copy_from_slice(&found.stx_mode.to_le_bytes());
    mark
}
