//! The receiving end of a transfer. No path leaves its root, and no link in it is followed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use envc_sandbox::limits::FreeSpace;
use envc_sandbox::present;
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::tree::note;
use super::{Change, DATA, LONGEST_PATH, MOST_NOTES, Time, open_below, path_of};
use crate::frame::Frame;

/// A path of the greatest length and a link's target, as JSON.
const LARGEST_FRAME: usize = 64 << 10;
/// What is held in memory until the end, counting each name as at least 64 bytes.
const MOST_NAME_BYTES: usize = 512 << 20;
const LONGEST_TRANSFER: Duration = Duration::from_secs(3600);
const BLOCK: u64 = 4 << 10;
/// The last quarter of the room is kept for files up to this size, as source files are.
const SMALL_FILE: u64 = 1 << 20;

pub struct Destination {
    pub root: File,
    /// An empty folder on the same file system, which nobody else can enter.
    pub drafts: File,
    pub owner: Option<(u32, u32)>,
    /// Whether everyone may read all of it, and nobody write.
    pub is_read_only: bool,
    pub room: Room,
}

/// The most that one transfer may bring.
#[derive(Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    pub files: u64,
}

impl Room {
    /// All that is free but a reserve, which is fixed so that no number of transfers can use it up.
    pub fn on(folder: &Path) -> io::Result<Self> {
        const RESERVE: FreeSpace = FreeSpace { bytes: 128 << 20, files: 2000 };
        let FreeSpace { bytes, files } = FreeSpace::of(folder)?;
        Ok(Self {
            bytes: bytes.saturating_sub(RESERVE.bytes),
            files: files.saturating_sub(RESERVE.files),
        })
    }
}

#[derive(Default)]
pub struct Received {
    /// A folder has no time.
    pub placed: Vec<(PathBuf, Option<Time>)>,
    pub removed: Vec<PathBuf>,
    /// What is missing, and why. If there is any, nothing was removed.
    pub notes: Vec<String>,
}

enum Step {
    Folder { mode: u32 },
    Draft { number: usize, time: Time },
    Remove,
}

impl Destination {
    /// For files that become this process's own. The folder `drafts` lasts as long as `transfer`.
    pub fn with_own<T>(
        root: &Path,
        drafts: &Path,
        room: Room,
        transfer: impl FnOnce(&Self) -> io::Result<T>,
    ) -> io::Result<T> {
        remove(drafts).and_then(|()| fs::create_dir_all(drafts))?;
        let (root, open) = (File::open(root)?, File::open(drafts)?);
        let done = transfer(&Self { root, drafts: open, owner: None, is_read_only: false, room });
        // The next transfer removes it if this cannot.
        _ = remove(drafts);
        done
    }

    pub fn receive(&self, mut line: impl Read + Write) -> io::Result<Received> {
        let mut staging = Staging {
            to: self,
            input: BufReader::with_capacity(LARGEST_FRAME, &mut line),
            began: Instant::now(),
            bytes_left: self.room.bytes,
            steps: Vec::new(),
            notes: Vec::new(),
            has_all: true,
        };
        staging.take_all()?;
        let Staging { steps, notes, has_all, .. } = staging;
        let mut received = Received { notes, ..Received::default() };
        // Removals come last, so that even a killed envc leaves too much and not too little.
        let (removals, others): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|(_, step)| matches!(step, Step::Remove));
        let is_whole = received.notes.is_empty();
        for (path, step) in others.into_iter().chain(removals.into_iter().filter(|_| is_whole)) {
            let applied = self.apply(&path, &step);
            applied.map_err(|cause| io::Error::new(cause.kind(), note(&path, &cause)))?;
            match step {
                Step::Folder { .. } => received.placed.push((path, None)),
                Step::Draft { time, .. } => received.placed.push((path, Some(time))),
                Step::Remove => received.removed.push(path),
            }
        }
        // If this is lost, the sender only sends it all again.
        _ = line.write_all(&[u8::from(has_all)]);
        Ok(received)
    }

    fn apply(&self, path: &Path, step: &Step) -> io::Result<()> {
        let (above, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        match *step {
            Step::Folder { mode } => {
                let mode = if self.is_read_only { 0o755 } else { mode & 0o777 | 0o700 };
                let folder = self.make_folder(path)?;
                // Root in a container may give a folder away, but not change what is another's.
                self.owner.map_or(Ok(()), |_| fchown(&folder, Some(0), None))?;
                folder.set_permissions(PermissionsExt::from_mode(mode))?;
                self.owner.map_or(Ok(()), |(uid, _)| fchown(&folder, Some(uid), None))
            }
            Step::Draft { number, .. } => {
                let folder = self.make_folder(above)?;
                let place = path_of(&folder).join(name);
                if present(fs::symlink_metadata(&place))?.is_some_and(|found| found.is_dir()) {
                    fs::remove_dir_all(&place)?;
                }
                fs::rename(self.draft(number), place)
            }
            Step::Remove => match folder_in(&self.root, above.as_os_str())? {
                Some(folder) => remove(&path_of(&folder).join(name)),
                None => Ok(()),
            },
        }
    }

    /// Replaces whatever else is on the way, such as a link.
    fn make_folder(&self, path: &Path) -> io::Result<File> {
        if let Some(folder) = folder_in(&self.root, path.as_os_str())? {
            return Ok(folder);
        }
        let mut at = self.root.try_clone()?;
        for name in path {
            at = match folder_in(&at, name)? {
                Some(inner) => inner,
                None => {
                    let place = path_of(&at).join(name);
                    remove(&place).and_then(|()| fs::create_dir(&place))?;
                    let made = folder_in(&at, name)?.ok_or(io::ErrorKind::NotFound)?;
                    self.owner.map_or(Ok(()), |(uid, gid)| fchown(&made, Some(uid), Some(gid)))?;
                    made
                }
            };
        }
        Ok(at)
    }

    fn draft(&self, number: usize) -> PathBuf {
        path_of(&self.drafts).join(number.to_string())
    }
}

