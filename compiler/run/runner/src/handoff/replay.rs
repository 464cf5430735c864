//! Moves commits from the synthetic first commit onto the real history.

use std::collections::HashMap;
use std::path::Path;

use envc_error::Result;

use crate::workspace::PrivateClone;

/// `commits` has parents first. Each keeps its author, date and message. Returns the new `tip`.
pub(super) fn onto_base(clone: &PrivateClone, commits: &[&str], tip: &str) -> Result<String> {
    let git = clone.git().with("GIT_INDEX_FILE", clone.directory.join("replay-index"));
    let mut moved = HashMap::from([(clone.start.as_str(), clone.base.clone())]);
    for commit in commits {
        let (changes, prefix) = (git.changes(&[&clone.start, commit], "")?, &clone.origin.prefix);
        let lines = changes.iter().flat_map(|it| it.entry.line(&Path::new(prefix).join(&it.path)));
        let updates = Vec::from_iter(lines);
        git.line(&["read-tree", &clone.base])?;
        git.feed(&["update-index", "-z", "--index-info"], &updates)?;

        let text = git.feed(&["cat-file", "commit", commit], b"")?;
        let (headers, message) =
            text.split_at(text.windows(2).position(|pair| pair == b"\n\n").unwrap_or(text.len()));
        let headers = || headers.split(|byte| *byte == b'\n');
        let parents = headers()
            .filter_map(|line| moved.get(str::from_utf8(line.strip_prefix(b"parent ")?).ok()?));
        let mut parents: Vec<_> = parents.collect();
        parents.extend(parents.is_empty().then_some(&clone.base));
        let mut new = format!("tree {}", git.line(&["write-tree"])?).into_bytes();
        new.extend(parents.iter().flat_map(|parent| format!("\nparent {parent}").into_bytes()));
        // A signature would no longer fit.
        for line in headers().filter(|line| {
            [&b"author "[..], b"committer ", b"encoding "].iter().any(|key| line.starts_with(key))
        }) {
            new.extend([b"\n", line].concat());
        }
        new.extend(message);
        let id = git.line_from(&["hash-object", "-w", "-t", "commit", "--stdin"], &new)?;
        moved.insert(commit, id);
    }
    Ok(moved.remove(tip).unwrap_or_else(|| clone.base.clone()))
}
