//! `envc report`: finds repositories, and checks several at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

use envc_error::{Context, Error, Result};
use envc_facts::{Checkout, Surveys, is_policy};
use envc_lints::{Inputs, Policies};
use envc_report::{Fleet, RepositoryReport};
use envc_schema::model::Date;
use envc_schema::{Disk, Repository};

use crate::check::check;
use crate::load::{self, Options};

/// Enough for `HOST/GROUP/TEAM/NAME`.
const DEEPEST: usize = 4;
/// That of a main thread, which the parsers' limits on nesting assume.
const STACK_BYTES: usize = 8 << 20;

/// Each of `folders` is a repository, or has repositories below it.
pub fn survey(folders: &[PathBuf], options: &(dyn Fn() -> Options + Sync)) -> Result<Fleet> {
    let today = options().as_of.unwrap_or_else(load::today);
    let found = named(folders)?;
    let reports = Vec::from_iter(found.iter().map(|_| OnceLock::new()));
    let next = AtomicUsize::new(0);
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((root, name)) = found.get(index) else { break };
            // One repository must not cost the report of all the others.
            let read = catch_unwind(AssertUnwindSafe(|| examine(name, root, &options(), today)));
            let failed = |_| RepositoryReport::unreadable(name, "envc failed; this is a bug");
            _ = reports[index].set(read.unwrap_or_else(failed));
        }
    };
    let count = thread::available_parallelism().map_or(1, usize::from).min(found.len());
    let started = thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        (0..count).map(start).try_for_each(|thread| thread.map(drop))
    });
    started.could_not("start a thread")?;
    Ok(Fleet::new(reports.into_iter().filter_map(OnceLock::into_inner).collect(), today))
}

/// Each repository once, with a name that no other has.
fn named(folders: &[PathBuf]) -> Result<Vec<(PathBuf, String)>> {
    let mut all = BTreeMap::new();
    for folder in folders {
        if fs::metadata(folder)
            .map_or_else(|it| it.kind() == io::ErrorKind::NotFound, |it| !it.is_dir())
        {
            return Err(Error::input(format!("{} is not a folder", folder.display()))
                .help("name a repository, or a folder of repositories"));
        }
        let top = load::real_path(folder);
        for root in below(&top, 0).unwrap_or_else(|| vec![top.clone()]) {
            let base = if root == top { top.parent().unwrap_or(&top) } else { &top };
            let name = root.strip_prefix(base).unwrap_or(&root).display().to_string();
            all.entry(load::real_path(&root)).or_insert(name);
        }
    }
    let mut seen = BTreeSet::new();
    let shared = BTreeSet::from_iter(all.values().filter(|name| !seen.insert(*name)).cloned());
    let distinct = |(root, name): (PathBuf, String)| {
        let name = if shared.contains(&name) { root.display().to_string() } else { name };
        (root, name)
    };
    Ok(all.into_iter().map(distinct).collect())
}

/// `None` if no repository is at or below `folder`. A folder beside a repository counts as one,
/// so that a failed clone or an unreadable folder is in the report.
fn below(folder: &Path, depth: usize) -> Option<Vec<PathBuf>> {
    let has = |folder: &Path, name: &str| folder.join(name).symlink_metadata().is_ok();
    if [".git", "envc.kdl", ".devcontainer"].into_iter().any(|name| has(folder, name)) {
        return Some(vec![folder.into()]);
    }
    if depth == DEEPEST {
        return None;
    }
    let entries = fs::read_dir(folder).ok()?.map(|entry| entry.map(|entry| entry.path()));
    let mut children = entries.collect::<io::Result<Vec<_>>>().ok()?;
    children.sort();
    children.retain(|child| {
        let is_hidden = child.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        fs::metadata(child).ok().is_none_or(|it| it.is_dir()) && (!is_hidden || has(child, ".git"))
    });
    let found = Vec::from_iter(children.iter().map(|child| below(child, depth + 1)));
    if found.iter().all(Option::is_none) {
        return None;
    }
    let each = children.into_iter().zip(found);
    Some(each.flat_map(|(child, found)| found.unwrap_or_else(|| vec![child])).collect())
}

fn examine(name: &str, root: &Path, options: &Options, today: Date) -> RepositoryReport {
    if let Err(cause) = fs::read_dir(root) {
        return RepositoryReport::unreadable(name, &format!("the folder cannot be read: {cause}"));
    }
    let mut checked = check(&[root.into()], false, options);
    let mut loaded = Vec::new();
    for path in checked.files.iter().filter(|path| !is_policy(path)) {
        let repository = Repository::around(&Disk, path.parent().unwrap_or(path));
        // The check has a finding for a file that does not load.
        let definition = load::definition(&repository, path, &mut checked.sources).ok();
        loaded.extend(definition.map(|definition| (repository, definition)));
    }
    let sources = &checked.sources;
    let drawn_on = load::drawn_on(loaded.iter().map(|(_, definition)| definition), sources);
    // A policy judges what an agent can reach, and does not change it.
    let (surveys, policies) = (Surveys::default(), &Policies::default());
    let mut environments = Vec::new();
    for (repository, definition) in &loaded {
        if !load::is_among(definition, &drawn_on, sources) {
            let checkout = &Checkout::new(repository).sharing(&surveys);
            let inputs = Inputs { sources, checkout, policies, today, target: None };
            environments.extend(envc_lints::overview(definition, &inputs));
        }
    }
    RepositoryReport::new(name, root, &checked.report(), &environments, today)
}
