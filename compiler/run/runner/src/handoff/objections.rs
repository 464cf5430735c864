//! Checks commits against `only`, `hide` and `protect`.

use envc_error::Result;

use crate::git::{Change, Git};
use crate::workspace::Matcher;

const MOST_SHOWN: usize = 10;

pub(super) struct Objection {
    pub commit: String,
    /// What that commit does, as the rest of a sentence.
    pub what: String,
}

/// Each line of `commits` has a commit, and optionally another to compare it to in place of its
/// parents. A path that ends up as it is in `start` is not a change: amending `start` gives those.
pub(super) fn to_paths(
    git: &Git,
    commits: &str,
    (start, prefix): (&str, &str),
    matcher: &Matcher,
) -> Result<Vec<Objection>> {
    let (original, mut found) = (git.tree(start)?, Vec::new());
    for Change { commit, path, entry } in git.changes(&["--stdin", "-m", "--root"], commits)? {
        let result = (entry.mode != "000000").then_some(&entry);
        if result == original.get(&path) {
            continue;
        }
        let is_plain_file = result.is_none() || entry.mode.starts_with("100");
        let why = path.strip_prefix(prefix).map_or(Some("is outside the workspace"), |path| {
            matcher.objection(path, is_plain_file)
        });
        found.extend(why.map(|why| Objection {
            commit,
            what: format!("changes `{}`, which {why}", path.display()),
        }));
    }
    Ok(found)
}

/// A sentence for each of the first few, in which `name` says what a commit is called.
pub(super) fn describe(found: &[Objection], name: impl Fn(&str) -> String) -> Vec<String> {
    let shown = found.iter().take(MOST_SHOWN).map(|it| format!("{} {}", name(&it.commit), it.what));
    let rest = found.len().saturating_sub(MOST_SHOWN);
    shown.chain((rest > 0).then(|| format!("and {rest} more"))).collect()
}
