//! Which open files are envc's, and their findings.

use std::collections::BTreeSet;
use std::path::Path;

use envc_driver::check::without_drawn_on;
use envc_driver::is_kdl;
use envc_driver::load::{self, Options};
use envc_facts::{Checkout, is_policy};
use envc_lints::Finding;
use envc_schema::{Files, Repository, Sources, is_checked_when_named, is_definition};

use crate::Grammar;

/// Which of envc's own grammars a file with this text has, if any.
pub(crate) fn grammar(path: &Path, text: &str) -> Option<Grammar> {
    let is_ours =
        load::names_version(text) || is_definition(path) || path.ends_with(load::PROJECT_POLICY);
    let grammar = if is_policy(path) { Grammar::Policy } else { Grammar::Definition };
    (is_ours && is_kdl(path)).then_some(grammar)
}

/// The repository's definitions are checked too, since an open file may be judged in one of them.
pub(crate) fn check(
    files: &dyn Files,
    open: &[&Path],
    options: &Options,
) -> (Sources, Vec<Finding>) {
    let is_checked = |path: &&&Path| {
        let start = files.read(path, 64 << 10).unwrap_or_default();
        let is_kdl = grammar(path, &String::from_utf8_lossy(&start)).is_some();
        is_kdl || is_definition(path) || is_checked_when_named(path)
    };
    let mut paths =
        BTreeSet::from_iter(open.iter().filter(is_checked).map(|path| path.to_path_buf()));
    let folders = paths.iter().filter_map(|path| path.parent());
    let roots = BTreeSet::from_iter(folders.map(|folder| Repository::around(files, folder).root));
    // Without a repository, the search could cover a whole home.
    for root in roots.into_iter().filter(|root| files.kind(&root.join(".git")).is_some()) {
        paths.extend(Checkout::new(&Repository { files, root: root.clone() }).definitions(&root));
    }

    let (mut sources, mut all) = (load::sources(), Vec::new());
    for path in paths {
        let mut checked = load::check(files, &path, options, &mut sources);
        if !open.contains(&&*path) {
            checked
                .judgement
                .findings
                .retain(|finding| open.contains(&&*sources.get(finding.span.file).path));
        }
        all.push(checked);
    }
    let findings = without_drawn_on(all, &sources).findings;
    (sources, findings)
}
