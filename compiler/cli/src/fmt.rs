//! `envc fmt`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_schema::{Disk, Loader, Problem, Repository, Sources, syntax};

use crate::load;
use crate::rewrite::{self, Scope, is_kdl};
use crate::terminal::{self, Exit};

const MAX_PROBLEMS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Definitions and policies, or folders to search [default: the whole repository]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change nothing; name the files that would change, and fail if there are any
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let mut files = BTreeSet::new();
    if arguments.paths.is_empty() {
        let here = load::real_path(Path::new("."));
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(here.join("envc.kdl")).filter(|file| file.exists()));
        files.extend(search(&Repository::around(&Disk, &here).root));
    }
    for path in &arguments.paths {
        if path.is_dir() {
            files.extend(search(&load::real_path(path)));
        } else {
            files.insert(load::locate(path));
        }
    }
    if files.is_empty() {
        let problem = Problem::new("found no envc.kdl, *.envc.kdl or envc.policy.kdl to format");
        terminal::warn(&problem.help("name the file to format"), &Sources::default());
    }
    let scope = Scope::new(&arguments.paths);
    let exits = files.iter().map(|file| format(file, &scope, arguments.check));
    exits.max_by_key(|exit| *exit as u8).unwrap_or(Exit::Success)
}

/// The definitions in or below `folder`, what they import from there, and its policy.
fn search(folder: &Path) -> Vec<PathBuf> {
    let repository = Repository::around(&Disk, folder);
    let mut files = Checkout::new(&repository).definitions(folder);
    files.retain(|file| is_kdl(file));
    let (loader, mut sources) =
        (Loader { repository: &repository, rules: &envc_lints::rule_ids() }, load::sources());
    let definitions = files.iter().filter_map(|file| loader.definition(file, &mut sources).ok());
    let read: Vec<_> = definitions.flat_map(|definition| definition.files).collect();
    let read = read.into_iter().map(|file| sources.get(file).path.clone());
    files.extend(read.filter(|file| file.starts_with(folder) && is_kdl(file)));
    files.extend(Some(folder.join("envc.policy.kdl")).filter(|file| file.exists()));
    files
}

fn format(path: &Path, scope: &Scope, only_check: bool) -> Exit {
    let mut sources = load::sources();
    let name = envc_report::printable(&sources.name(path));
    let refuse = |problem: Problem, exit| {
        let message = format!("cannot format {name}: {}", problem.message);
        terminal::fail(&Problem { message, ..problem }, &Sources::default(), exit)
    };
    if !is_kdl(path) {
        let problem = Problem::new("its name does not end in .kdl");
        return refuse(problem.help("name a definition or a policy"), Exit::Invalid);
    }
    // Before it is read, since a fault is shown with its line.
    let target = match scope.target(path) {
        Ok(target) => target,
        Err(problem) => return refuse(problem, Exit::Invalid),
    };
    let (source, formatted) = match syntax::format(&Disk, path, &mut sources) {
        Ok((file, formatted)) => (sources.get(file), formatted),
        Err(problems) => {
            for problem in problems.iter().take(MAX_PROBLEMS) {
                terminal::fail(problem, &sources, Exit::Invalid);
            }
            if problems.len() > MAX_PROBLEMS {
                let more = format!("it has {} more mistakes", problems.len() - MAX_PROBLEMS);
                refuse(Problem::new(more).help("run `envc check --fix` first"), Exit::Invalid);
            }
            return Exit::Invalid;
        }
    };
    if formatted == source.text {
        return Exit::Success;
    }
    if only_check {
        return terminal::print(&format!("Would format {name}\n"), Exit::Findings);
    }
    match rewrite::apply(&target, source, &[(0..source.text.len(), &formatted)]) {
        Ok(()) => terminal::print(&format!("Formatted {name}\n"), Exit::Success),
        Err(problem) => refuse(problem, Exit::Outside),
    }
}
