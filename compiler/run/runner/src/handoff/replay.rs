//! Moves commits from the synthetic first commit onto the real history, and puts Git LFS pointers
//! in place of content.

use std::collections::HashMap;
use std::path::Path;

use envc_error::Result;

use super::large_files::Content;
use super::sync::Given;
use crate::workspace::PrivateClone;

/// `commits` has parents first. Each keeps its author, date and message. Returns the new `tip`.
pub(super) fn onto_base(
    clone: &PrivateClone,
    given: &[Given],
    commits: &[&str],
    tip: &str,
    content: &Content,
) -> Result<String> {
    let git = clone.git().with("GIT_INDEX_FILE", clone.directory.join("replay-index"));
    // In the real history, the first commit serves for all, since nothing is left out of it.
    let given = if clone.has_history() { &given[..1] } else { given };
    let mut moved: HashMap<&str, String> =
        given.iter().map(|it| (it.shown.as_str(), it.real.clone())).collect();
    // For each commit, the newest of `given` below it, from which it gets the files that it lacks.
    let mut newest: HashMap<&str, usize> =
        given.iter().enumerate().map(|(at, it)| (it.shown.as_str(), at)).collect();
    for commit in commits {
        let text = git.feed(&["cat-file", "commit", commit], b"")?;
        let (headers, message) =
            text.split_at(text.windows(2).position(|pair| pair == b"\n\n").unwrap_or(text.len()));
        let headers = || headers.split(|byte| *byte == b'\n');
        let old_parents: Vec<&str> = headers()
            .filter_map(|line| str::from_utf8(line.strip_prefix(b"parent ")?).ok())
            .collect();
        // In the real history, a parent that has not moved is still there.
        let parents = old_parents.iter().filter_map(|&old| {
            moved.get(old).map(String::as_str).or(clone.has_history().then_some(old))
        });
        let mut parents: Vec<&str> = parents.collect();
        parents.extend((parents.is_empty() && !clone.has_history()).then_some(clone.base.as_str()));

        let at = old_parents.iter().filter_map(|old| newest.get(*old).copied()).max().unwrap_or(0);
        newest.insert(commit, at);
        let Given { real, shown } = &given[at];
        let (changes, prefix) = (git.changes(&[shown, commit], "")?, &clone.origin.prefix);
        let keeps_files = || changes.iter().all(|it| content.replacement(it).is_none());
        if clone.has_history() && parents == old_parents && keeps_files() {
            continue;
        }
        let lines = changes.iter().flat_map(|it| {
            let entry = content.replacement(it).unwrap_or_else(|| it.entry.clone());
            entry.line(&Path::new(prefix).join(&it.path))
        });
        git.line(&["read-tree", real])?;
        git.feed(&["update-index", "-z", "--index-info"], &Vec::from_iter(lines))?;
        // A partial clone lacks the files that are not checked out.
        let tree = git.line(&["write-tree", "--missing-ok"])?;
        let mut new = format!("tree {tree}").into_bytes();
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
    let unmoved = if clone.has_history() { tip } else { clone.base.as_str() };
    Ok(moved.remove(tip).unwrap_or_else(|| unmoved.into()))
}
