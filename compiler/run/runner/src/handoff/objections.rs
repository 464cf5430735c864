//! Checks commits against `only`, `hide` and `protect`.

use std::collections::BTreeSet;
use std::path::Path;

use envc_error::Result;

use super::sync::Given;
use crate::git::{ABSENT, Change, Git};
use crate::workspace::{Matcher, PrivateClone};

const MOST_SHOWN: usize = 10;

pub(super) struct Objection {
    pub commit: String,
    /// What that commit does, as the rest of a sentence.
    pub what: String,
}

/// Each line of `commits` has a commit, and optionally another to compare it to in place of its
/// parents. A path that ends up as it is in one of `sources` is not a change: amending or merging
/// one gives those.
pub(super) fn to_paths(
    git: &Git,
    commits: &str,
    (sources, prefix): (&[&str], &str),
    matcher: &Matcher,
) -> Result<Vec<Objection>> {
    let mut suspects = Vec::new();
    for change in git.changes(&["--stdin", "-m", "--root"], commits)? {
        let is_plain_file = change.entry.mode == ABSENT || change.entry.mode.starts_with("100");
        let inside = change.path.strip_prefix(prefix);
        let why = inside.map_or(Some("is outside the workspace"), |path| {
            matcher.objection(path, is_plain_file)
        });
        suspects.extend(why.map(|why| (change, why)));
    }
    for source in sources {
        if suspects.is_empty() {
            break;
        }
        let original = git.tree(source)?;
        suspects.retain(|(Change { path, entry, .. }, _)| {
            (entry.mode != ABSENT).then_some(entry) != original.get(path)
        });
    }
    Ok(suspects.into_iter().map(|(change, why)| objection(change, why)).collect())
}

/// A new file must not take the place of one that a sparse checkout kept from the guest. `tip` is
/// `guest_tip` on the real history.
pub(super) fn to_unseen(
    clone: &PrivateClone,
    Given { real, shown }: &Given,
    guest_tip: &str,
    tip: &str,
) -> Result<Vec<Objection>> {
    let (git, prefix) = (clone.git(), Path::new(&clone.origin.prefix));
    let replaced = |from: &str, to: &str| {
        let all = git.changes(&[from, to], "");
        all.map(|all| all.into_iter().filter(|change| change.old_mode != ABSENT))
    };
    let seen = replaced(shown, guest_tip)?.map(|change| prefix.join(change.path));
    let seen = BTreeSet::from_iter(seen);
    let unseen = replaced(real, tip)?.filter(|change| !seen.contains(&change.path));
    Ok(unseen.map(|change| objection(change, "is outside your sparse checkout")).collect())
}

fn objection(Change { commit, path, .. }: Change, why: &str) -> Objection {
    Objection { commit, what: format!("changes `{}`, which {why}", path.display()) }
}

/// A sentence for each of the first few, in which `name` says what a commit is called.
pub(super) fn describe(found: &[Objection], name: impl Fn(&str) -> String) -> Vec<String> {
    let shown = found.iter().take(MOST_SHOWN).map(|it| format!("{} {}", name(&it.commit), it.what));
    let rest = found.len().saturating_sub(MOST_SHOWN);
    shown.chain((rest > 0).then(|| format!("and {rest} more"))).collect()
}
