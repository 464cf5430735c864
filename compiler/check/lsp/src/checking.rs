//! Which open files are envc's, and their findings.

use std::collections::BTreeSet;
use std::path::Path;

use envc_driver::check::without_drawn_on;
use envc_driver::is_kdl;
use envc_driver::load::{self, Options};
use envc_facts::Checkout;
use envc_lints::Finding;
use envc_schema::{Files, Repository, Sources, is_checked_when_named, is_definition};

/// Whether a file with this text has one of envc's own grammars.
pub(crate) fn is_our_kdl(path: &Path, text: &str) -> bool {
    is_kdl(path)
        && (load::names_version(text)
            || is_definition(path)
            || path.ends_with(load::PROJECT_POLICY))
}

/// The repository's definitions are checked too, since an open file may be judged in one of them.
pub(crate) fn check(
    files: &dyn Files,
    open: &[&Path],
    options: &Options,
) -> (Sources, Vec<Finding>) {
    let is_checked = |path: &&&Path| {
        let start = files.read(path, 64 << 10).unwrap_or_default();
        let is_kdl = is_our_kdl(path, &String::from_utf8_lossy(&start));
        is_kdl
            || is_definition(path)
            || is_checked_when_named(path)
            || load::launches_agent(files, path)
    };
    let mut paths =
        BTreeSet::from_iter(open.iter().filter(is_checked).map(|path| path.to_path_buf()));
    let folders = paths.iter().filter_map(|path| path.parent());
    let roots = BTreeSet::from_iter(folders.map(|folder| Repository::around(files, folder).root));
    // Without a repository, the search could cover a whole home.
    for root in roots.into_iter().filter(|root| files.kind(&root.join(".git")).is_some()) {
        let found = Checkout::new(&Repository { files, root: root.clone() }).definitions(&root);
        paths.extend(found.into_iter().filter(|path| load::is_for_environments(path)));
    }

    let (mut sources, mut all) = (load::sources(), Vec::new());
    for path in paths {
        let mut checked = load::check(files, &path, options, &mut sources);
        if !open.contains(&&*path) {
            let is_open = |finding: &Finding| open.contains(&&*sources.get(finding.span.file).path);
            checked.judgement.findings.retain(is_open);
        }
        all.push(checked);
    }
    let findings = without_drawn_on(all, &sources).findings;
    (sources, findings)
}
