//! The `.gitignore` files that a clone leaves out still say what is a build product. Their rules
//! go into the guest's `info/exclude`, so that its git and the hand-off agree. Likewise,
//! the `.gitattributes` files that it leaves out still say what Git LFS keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use envc_error::Result;
use serde::{Deserialize, Serialize};

use super::{Matcher, PrivateClone};
use crate::disk;
use crate::git::{Entry, listed};

pub(crate) const EXCLUDE: &str = ".git/info/exclude";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct LeftOut {
    pub ignored: String,
    /// Of the attributes, only those that choose a filter.
    pub attributes: String,
}

/// Those above the workspace, and those outside `only`. One that is hidden stays unread.
pub(super) fn left_out(
    clone: &PrivateClone,
    shown: &BTreeMap<PathBuf, Entry>,
    matcher: &Matcher,
    within: &Path,
) -> Result<LeftOut> {
    let (git, prefix) = (clone.git(), Path::new(&clone.origin.prefix));
    let listing = git.feed(&["ls-tree", "-r", "-z", "--full-tree", &clone.base], b"")?;
    let is_rules = |(words, path): &(Vec<&str>, &Path)| {
        words[0].starts_with("100")
            && (path.ends_with(".gitignore") || path.ends_with(".gitattributes"))
    };
    let mut files: Vec<_> = listed(&listing).filter(is_rules).collect();
    files.sort_by_key(|(_, path)| path.components().count());
    let shown: BTreeSet<_> = shown.keys().flat_map(|path| path.ancestors()).collect();

    let mut rules = LeftOut::default();
    for (words, path) in files {
        let folder = path.parent().unwrap_or(path);
        let (above, below) = (prefix.strip_prefix(folder).ok(), folder.strip_prefix(prefix).ok());
        let applies = match path.strip_prefix(prefix) {
            Ok(file) => {
                below.is_some_and(|folder| shown.contains(folder))
                    && !shown.contains(file)
                    && !matcher.is_hidden(&within.join(file), false)
            }
            Err(_) => above.is_some(),
        };
        if !applies {
            continue;
        }
        let moved = |pattern: &str| match below {
            Some(folder) => vec![from_above(pattern, folder)],
            None => from_below(pattern, above.unwrap_or(prefix)),
        };
        let text = match git.line(&["cat-file", "blob", words[2]]) {
            // The user's own git goes without a file that it has not fetched.
            Err(_) if clone.origin.is_partial()? => continue,
            text => text?,
        };
        let lines = text.trim_start_matches('\u{feff}').lines();
        for line in lines.filter(|line| !line.starts_with('#')) {
            if path.ends_with(".gitignore") {
                let (sign, pattern) = line.strip_prefix('!').map_or(("", line), |rest| ("!", rest));
                if !pattern.trim_end().is_empty() {
                    rules.ignored.extend(moved(pattern).iter().map(|it| format!("{sign}{it}\n")));
                }
            } else if let Some((pattern, filter)) = filter_of(line) {
                // A space would end the pattern, even after a backslash.
                let rule = |it: &String| format!("{} {filter}\n", it.replace("\\ ", "[[:space:]]"));
                rules.attributes.extend(moved(pattern).iter().map(rule));
            }
        }
    }
    Ok(rules)
}

/// The pattern of a line of attributes, and the word that sets or unsets its filter.
fn filter_of(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split_whitespace();
    let pattern = words.next().filter(|it| !it.starts_with('"') && !it.starts_with("[attr]"))?;
    let filter = words.rfind(|it| it.starts_with("filter=") || ["-filter", "!filter"].contains(it));
    Some((pattern, filter?))
}

/// Adds rules to a clone that no guest is using.
pub(crate) fn add(work: &Path, rules: &str) -> io::Result<()> {
    let Some((git, _)) = disk::unlinked(work, ".git").filter(|(_, found)| found.is_dir()) else {
        return Ok(());
    };
    let old = disk::text(work, EXCLUDE)?;
    if rules.lines().all(|rule| old.lines().any(|line| line == rule)) {
        return Ok(());
    }
    if !disk::unlinked(&git, "info").is_some_and(|(_, found)| found.is_dir()) {
        disk::remove(&git.join("info")).and_then(|()| fs::create_dir(git.join("info")))?;
    }
    disk::remove(&work.join(EXCLUDE))?;
    write!(fs::File::create_new(work.join(EXCLUDE))?, "{old}\n{rules}")
}

/// The rule that matches `path` alone.
pub(crate) fn literal(path: &Path) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' => "?".into(),
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{c}"),
        _ => c.to_string(),
    };
    format!("/{}", String::from_iter(path.to_string_lossy().chars().map(escape)))
}

fn is_anchored(pattern: &str) -> bool {
    pattern.trim_end().trim_end_matches('/').contains('/')
}

/// A pattern of `folder`, as the root would write it.
fn from_above(pattern: &str, folder: &Path) -> String {
    match (folder.as_os_str().is_empty(), is_anchored(pattern)) {
        (true, _) => pattern.into(),
        (_, true) => format!("{}/{}", literal(folder), pattern.trim_start_matches('/')),
        (_, false) => format!("{}/**/{pattern}", literal(folder)),
    }
}

/// A pattern of the root, as `folder` would write it.
fn from_below(pattern: &str, folder: &Path) -> Vec<String> {
    if !is_anchored(pattern) {
        return vec![pattern.into()];
    }
    let mut rests = BTreeSet::from([pattern.trim_start_matches('/')]);
    for name in folder {
        rests = rests.into_iter().flat_map(|rest| after(rest, name.as_ref())).collect();
    }
    rests.into_iter().filter(|rest| !rest.trim().is_empty()).map(|it| format!("/{it}")).collect()
}

/// What can be left of `pattern` once it has matched the folder `name`.
fn after<'a>(pattern: &'a str, name: &Path) -> Vec<&'a str> {
    match pattern.split_once('/').unwrap_or((pattern, "")) {
        ("**", rest) => [vec![pattern], after(rest, name)].concat(),
        // For git too, a pattern that is not valid matches nothing.
        (first, rest) => Vec::from_iter(
            globset::Glob::new(first)
                .is_ok_and(|glob| glob.compile_matcher().is_match(name))
                .then_some(rest),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_means_the_same_from_another_folder() {
        for (pattern, expected) in [
            ("*.log", &["*.log"][..]),
            ("target/", &["target/"]),
            ("/build", &[]),
            ("/apps/web", &[]),
            ("apps/web/", &[]),
            ("apps/api/dist", &[]),
            ("apps/*/dist/", &["/dist/"]),
            ("**/web/out", &["/**/web/out", "/out"]),
            ("apps/**", &["/**"]),
        ] {
            assert_eq!(from_below(pattern, "apps/web".as_ref()), expected, "{pattern}");
        }
        for (pattern, expected) in [("*.o", r"/a\ b/**/*.o"), ("/out/", r"/a\ b/out/")] {
            assert_eq!(from_above(pattern, "a b".as_ref()), expected);
        }
    }
}
