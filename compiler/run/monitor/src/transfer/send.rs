//! The sending end of a transfer.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Bound;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::tree::{Stamp, note};
use super::{Change, DATA, MOST_NOTES, Received, Tree, path_of};
use crate::frame::{self, CHUNK, Frame};

const MOST_PASSES: usize = 4;

type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

/// What the receiver may have. A path with no stamp is sent again.
#[derive(Clone, Default)]
pub struct Known(Stamps);

impl Known {
    /// For a receiver that has `tree` as it is now.
    pub fn of(tree: &Tree) -> io::Result<Self> {
        let stamps = tree.list(&mut || Ok(()))?.stamps;
        Ok(Self(stamps.into_iter().map(|(path, stamp)| (path, Some(stamp))).collect()))
    }

    /// For a receiver that may have some version of `path`.
    pub fn doubting(path: PathBuf) -> Self {
        Self([(path, None)].into())
    }

    /// For a receiver that has some version of each of these paths.
    pub fn doubted(self) -> Self {
        Self(self.0.into_keys().map(|path| (path, None)).collect())
    }

    /// Has each file sent again that has been sent since it was as in `earlier`.
    pub fn doubt_changes_since(&mut self, earlier: &Self) {
        let changed = self.0.iter_mut().filter(|(path, now)| earlier.0.get(*path) != Some(now));
        changed.for_each(|(_, stamp)| *stamp = None);
    }

    /// For files that can change while their times do not.
    pub(crate) fn doubt_inodes(&mut self, inodes: &BTreeSet<u64>) {
        self.0.values_mut().for_each(|stamp| _ = stamp.take_if(|it| inodes.contains(&it.inode)));
    }

    /// So that what came from the other end is not sent back to it.
    pub(crate) fn learn(&mut self, tree: &Tree, received: &Received) -> io::Result<()> {
        for (path, time) in &received.placed {
            let stamp = tree.pin(path)?.and_then(|(_, found)| Stamp::of(&found));
            // A write since then has moved its time.
            let is_same = |stamp: &Stamp| time.is_none_or(|time| time == stamp.modified);
            self.0.insert(path.clone(), stamp.filter(is_same));
        }
        received.removed.iter().for_each(|path| _ = self.0.remove(path));
        Ok(())
    }

    /// Forgets `hidden` and all below it, so that it is never reported as removed.
    pub(crate) fn hide(&mut self, hidden: &Path) {
        self.0.retain(|path, _| !path.starts_with(hidden));
    }

    /// Sends what differs. Returns what had to be left out.
    ///
    /// A file that moves during one look can be missed at both its names. So removals are sent
    /// only once a further look has found no new name.
    pub fn send(&mut self, tree: &Tree, line: impl Read + Write) -> io::Result<Vec<String>> {
        let mut out = BufWriter::with_capacity(2 * CHUNK, line);
        let (mut theirs, mut fresh, mut notes) = (self.0.clone(), BTreeSet::new(), Vec::new());
        for pass in 0..MOST_PASSES {
            let mut pulse = || frame::send(&mut out, &Change::Pulse).and_then(|()| out.flush());
            let listing = tree.list(&mut pulse)?;
            let (mut has_changed, mut has_new_names) = (false, false);
            notes = listing.notes;
            for (path, listed) in &listing.stamps {
                if theirs.get(path) == Some(&Some(*listed)) {
                    continue;
                }
                (has_changed, has_new_names) = (true, has_new_names || !theirs.contains_key(path));
                let now = SystemTime::now();
                let Opened { change, stamp, data } = match open(tree, path) {
                    Ok(Some(opened)) => opened,
                    Ok(None) => {
                        has_new_names = true;
                        continue;
                    }
                    Err(cause) => {
                        notes.push(note(path, &cause));
                        continue;
                    }
                };
                if !matches!(change, Change::Folder { .. }) {
                    // It takes the place of any folder that was there.
                    doubt_below(&mut self.0, path);
                    doubt_below(&mut theirs, path);
                }
                self.0.insert(path.clone(), None);
                theirs.insert(path.clone(), Some(stamp));
                fresh.extend(stamp.is_fresh(now).then(|| path.clone()));
                frame::send(&mut out, &change)?;
                data.map_or(Ok(()), |(file, size)| send_data(&file, size, &mut out))?;
            }
            let gone = theirs.keys().filter(|path| !listing.stamps.contains_key(*path));
            let gone = Vec::from_iter(gone.cloned());
            if !notes.is_empty() || !has_changed && gone.is_empty() {
                break;
            }
            if pass > 0 && !has_new_names {
                for path in gone {
                    frame::send(&mut out, &Change::Remove { path: path.clone().into() })?;
                    theirs.remove(&path);
                    self.0.insert(path, None);
                }
                break;
            }
        }
        notes.truncate(MOST_NOTES);
        for change in notes.iter().cloned().map(Change::LeftOut).chain([Change::End]) {
            frame::send(&mut out, &change)?;
        }
        out.flush()?;
        let mut answer = [0];
        out.get_mut().read_exact(&mut answer)?;
        if answer == [1] {
            fresh.into_iter().for_each(|path| _ = theirs.entry(path).and_modify(|it| *it = None));
            self.0 = theirs;
        } else {
            notes.push("the other end had no room for all of it".into());
        }
        Ok(notes)
    }
}

fn doubt_below(stamps: &mut Stamps, folder: &Path) {
    let later = stamps.range_mut::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    later.take_while(|(path, _)| path.starts_with(folder)).for_each(|(_, stamp)| *stamp = None);
}

struct Opened {
    change: Change,
    stamp: Stamp,
    /// With its size.
    data: Option<(File, u64)>,
}

/// `None` if it has gone.
fn open(tree: &Tree, path: &Path) -> io::Result<Option<Opened>> {
    let Some((handle, found)) = tree.pin(path)? else { return Ok(None) };
    let Some(stamp) = Stamp::of(&found) else { return Ok(None) };
    let (path, mode, time) = (OsString::from(path), found.mode(), stamp.modified);
    let (change, data) = if found.is_dir() {
        (Change::Folder { path, mode }, None)
    } else if found.is_symlink() {
        let target = rustix::fs::readlinkat(&handle, "", Vec::new())?.into_bytes();
        (Change::Link { path, target: OsString::from_vec(target), time }, None)
    } else {
        (Change::File { path, mode, time }, Some((File::open(path_of(&handle))?, found.len())))
    };
    Ok(Some(Opened { change, stamp, data }))
}

/// No more than `size`, however fast it grows, and none of its holes.
fn send_data(file: &File, mut size: u64, out: &mut impl Write) -> io::Result<()> {
    let (mut offset, mut chunk) = (0, vec![0; 8 + size.min(CHUNK as u64 - 8) as usize]);
    while offset < size {
        offset = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            next => next.unwrap_or(offset),
        };
        let most = size.saturating_sub(offset).min(chunk.len() as u64 - 8) as usize;
        let count = file.read_at(&mut chunk[8..8 + most], offset)?;
        if count == 0 {
            break;
        }
        chunk[..8].copy_from_slice(&offset.to_le_bytes());
        Frame::new(DATA, 0, &chunk[..8 + count]).write(&mut *out)?;
        offset += count as u64;
    }
    size = size.min(file.metadata()?.len());
    frame::send(out, &Change::Close { size })
}
