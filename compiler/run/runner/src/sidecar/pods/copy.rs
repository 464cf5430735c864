//! The broker's copy of the agent's clone. It trusts nothing that arrives.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_monitor::transfer::{Known, Received, Room, Tree};
use jiff::Timestamp;

use super::wire::Wire;
use crate::disk;
use crate::handoff::ignored::Ignored;
use crate::record::Outcome;

/// A hand-off takes 1 GiB. That can be here as files and as git's objects, and one save can bring
/// all of it again.
const MOST_GROWTH: u64 = 8 << 30;
const BLOCK: u64 = 4 << 10;

pub(super) struct CloneCopy {
    work: PathBuf,
    /// With the save that is arriving.
    largest: u64,
    /// What a restarted relay has not sent again. It cannot know what to remove.
    unconfirmed: BTreeSet<PathBuf>,
    /// When the agent started, or its last save began.
    saved: Option<Timestamp>,
    /// What that save lacked, and why.
    notes: Vec<String>,
    left_out: Vec<String>,
}

impl CloneCopy {
    pub(super) fn of(work: &Path) -> io::Result<Self> {
        Ok(Self {
            work: work.into(),
            // `git gc` writes the whole history again.
            largest: 4 * size_of(work)? + MOST_GROWTH,
            unconfirmed: BTreeSet::new(),
            saved: None,
            notes: Vec::new(),
            left_out: Vec::new(),
        })
    }

    pub(super) fn give(&self, wire: &mut Wire) -> io::Result<()> {
        Known::default().send(&Tree::at(&self.work)?, wire).map(drop)
    }

    pub(super) fn note_restart(&mut self) -> io::Result<()> {
        disk::walk(&self.work, |path, _| {
            self.unconfirmed.insert(path.into());
            Ok(true)
        })
    }

    pub(super) fn note_start(&mut self) {
        self.saved.get_or_insert_with(Timestamp::now);
    }

    pub(super) fn has_agent_started(&self) -> bool {
        self.saved.is_some()
    }

    pub(super) fn save(&mut self, wire: &mut Wire, left_out: Vec<String>) -> io::Result<()> {
        let (began, mut room) = (Timestamp::now(), Room::on(&self.work)?);
        room.bytes = room.bytes.min(self.largest.saturating_sub(size_of(&self.work)?));
        self.take(wire.receive_files(&self.work, room)?)?;
        (self.saved, self.left_out) = (Some(began), left_out);
        Ok(())
    }

    fn take(&mut self, Received { placed, notes, .. }: Received) -> io::Result<()> {
        placed.iter().for_each(|(path, _)| _ = self.unconfirmed.remove(&self.work.join(path)));
        self.notes = notes;
        if !self.notes.is_empty() || self.unconfirmed.is_empty() {
            return Ok(());
        }
        // By a walk, since a link may now stand where one of their folders was.
        let gone = std::mem::take(&mut self.unconfirmed);
        disk::walk(&self.work, |path, _| match gone.contains(path) {
            true => disk::remove(path).map(|()| false),
            false => Ok(true),
        })
    }

    /// A save that lacks a file removes none, so the copy is then in a state that the clone never had.
    pub(super) fn check_whole(&self) -> Result<()> {
        let error = Error::outside("not every file of the clone could be saved");
        if self.notes.is_empty() { Ok(()) } else { Err(error.details(self.notes.clone())) }
    }

    /// Adds what never came here. `cut` says why the last save did not, if it did not.
    pub(super) fn account_for_the_rest(self, cut: Option<String>, outcome: &mut Outcome) {
        outcome.ignored.extend(self.left_out.into_iter().map(Ignored::absent));
        let since = self.saved.unwrap_or_default().strftime("%H:%M:%S UTC");
        let lost = cut.map(|why| format!("whatever the agent did after {since}, because {why}"));
        outcome.left_behind.extend(lost);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_restart_the_first_whole_save_removes_only_what_no_save_has_brought() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let names = ["early", "late", "gone"];
        names.iter().for_each(|name| std::fs::write(path(name), "").unwrap());
        let mut copy = CloneCopy::of(folder.path()).unwrap();
        copy.note_restart().unwrap();
        let mut save = |name: &str, notes: Vec<String>| {
            let placed = vec![(name.into(), None)];
            copy.take(Received { placed, notes, ..Received::default() }).unwrap();
            (copy.check_whole().is_ok(), names.map(|name| path(name).exists()))
        };
        assert_eq!(save("early", vec!["late: unreadable".into()]), (false, [true; 3]));
        assert_eq!(save("late", Vec::new()), (true, [true, true, false]));
        assert_eq!(save("late", Vec::new()), (true, [true, true, false]));
    }
}
