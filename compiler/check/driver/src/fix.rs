//! `envc check --fix`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use envc_lints::Finding;
use envc_reporter::Reporter;
use envc_schema::{FileId, Fix, Problem, Source, Sources};

use crate::check::{Checked, check};
use crate::load::{self, Options};
use crate::rewrite::{self, Scope};

/// A check shows 100 mistakes of a file at a time, and one fix can uncover another.
const MAX_ROUNDS: usize = 100;

/// Checks, and applies the fixes that are certain, until none is left. `on_fixed` hears of each
/// file that is written. Gives what remains, and whether every write succeeded.
pub fn fix(
    paths: &[PathBuf],
    all: bool,
    options: &Options,
    reporter: &dyn Reporter,
    on_fixed: &dyn Fn(&[&Finding], &Sources),
) -> (Checked, bool) {
    let (scope, given_up) = (Scope::new(paths), BTreeSet::new());
    let mut fixer =
        Fixer { scope, options, reporter, on_fixed, rounds: 0, given_up, has_failed: false };
    loop {
        let checked = check(paths, all, options);
        if !fixer.apply(&checked.findings, &checked.sources) {
            return (checked, !fixer.has_failed);
        }
    }
}

struct Fixer<'a> {
    scope: Scope,
    options: &'a Options,
    reporter: &'a dyn Reporter,
    on_fixed: &'a dyn Fn(&[&Finding], &Sources),
    rounds: usize,
    /// The files that could not be changed, so that this is said once.
    given_up: BTreeSet<PathBuf>,
    has_failed: bool,
}

impl Fixer<'_> {
    /// Applies one round of fixes. If any file changed, the check must be run again.
    fn apply(&mut self, findings: &[Finding], sources: &Sources) -> bool {
        let mut by_file = BTreeMap::<FileId, Vec<_>>::new();
        for finding in findings.iter().flat_map(Finding::with_related) {
            if let Some(fix) = finding.fix.as_deref() {
                by_file.entry(fix.span.file).or_default().push((fix, finding));
            }
        }
        by_file.retain(|file, _| !self.given_up.contains(&sources.get(*file).path));
        self.rounds += 1;
        if self.rounds > MAX_ROUNDS && !by_file.is_empty() {
            let problem = Problem::new(format!("fixes remain after {MAX_ROUNDS} rounds"));
            self.reporter.warning(&problem.help("run `envc check --fix` again"), sources);
            return false;
        }

        let mut written = BTreeSet::new();
        for (file, fixes) in by_file {
            let source = sources.get(file);
            // Through a link, one file can be read under two names.
            let real = load::real_path(&source.path);
            if written.contains(&real) {
                continue;
            }
            let (fixes, fixed): (Vec<_>, Vec<_>) = apart(fixes).into_iter().unzip();
            let is_syntax = fixed.iter().any(|finding| finding.is_invalid_input());
            match self.write(source, &fixes, is_syntax) {
                Ok(()) => {
                    (self.on_fixed)(&fixed, sources);
                    written.insert(real);
                }
                Err(problem) => {
                    let message = format!("did not fix {}: {}", source.name, problem.message);
                    self.reporter.warning(&Problem { message, ..problem }, sources);
                    self.given_up.insert(source.path.clone());
                }
            }
        }
        !written.is_empty()
    }

    fn write(&mut self, source: &Source, fixes: &[&Fix], is_syntax: bool) -> Result<(), Problem> {
        let machine_policy = self.options.machine_policy.as_deref().map(load::real_path);
        if machine_policy == Some(load::real_path(&source.path)) {
            return Err(Problem::new("it is the machine's policy").help("ask its owner to fix it"));
        }
        // Any file that is named is read as KDL if it is nothing else, and "fixing" would ruin it.
        if is_syntax && !rewrite::is_kdl(&source.path) {
            let problem = Problem::new("only files whose names end in .kdl are fixed");
            return Err(problem.help("rename it, or make the changes yourself"));
        }
        let target = self.scope.target(&source.path)?;
        let edits: Vec<_> = fixes.iter().map(|fix| (fix.span.range(), &*fix.replacement)).collect();
        rewrite::apply(&target, source, &edits).inspect_err(|_| self.has_failed = true)
    }
}

/// The fixes of one file that can be made together. The next round finds any other that is still due.
fn apart<T>(mut fixes: Vec<(&Fix, T)>) -> Vec<(&Fix, T)> {
    // What seems to be missing may only be misspelt, so insertions wait for the replacements.
    if fixes.iter().any(|(fix, _)| fix.span.start < fix.span.end) {
        fixes.retain(|(fix, _)| fix.span.start < fix.span.end);
    }
    fixes.sort_by_key(|(fix, _)| (fix.span.start, Reverse(fix.span.end)));
    fixes.dedup_by(|(next, _), (kept, _)| next.span.start <= kept.span.end);
    fixes
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use envc_schema::Span;

    use super::*;

    #[test]
    fn of_fixes_that_overlap_or_touch_only_the_first_and_widest_is_made() {
        let file = Sources::default().add(Path::new("/a"), String::new());
        let fixes = [4..6, 2..5, 2..8, 2..8, 8..9, 10..12, 0..0]
            .map(|range| Fix { span: Span::new(file, range), replacement: String::new() });
        let kept = apart(fixes.iter().map(|fix| (fix, ())).collect());
        assert_eq!(Vec::from_iter(kept.iter().map(|(fix, _)| fix.span.range())), [2..8, 10..12]);
    }
}
