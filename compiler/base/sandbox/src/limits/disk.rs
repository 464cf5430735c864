//! What a guest adds to the host's disks. Only root could set a quota, and only on some of them.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::processes::UnlinkedFiles;
use super::{Bound, WatchedGuest};

const MOST_RESERVED: FreeSpace = FreeSpace { bytes: 4 << 30, files: 100_000 };
/// A reserve smaller than this would save nothing.
const LEAST_RESERVED: u64 = 256 << 10;
/// An empty file uses up an inode, so it counts as this much.
const SMALLEST_FILE: u64 = 4 << 10;
const DEEPEST: usize = 200;
/// Between two measurements, unless the free space has fallen enough to explain an excess.
const USUAL_PAUSE: Duration = Duration::from_secs(1);

/// What is free on one file system.
#[derive(Clone, Copy)]
pub struct FreeSpace {
    pub bytes: u64,
    /// `u64::MAX` if it sets no limit on them.
    pub files: u64,
}

impl FreeSpace {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        let found = rustix::fs::statvfs(path)?;
        let files = if found.f_files == 0 { u64::MAX } else { found.f_favail };
        Ok(Self { bytes: found.f_bavail.saturating_mul(found.f_frsize), files })
    }

    fn at(path: &Path) -> Option<Self> {
        Self::of(path).ok()
    }

    fn lost_since(self, earlier: Self) -> u64 {
        let files = earlier.files.saturating_sub(self.files).saturating_mul(SMALLEST_FILE);
        earlier.bytes.saturating_sub(self.bytes).max(files)
    }
}

/// The file systems that a guest can write.
#[derive(Default)]
struct Disks {
    /// A path on an engine's own layer. It lasts as long as the process that it leads through.
    layer: Option<PathBuf>,
    searched: Option<Instant>,
}

type Rooms = Vec<Option<FreeSpace>>;

impl Disks {
    fn rooms(&mut self, subject: &WatchedGuest) -> Rooms {
        let mut layer = self.layer.as_deref().and_then(FreeSpace::at);
        let is_due = self.searched.is_none_or(|time| time.elapsed() > USUAL_PAUSE);
        if subject.layer_size.is_some() && layer.is_none() && is_due {
            let mut roots = subject.processes.list().into_iter().map(|it| it.join("root"));
            self.layer = roots.find(|root| FreeSpace::at(root).is_some());
            (layer, self.searched) =
                (self.layer.as_deref().and_then(FreeSpace::at), Some(Instant::now()));
        }
        subject.folders.iter().map(|folder| FreeSpace::at(folder)).chain([layer]).collect()
    }
}

/// The most that any of them has lost. Several may be the same.
fn lost(earlier: &Rooms, now: &Rooms) -> u64 {
    let losses =
        earlier.iter().zip(now).filter_map(|(then, now)| Some((*now)?.lost_since((*then)?)));
    losses.max().unwrap_or(0)
}

/// Keeps some room free on each disk, however the guest writes to it.
pub(super) struct Reserve {
    disks: Disks,
    at_first: Rooms,
    is_declared: bool,
}

impl Reserve {
    pub(super) fn new(subject: &WatchedGuest) -> Self {
        let at_first = subject.folders.iter().map(|it| FreeSpace::at(it)).chain([None]).collect();
        Self { disks: Disks::default(), at_first, is_declared: subject.limits.disk.is_some() }
    }

    pub(super) fn passed(&mut self, subject: &WatchedGuest) -> Option<Bound> {
        let mut rooms = self.at_first.iter_mut().zip(self.disks.rooms(subject));
        rooms.find_map(|(first, now)| shortage(*first.get_or_insert(now?), now?, self.is_declared))
    }
}

/// A user who has declared a size has said that the guest may have it, so less is held back.
fn shortage(at_first: FreeSpace, now: FreeSpace, is_declared: bool) -> Option<Bound> {
    let reserve = |free: u64, most: u64| (free / 4).min(most) / if is_declared { 4 } else { 1 };
    let bytes = reserve(at_first.bytes, MOST_RESERVED.bytes);
    let files = reserve(at_first.files, MOST_RESERVED.files);
    let of_files = (now.files < files).then_some(Bound::FileReserve(files));
    (now.bytes < bytes && bytes >= LEAST_RESERVED).then_some(Bound::Reserve(bytes)).or(of_files)
}

/// Holds a declared size, by adding up files.
pub(super) struct DiskGauge {
    most: u64,
    disks: Disks,
    /// What the folders held before the guest started.
    baseline: u64,
    last: Measurement,
    /// The last one that missed nothing.
    last_whole: Measurement,
    pause: Duration,
}

#[derive(Clone)]
struct Measurement {
    added: u64,
    rooms: Rooms,
    time: Instant,
}

