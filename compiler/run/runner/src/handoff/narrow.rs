//! With the guest's changes known, the hand-off looks only at the paths that can differ. Any other
//! path is the same in the first commit, in HEAD, in the guest's index and on the disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use envc_error::{Context, Result};

use super::capture::{Capture, Files};
use super::setup::Stamp;
use crate::git::Git;
use crate::workspace::INDEX;

/// The paths whose files may differ from `head`, if the changes are known. `files` has only what
/// the guest made, and gets each untouched file that a commit or the index has moved away from.
pub(super) fn suspects<'a>(
    capture: &Capture,
    git: &Git,
    head: &str,
    staged: impl Iterator<Item = &'a PathBuf>,
    files: &mut Files,
) -> Result<Option<BTreeSet<PathBuf>>> {
    let (Some(changes), clone) = (capture.changes, capture.clone) else { return Ok(None) };
    let mut suspects = BTreeSet::new();
    if head != clone.start {
        suspects.extend(git.changes(&[&clone.start, head], "")?.into_iter().map(|it| it.path));
    }
    let mut untouched = Vec::from_iter(suspects.iter().cloned().chain(staged.cloned()));
    untouched.retain(|path| !changes.lost.contains(&capture.within.join(path)));
    if !untouched.is_empty() {
        let first = clone.index(INDEX)?;
        for path in untouched.into_iter().filter(|path| first.has_file(path)) {
            let found = fs::symlink_metadata(clone.work.join(&path)).could_not("read the clone")?;
            files.insert(path, Stamp::of(&found));
        }
    }
    let lost = changes.lost.iter().filter_map(|path| path.strip_prefix(capture.within).ok());
    suspects.extend(lost.map(PathBuf::from));
    Ok(Some(suspects))
}
