//! What a check read and what it passed over, so that a clean result is not taken to cover more.

use std::collections::BTreeMap;
use std::path::PathBuf;

use envc_schema::Sources;

use crate::safe;

const MAX_NAMED_READ: usize = 6;
const MAX_NAMED_PASSED: usize = 3;

/// The files that a search found and did not judge. Each list has the most telling first.
pub type PassedOver = BTreeMap<Reason, Vec<PathBuf>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Unreadable,
    Linked,
    OverLimit,
    Excluded,
    NoAgent,
    LeftOut,
}

impl Reason {
    fn describe(self) -> &'static str {
        match self {
            Self::Unreadable => "not understood",
            Self::Linked => "behind a link",
            Self::OverLimit => "past the search's limit",
            Self::Excluded => "excluded by policy",
            Self::NoAgent => "no agent found",
            Self::LeftOut => "test data or vendored",
        }
    }
}

/// A sentence that names the files, unless the summary's start does.
pub(crate) fn read(files: &[PathBuf], sources: &Sources) -> Option<String> {
    (files.len() > 1).then(|| format!("Read {}.", names(files, MAX_NAMED_READ, sources)))
}

/// A sentence that says what was passed over and why, if anything was.
pub fn passed_over(passed: &PassedOver, sources: &Sources) -> Option<String> {
    let groups = Vec::from_iter(passed.iter().map(|(reason, files)| {
        format!("{} ({})", names(files, MAX_NAMED_PASSED, sources), reason.describe())
    }));
    (!groups.is_empty()).then(|| format!("Passed over {}.", groups.join("; ")))
}

fn names(files: &[PathBuf], most: usize, sources: &Sources) -> String {
    let named = files.iter().take(most).map(|file| safe::text(&sources.name(file)));
    let named = Vec::from_iter(named).join(", ");
    match files.len().saturating_sub(most) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
