//! Tells what `setup` made from what the agent did.
//!
//! envc leaves a request in the clone's `.git`. The guest's first process takes it before `setup`,
//! and afterwards lists every file. A guest that forges the list can only keep its own work off
//! the branch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::capture;
use super::earlier_work::{self, COPIES};
use crate::disk;
use crate::git::{as_path, items, joined};
use crate::workspace::PrivateClone;

pub(super) const REQUEST: &str = ".git/envc-setup-request";
const LISTING: &str = ".git/envc-setup";
/// In envc's git directory: the paths that held the agent's work before `setup` last ran.
const EARLIER_WORK: &str = "earlier-work";

/// Shell lines for the workspace's root, which define `after_setup`. A container that is started
/// again finds no request, so it cannot list the agent's work as that of `setup`.
pub(crate) fn shell_function() -> String {
    format!(
        "if rm {REQUEST} 2>/dev/null; then after_setup() {{\n\
         [ ! -d {COPIES} ] || {{ cp -Rf {COPIES}/. . && rm -r {COPIES}; }}\n\
         sleep 0.02\n\
         TZ=UTC0 find . -path './.git/*' ! -path './.git/hooks*' -prune -o ! -type d \\\n\
         -exec stat -c '%s %f %y %n' {{}} + >{LISTING}.new &&\n\
         mv {LISTING}.new {LISTING}\n\
         }} 2>/dev/null; else after_setup() {{ :; }}; fi\n"
    )
}

/// Changes when a file is edited, but not when its owner changes.
#[derive(PartialEq)]
pub(super) struct Stamp {
    pub size: u64,
    mode: u32,
    pub modified: (i64, i64),
}

impl Stamp {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { size: file.len(), mode: file.mode(), modified: (file.mtime(), file.mtime_nsec()) }
    }

    /// From a line of the listing.
    fn parse(line: &[u8]) -> Option<(PathBuf, Self)> {
        let mut words = line.splitn(6, |byte| *byte == b' ');
        let mut word = || str::from_utf8(words.next()?).ok();
        let (size, mode) = (word()?.parse().ok()?, u32::from_str_radix(word()?, 16).ok()?);
        let time: Timestamp = format!("{}T{}{}", word()?, word()?, word()?).parse().ok()?;
        let modified = (time.as_second(), time.subsec_nanosecond().into());
        Some((as_path(words.next()?.strip_prefix(b"./")?).into(), Self { size, mode, modified }))
    }
}

#[derive(Default)]
pub(super) struct SetupProducts {
    /// When the files were listed, if they were.
    listed_at: Option<(i64, i64)>,
    files: BTreeMap<PathBuf, Stamp>,
    earlier_work: BTreeSet<PathBuf>,
}

impl SetupProducts {
    pub(super) fn read(clone: &PrivateClone) -> io::Result<Self> {
        let earlier = disk::present(fs::read(clone.directory.join(EARLIER_WORK)))?;
        let earlier_work =
            items(&earlier.unwrap_or_default()).map(|it| as_path(it).into()).collect();
        let Some(listing) = disk::read(&clone.work, LISTING)? else {
            return Ok(Self { earlier_work, ..Self::default() });
        };
        let listed_at = Some(Stamp::of(&fs::metadata(clone.work.join(LISTING))?).modified);
        let files = listing.split(|byte| *byte == b'\n').filter_map(Stamp::parse).collect();
        Ok(Self { listed_at, files, earlier_work })
    }

    pub(super) fn has_run(&self) -> bool {
        self.listed_at.is_some()
    }

    /// Whether `path` is as `setup` left it. `now` is `None` for a file that is not there.
    pub(super) fn is_untouched(&self, path: &Path, now: Option<&Stamp>) -> bool {
        let Some(listed_at) = self.listed_at else { return false };
        // A file as new as the listing could change again within the same tick of the clock, and
        // the listing cannot spell a name with a line end.
        now.is_none_or(|stamp| stamp.modified < listed_at)
            && !path.as_os_str().as_encoded_bytes().contains(&b'\n')
            && self.files.get(path) == now
            && !self.earlier_work.contains(path)
    }
}

/// The agent's earlier work that a clone holds when a guest starts.
pub(crate) enum Earlier {
    Nothing,
    /// It was made from the task's branch, and got these ignored files back.
    Resumed(Vec<PathBuf>),
    Kept,
}

pub(crate) fn request_listing(clone: &PrivateClone, earlier: Earlier) -> io::Result<()> {
    let (work, to_put_back) = match earlier {
        Earlier::Nothing => Default::default(),
        Earlier::Resumed(restored) => {
            let committed = earlier_work::on_branch(clone).map_err(io::Error::other)?;
            (BTreeSet::from_iter(restored.clone()), [restored, committed].concat())
        }
        Earlier::Kept => {
            let (before, files) = (SetupProducts::read(clone)?, capture::list(&clone.work)?);
            let tracked = clone.git().tree(&clone.start).map_err(io::Error::other)?;
            let paths = files.keys().chain(before.files.keys()).chain(tracked.keys());
            let touched = paths.filter(|path| !before.is_untouched(path, files.get(*path)));
            let work = touched.chain(&before.earlier_work).cloned().collect();
            let changed = earlier_work::in_kept(clone, &work).map_err(io::Error::other)?;
            (work, changed)
        }
    };
    envc_store::replace(&clone.directory.join(EARLIER_WORK), &joined(work))?;
    if disk::unlinked(&clone.work, ".git").is_some_and(|(_, found)| found.is_dir()) {
        if disk::unlinked(&clone.work, REQUEST).is_some() {
            // No guest has run since these were made.
            disk::remove(&clone.work.join(COPIES))?;
        }
        disk::remove(&clone.work.join(REQUEST))?;
        fs::File::create_new(clone.work.join(REQUEST))?;
        earlier_work::copy(&clone.work, to_put_back)?;
    }
    Ok(())
}
