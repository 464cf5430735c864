//! `envc fmt`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_schema::{Disk, Problem, Repository, syntax};

use crate::rewrite::{self, Scope, is_kdl};
use crate::{Failure, FailureKind, load};

const MAX_PROBLEMS: usize = 20;

/// Lays out each file of `paths`, and those in each folder; with no path, the whole repository's.
/// Gives each file's name, and whether its layout changed or, with `only_check`, would change.
pub fn format(paths: &[PathBuf], only_check: bool) -> Vec<(String, Result<bool, Failure>)> {
    let mut files = BTreeSet::new();
    if paths.is_empty() {
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(load::working_folder().join("envc.kdl")).filter(|file| file.exists()));
        files.extend(search(&load::working_repository().root));
    }
    for path in paths {
        if path.is_dir() {
            files.extend(search(&load::real_path(path)));
        } else {
            files.insert(load::locate(path));
        }
    }
    let (scope, sources) = (Scope::new(paths), load::sources());
    files.iter().map(|it| (sources.name(it), format_file(it, &scope, only_check))).collect()
}

/// The definitions in or below `folder`, what they import from there, and its policy.
fn search(folder: &Path) -> Vec<PathBuf> {
    let repository = Repository::around(&Disk, folder);
    let mut files = Checkout::new(&repository).definitions(folder);
    files.retain(|file| is_kdl(file));
    let mut sources = load::sources();
    let definitions =
        files.iter().filter_map(|it| load::definition(&repository, it, &mut sources).ok());
    let read: Vec<_> = definitions.flat_map(|definition| definition.files).collect();
    let read = read.into_iter().map(|file| sources.get(file).path.clone());
    files.extend(read.filter(|file| file.starts_with(folder) && is_kdl(file)));
    files.extend(Some(folder.join(load::PROJECT_POLICY)).filter(|file| file.exists()));
    files
}

fn format_file(path: &Path, scope: &Scope, only_check: bool) -> Result<bool, Failure> {
    let mut sources = load::sources();
    let name = envc_report::printable(&sources.name(path));
    let named = |problem: Problem| Problem {
        message: format!("cannot format {name}: {}", problem.message),
        ..problem
    };
    if !is_kdl(path) {
        let problem = Problem::new("its name does not end in .kdl");
        return Err(named(problem.help("name a definition or a policy")).into());
    }
    // Before it is read, since a mistake is shown with its line.
    let target = scope.target(path).map_err(named)?;
    let (source, formatted) = match syntax::format(&Disk, path, &mut sources) {
        Ok((file, formatted)) => (sources.get(file), formatted),
        Err(mut problems) => {
            if let Some(rest @ 1..) = problems.len().checked_sub(MAX_PROBLEMS) {
                problems.truncate(MAX_PROBLEMS);
                let more = Problem::new(format!("it has {rest} more mistakes"));
                problems.push(named(more.help("run `envc check --fix` first")));
            }
            return Err(Failure::new(FailureKind::Input, problems).within(sources));
        }
    };
    let differs = formatted != source.text;
    if differs && !only_check {
        rewrite::apply(&target, source, &[(0..source.text.len(), &formatted)])
            .map_err(|problem| Failure::new(FailureKind::Outside, vec![named(problem)]))?;
    }
    Ok(differs)
}