struct Staging<'a> {
    to: &'a Destination,
    input: BufReader<&'a mut dyn Read>,
    began: Instant,
    bytes_left: u64,
    steps: Vec<(PathBuf, Step)>,
    notes: Vec<String>,
    has_all: bool,
}

impl Staging<'_> {
    fn take_all(&mut self) -> io::Result<()> {
        let mut name_bytes = 0;
        loop {
            let number = self.steps.len();
            let (path, step) = match serde_json::from_slice(&self.next()?.payload)? {
                Change::End => return Ok(()),
                Change::Pulse => continue,
                Change::Close { .. } => return Err(refused("a file ended before it began")),
                Change::LeftOut(text) => {
                    self.add_note(text);
                    continue;
                }
                Change::Remove { path } => (checked(path)?, Step::Remove),
                Change::Folder { path, mode } => (checked(path)?, Step::Folder { mode }),
                Change::Link { path, target, time } => {
                    symlink(target, self.to.draft(number))?;
                    (checked(path)?, self.finish(number, time)?)
                }
                Change::File { path, mode, time } => {
                    let path = checked(path)?;
                    if !self.take_file(number, mode)? {
                        self.add_note(note(&path, &"there is no room for it"));
                        self.has_all = false;
                        continue;
                    }
                    (path, self.finish(number, time)?)
                }
            };
            name_bytes += path.as_os_str().len() + 64;
            // Each folder on the way is made too, but an honest sender has named it before.
            let is_announced = self.steps.last().is_some_and(|(last, _)| {
                last.starts_with(path.parent().unwrap_or(&path)) || matches!(step, Step::Remove)
            });
            self.spend(BLOCK * if is_announced { 1 } else { path.iter().count() as u64 })?;
            if name_bytes > MOST_NAME_BYTES || number as u64 >= self.to.room.files {
                return Err(refused("there is no room for so many files"));
            }
            self.steps.push((path, step));
        }
    }

    /// Returns whether there was room for it.
    fn take_file(&mut self, number: usize, mode: u32) -> io::Result<bool> {
        let (draft, mut spent) = (self.to.draft(number), 0);
        let mut open = Some(File::create_new(&draft)?);
        let size = loop {
            let Frame { kind, payload, .. } = self.next()?;
            if kind != DATA {
                match serde_json::from_slice(&payload)? {
                    Change::Close { size } => break size,
                    _ => return Err(refused("a file did not end")),
                }
            }
            let (offset, bytes) =
                payload.split_first_chunk().ok_or_else(|| refused("data has no offset"))?;
            let cost = (bytes.len() as u64).next_multiple_of(BLOCK);
            let is_short = self.bytes_left < self.to.room.bytes / 4 + cost;
            if spent >= SMALL_FILE && is_short && open.take().is_some() {
                fs::remove_file(&draft)?;
                self.bytes_left += spent;
            }
            if let Some(file) = &open {
                self.spend(cost)?;
                spent += cost;
                file.write_all_at(bytes, u64::from_le_bytes(*offset))?;
            }
        };
        let Some(file) = open else { return Ok(false) };
        let for_all = if mode & 0o100 == 0 { 0o444 } else { 0o555 };
        let mode = if self.to.is_read_only { for_all } else { mode & 0o777 | 0o400 };
        file.set_len(size)?;
        file.set_permissions(PermissionsExt::from_mode(mode)).map(|()| true)
    }

    /// The owner comes last, since root in a container may not change what is another's.
    fn finish(&self, number: usize, time: Time) -> io::Result<Step> {
        let draft = self.to.draft(number);
        let at = Timespec { tv_sec: time.0, tv_nsec: time.1.clamp(0, 999_999_999) as _ };
        let times = Timestamps { last_access: at, last_modification: at };
        rustix::fs::utimensat(CWD, &draft, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        self.to.owner.map_or(Ok(()), |(uid, gid)| lchown(&draft, Some(uid), Some(gid)))?;
        Ok(Step::Draft { number, time })
    }

    fn next(&mut self) -> io::Result<Frame> {
        if self.began.elapsed() > LONGEST_TRANSFER {
            return Err(refused("it took over an hour"));
        }
        Frame::read(self.input.by_ref(), LARGEST_FRAME)
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.ok_or_else(|| refused("there is no room for so much"))?;
        Ok(())
    }

    fn add_note(&mut self, text: String) {
        if self.notes.len() < MOST_NOTES {
            self.notes.push(format!("{text:.400}"));
        }
    }
}

fn refused(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Only plain names, each one folder deeper.
fn checked(path: OsString) -> io::Result<PathBuf> {
    let is_plain = |part: Component| matches!(part, Component::Normal(_));
    let has_shape = (1..=LONGEST_PATH).contains(&path.len());
    let path = PathBuf::from(path);
    match has_shape && path.components().all(is_plain) {
        true if !path.as_os_str().as_encoded_bytes().contains(&0) => Ok(path.iter().collect()),
        _ => Err(refused("it named a path outside its folder")),
    }
}

/// `None` unless `path` leads to a folder by folders alone.
fn folder_in(root: &File, path: &OsStr) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match open_below(root, path.as_ref(), flags) {
        Ok(folder) => Ok(Some(folder)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match present(fs::symlink_metadata(path))? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
