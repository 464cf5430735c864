//! The broker's copy of the agent's clone. It trusts nothing that arrives.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use envc_monitor::transfer::{Known, Room, Tree};
use jiff::Timestamp;

use super::wire::Wire;
use crate::disk;
use crate::handoff::ignored::Ignored;
use crate::record::Outcome;

/// Well over what a hand-off takes, since files can be there as themselves and as git's objects.
const MOST_GROWTH: u64 = 4 << 30;
const BLOCK: u64 = 4 << 10;

pub(super) struct CloneCopy {
    work: PathBuf,
    largest: u64,
    /// A restarted relay sends everything, and cannot know what to remove.
    awaits_everything: bool,
    /// When the agent got the clone, or its last save began.
    saved: Option<Timestamp>,
    /// Why that save lacked something.
    notes: Vec<String>,
    ignored_folders: Vec<String>,
}

impl CloneCopy {
    pub(super) fn of(work: &Path) -> io::Result<Self> {
        Ok(Self {
            work: work.into(),
            // `git gc` writes the whole history again.
            largest: 2 * size_of(work)? + MOST_GROWTH,
            awaits_everything: false,
            saved: None,
            notes: Vec::new(),
            ignored_folders: Vec::new(),
        })
    }

    pub(super) fn has_been_given(&self) -> bool {
        self.saved.is_some()
    }

    pub(super) fn give(&mut self, wire: &mut Wire, is_restarted: bool) -> io::Result<()> {
        self.awaits_everything = is_restarted;
        if !is_restarted {
            Known::default().send(&Tree::at(&self.work)?, wire)?;
        }
        self.saved.get_or_insert_with(Timestamp::now);
        Ok(())
    }

    pub(super) fn save(&mut self, wire: &mut Wire, ignored_folders: Vec<String>) -> io::Result<()> {
        let (began, mut room) = (Timestamp::now(), Room::on(&self.work)?);
        room.bytes = room.bytes.min(self.largest.saturating_sub(size_of(&self.work)?));
        let received = wire.receive_files(&self.work, room)?;
        if self.awaits_everything && received.notes.is_empty() {
            self.keep_only(&BTreeSet::from_iter(received.placed.iter().map(|it| &*it.0)))?;
            self.awaits_everything = false;
        }
        (self.saved, self.notes) = (Some(began), received.notes);
        self.ignored_folders = ignored_folders;
        Ok(())
    }

    fn keep_only(&self, paths: &BTreeSet<&Path>) -> io::Result<()> {
        disk::walk(&self.work, |path, _| {
            let is_kept = path.strip_prefix(&self.work).is_ok_and(|it| paths.contains(it));
            if is_kept { Ok(true) } else { disk::remove(path).map(|()| false) }
        })
    }

    /// Adds what never came here. `cut` says why the last save did not, if it did not.
    pub(super) fn account_for_the_rest(self, cut: Option<String>, outcome: &mut Outcome) {
        outcome.ignored.extend(self.ignored_folders.into_iter().map(Ignored::absent));
        let since = self.saved.unwrap_or_default().strftime("%H:%M:%S UTC");
        let lost = cut.map(|why| format!("whatever the agent did after {since}, because {why}"));
        let unsaved = self.notes.iter().map(|note| format!("an unsaved file, {note}"));
        let stale = self.notes.first().map(|_| "each removal since a file went unsaved".into());
        outcome.left_behind.extend(lost.into_iter().chain(unsaved).chain(stale));
    }
}

fn size_of(folder: &Path) -> io::Result<u64> {
    let mut size = 0;
    disk::walk(folder, |_, found| {
        size += (found.blocks() * 512).max(BLOCK);
        Ok(true)
    })?;
    Ok(size)
}
