//! A clone whose machine went down, which may have emptied the files that were written last.

use std::path::Path;

use super::capture;

/// Twice as long as Linux keeps written data in memory.
const UNSAFE_SECONDS: i64 = 60;
const MOST_NAMED: usize = 10;

/// Why the clone of `task` is kept.
pub(crate) fn doubts(task: &str, work: &Path) -> Vec<String> {
    let doubt = format!(
        "uncommitted files may be incomplete, as the machine went down; `envc diff --task {task}` shows them"
    );
    // If it cannot be read, the hand-off says so.
    let files = capture::list(work).unwrap_or_default();
    let last = files.values().map(|stamp| stamp.modified.0).max().unwrap_or_default();
    let emptied = files
        .iter()
        .filter(|(_, it)| it.size == 0 && it.modified.0 > last.saturating_sub(UNSAFE_SECONDS));
    let named = emptied.take(MOST_NAMED).map(|(path, _)| format!("`{}` is empty", path.display()));
    [doubt].into_iter().chain(named).collect()
}
