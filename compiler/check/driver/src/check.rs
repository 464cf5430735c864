//! `envc check`: finds the files to check, and judges them.

mod unchecked;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::{Checkout, is_policy};
use envc_lints::{Finding, Judgement};
use envc_report::{PolicyInForce, Report};
use envc_schema::{Disk, Files, Repository, Sources, is_definition};

pub use crate::fix::fix;
use crate::load::{self, Judged, Options};

/// What one pass over the files found.
pub struct Checked {
    pub sources: Sources,
    pub files: Vec<PathBuf>,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    pub policies: Vec<PolicyInForce>,
}

impl Checked {
    pub fn report(&self) -> Report<'_> {
        let Self { sources, files, findings, waived, policies } = self;
        Report { findings, waived, files, policies, sources }
    }
}

/// Checks each file of `paths`, and searches each folder. With `all`, or with no path, it searches
/// the repository around the working folder too.
pub fn check(paths: &[PathBuf], all: bool, options: &Options) -> Checked {
    let (here, root) = (load::working_folder(), load::working_repository().root);
    let mut sources = load::sources().within(&root);
    let (mut files, mut folders) = (BTreeSet::new(), Vec::new());
    if paths.is_empty() || all {
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(here.join("envc.kdl")).filter(|file| Disk.kind(file).is_some()));
        folders.push(root);
    }
    for path in paths {
        if path.is_dir() {
            folders.push(load::real_path(path));
        } else {
            files.insert(load::locate(path));
        }
    }
    let (mut parts, mut found_policies) = (Vec::new(), BTreeSet::new());
    for folder in &folders {
        tracing::info!("searching {}", folder.display());
        let repository = Repository::around(&Disk, folder);
        let checkout = Checkout::new(&repository);
        let found = checkout.find(folder, |path| is_definition(path) || is_policy(path));
        let (policies, definitions): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| is_policy(it));
        files.extend(definitions.iter().map(|path| load::locate(path)));
        found_policies.extend(policies);
        parts.push(unchecked::folders(&checkout, &repository, options, &mut sources));
        if !files.iter().any(|file| file.starts_with(folder)) {
            // With no definition to judge, nothing else would read the policy.
            files.extend(found_policies.take(&repository.root.join(load::PROJECT_POLICY)));
            parts.extend((!all).then(|| vec![unchecked::nothing(folder, &mut sources)].into()));
        }
    }

    let judged =
        Vec::from_iter(files.iter().map(|it| load::check(&Disk, it, options, &mut sources)));
    let policies =
        BTreeSet::from_iter(judged.iter().flat_map(|each| each.policies.iter().cloned()));
    let (files, policies) = (Vec::from_iter(files), Vec::from_iter(policies));
    parts.push(without_drawn_on(judged, &sources));
    parts.push(unchecked::policies(&files, found_policies, &policies, options, &mut sources));
    let Judgement { findings, waived } = parts.into_iter().collect();
    Checked { sources, files, findings, waived, policies }
}

/// The repository that a code host knows the files by: the one that envc runs in, unless the first
/// path lies in another.
pub fn reported_repository(first: Option<&Path>) -> Repository<'static> {
    let current = load::working_repository();
    let Some(path) = first.map(load::locate) else { return current };
    let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let named = Repository::around(&Disk, folder);
    let is_git = |repository: &Repository| repository.root.join(".git").exists();
    let is_current = path.starts_with(&current.root) && (is_git(&current) || !is_git(&named));
    if is_current { current } else { named }
}

/// A file that another draws on is judged there, with that environment's waivers.
pub fn without_drawn_on(mut checked: Vec<Judged>, sources: &Sources) -> Judgement {
    let drawn_on = load::drawn_on(checked.iter().flat_map(|each| &each.definition), sources);
    checked.retain(|each| {
        each.definition.as_ref().is_none_or(|own| !load::is_among(own, &drawn_on, sources))
    });
    checked.into_iter().map(|each| each.judgement).collect()
}
