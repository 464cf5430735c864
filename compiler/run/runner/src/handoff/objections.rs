//! Holds commits against `only`, `hide` and `protect`.

use envc_error::Result;

use crate::git::{Git, as_path, items};
use crate::workspace::Matcher;

const MOST_TOLD: usize = 10;

pub(super) struct Objection {
    pub commit: String,
    /// What that commit does, as the rest of a sentence.
    pub deed: String,
}

/// `commits` has a line for each: alone for its own changes, or followed by what to compare it to.
/// Making a path what it is at `start` changes nothing, and an amended commit does just that.
pub(super) fn to_paths(
    git: &Git,
    commits: &str,
    (start, prefix): (&str, &str),
    matcher: &Matcher,
) -> Result<Vec<Objection>> {
    let ask = "diff-tree --stdin -r -m --root --raw -z --no-renames --ignore-submodules=none";
    let output = git.feed(&Vec::from_iter(ask.split(' ')), commits.as_bytes())?;
    let original = git.tree(start)?;
    let (mut items, mut commit, mut found) = (items(&output), String::new(), Vec::new());
    while let Some(item) = items.next() {
        let line = String::from_utf8_lossy(item);
        // Each change is `:MODE MODE ID ID STATUS` and a path, and mode 0 removes a file.
        let [_, mode, _, id, _] = line.split(' ').collect::<Vec<_>>()[..] else {
            commit = line.into();
            continue;
        };
        let path = as_path(items.next().unwrap_or_default());
        let result = (mode != "000000").then_some((mode, id));
        if result == original.get(path).map(|entry| (&*entry.mode, &*entry.id)) {
            continue;
        }
        let is_plain_file = result.is_none() || mode.starts_with("100");
        let why = path.strip_prefix(prefix).map_or(Some("is outside the workspace"), |path| {
            matcher.objection(path, is_plain_file)
        });
        found.extend(why.map(|why| Objection {
            commit: commit.clone(),
            deed: format!("changes `{}`, which {why}", path.display()),
        }));
    }
    Ok(found)
}

/// A sentence for each of the first few, in which `name` says what a commit is called.
pub(super) fn told(found: &[Objection], name: impl Fn(&str) -> String) -> Vec<String> {
    let told = found.iter().take(MOST_TOLD).map(|it| format!("{} {}", name(&it.commit), it.deed));
    let rest = found.len().saturating_sub(MOST_TOLD);
    told.chain((rest > 0).then(|| format!("and {rest} more"))).collect()
}
