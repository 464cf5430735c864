//! `mode=bind`: the host's own files, with `only`, `hide` and `protect` made of mounts.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_sandbox::{Mount, Mounted};

use super::{Matcher, Rules};

/// Patterns cover only what exists, and never a link; `check` reports where that falls short.
pub(crate) fn mounts(source: &Path, at: &Path, rules: &Rules) -> Result<Vec<Mount>> {
    find(source, at, rules, &rules.matcher()?).could_not(format_args!("read {}", source.display()))
}

fn find(source: &Path, at: &Path, rules: &Rules, matcher: &Matcher) -> io::Result<Vec<Mount>> {
    let is_whole = rules.only.is_empty();
    let mut mounts = vec![Mount {
        at: at.into(),
        what: if is_whole { Mounted::Host(source.into()) } else { Mounted::Nothing },
        writable: true,
    }];
    if !matcher.leaves_out_files() && rules.protect.is_empty() {
        return Ok(mounts);
    }

    let mut pinned = BTreeSet::new();
    // Each folder, whether a bind has it, and whether that is read-only.
    let mut pending = vec![(PathBuf::new(), is_whole, false)];
    while let Some((folder, is_bound, is_read_only)) = pending.pop() {
        for entry in fs::read_dir(source.join(&folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            let is_hidden = matcher.is_hidden(&path, kind.is_dir());
            let is_protected = matcher.is_protected(&path, kind.is_dir());
            let is_selected = is_bound || matcher.is_selected(&path, kind.is_dir());
            let what = match (is_bound, is_hidden) {
                _ if kind.is_symlink() => continue,
                (false, true) => continue,
                (true, true) => Some(Mounted::Nothing),
                (false, false) => is_selected.then(|| Mounted::Host(source.join(&path))),
                (true, false) => (is_protected && !is_read_only).then_some(Mounted::Itself),
            };
            if let Some(what) = what {
                // Renaming a folder above it would put a new file in its place.
                let above: Vec<_> = folder
                    .ancestors()
                    .filter(|each| is_bound && !is_read_only && each.parent().is_some())
                    .collect();
                for each in above.into_iter().rev().filter(|each| pinned.insert(each.to_path_buf()))
                {
                    mounts.push(Mount { at: at.join(each), what: Mounted::Itself, writable: true });
                }
                let writable = !is_hidden && !is_protected;
                mounts.push(Mount { at: at.join(&path), what, writable });
            }
            if kind.is_dir() && !is_hidden {
                pending.push((path, is_selected, is_protected));
            }
        }
    }
    Ok(mounts)
}