impl DiskGauge {
    pub(super) fn new(subject: &WatchedGuest, most: u64) -> Self {
        let (mut others, mut disks) = (subject.folders.clone(), Disks::default());
        let measured = subject.measured.as_ref().filter(|(folder, _)| others.contains(folder));
        others.retain(|other| measured.is_none_or(|(folder, _)| folder != other));
        let baseline = Tally::of(&others).bytes + measured.map_or(0, |(_, bytes)| *bytes);
        let last = Measurement { added: 0, rooms: disks.rooms(subject), time: Instant::now() };
        Self { most, disks, baseline, last_whole: last.clone(), last, pause: Duration::ZERO }
    }

    /// Measuring takes a twentieth of the time, or half if the limit may have been passed.
    pub(super) fn is_passed(&mut self, subject: &WatchedGuest) -> bool {
        let may_be =
            self.last.added + lost(&self.last.rooms, &self.disks.rooms(subject)) > self.most;
        let pause = if may_be { self.pause } else { USUAL_PAUSE.max(self.pause * 20) };
        // A folder that is moved meanwhile can be counted twice.
        self.last.time.elapsed() >= pause && (0..2).all(|_| self.measure(subject) > self.most)
    }

    /// Once the guest has ended.
    pub(super) fn was_passed(&self, subject: &WatchedGuest) -> bool {
        Tally::of(&subject.folders).bytes.saturating_sub(self.baseline) > self.most
    }

    fn measure(&mut self, subject: &WatchedGuest) -> u64 {
        let (began, rooms) = (Instant::now(), self.disks.rooms(subject));
        let (named, nameless) =
            (Tally::of(&subject.folders), UnlinkedFiles::of(&subject.processes.list()));
        let layer = subject.layer_size.as_ref().map_or(Some(0), |size| size());
        let total = named.bytes + nameless.on_disk.values().sum::<u64>() + layer.unwrap_or(0);
        let mut added = total.saturating_sub(self.baseline);
        let is_whole = !named.has_unseen && !nameless.has_unseen && layer.is_some();
        // While a guest goes on hiding something, all that its disks lose is counted against it.
        if !is_whole && self.last.time > self.last_whole.time + USUAL_PAUSE {
            added = added.max(self.last_whole.added + lost(&self.last_whole.rooms, &rooms));
        }
        (self.last, self.pause) =
            (Measurement { added, rooms, time: Instant::now() }, began.elapsed());
        if is_whole {
            self.last_whole = self.last.clone();
        }
        added
    }
}

/// A sum over folders that a guest is changing. It follows no link, and changes nothing.
#[derive(Default)]
struct Tally {
    bytes: u64,
    has_unseen: bool,
    /// Folders, and files with several names.
    counted: BTreeSet<(u64, u64)>,
}

impl Tally {
    fn of(folders: &[PathBuf]) -> Self {
        let mut tally = Self::default();
        folders.iter().for_each(|folder| tally.add(CWD, folder, 0));
        tally
    }

    fn add(&mut self, parent: BorrowedFd, name: impl rustix::path::Arg + Copy, depth: usize) {
        let found = match rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => found,
            Err(cause) => return self.has_unseen |= cause != Errno::NOENT,
        };
        let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
        if (is_folder || found.st_nlink > 1) && !self.counted.insert((found.st_dev, found.st_ino)) {
            return;
        }
        self.bytes += (found.st_blocks.unsigned_abs() * 512).max(SMALLEST_FILE);
        if !is_folder {
            return;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut list = || {
            let folder = rustix::fs::openat(parent, name, flags, Mode::empty())?;
            for entry in Dir::read_from(&folder)? {
                let entry = entry?;
                if ![c".", c".."].contains(&entry.file_name()) {
                    self.add(folder.as_fd(), entry.file_name(), depth + 1);
                }
            }
            Ok(())
        };
        let is_closed_to_guest =
            found.st_uid != rustix::process::geteuid().as_raw() && found.st_mode & 0o022 == 0;
        match if depth < DEEPEST { list() } else { Err(Errno::LOOP) } {
            Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => {}
            Err(Errno::ACCESS) if is_closed_to_guest => {}
            Err(_) => self.has_unseen = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_a_quarter_of_what_was_free_up_to_a_cap() {
        let room = |gigabytes: u64, files| FreeSpace { bytes: gigabytes << 30, files };
        assert_eq!(shortage(room(500, 0), room(4, 0), false), None);
        assert_eq!(shortage(room(500, 0), room(3, 0), false), Some(Bound::Reserve(4 << 30)));
        assert_eq!(shortage(room(500, 0), room(3, 0), true), None);
        assert_eq!(shortage(room(4, 0), room(1, 0), false), None);
        assert_eq!(shortage(room(4, 800), room(4, 199), false), Some(Bound::FileReserve(200)));
    }
}
