//! `envc check`: finds the files to check, and judges them.

pub(crate) mod search;
mod unchecked;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::{Checkout, Surveys};
use envc_lints::{Finding, Judgement};
use envc_report::{PassedOver, PolicyInForce, Reason, Report};
use envc_schema::{Disk, FileId, Files, Repository, Sources};

pub use crate::fix::fix;
use crate::judging;
use crate::load::{self, Judged, Options};
use crate::remembered::RememberedDisk;
use search::Search;

/// What one pass over the files found.
pub struct Checked {
    pub sources: Sources,
    pub files: Vec<PathBuf>,
    pub passed_over: PassedOver,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    pub policies: Vec<PolicyInForce>,
}

impl Checked {
    pub fn report(&self) -> Report<'_> {
        let Self { sources, files, passed_over, findings, waived, policies } = self;
        Report { findings, waived, files, passed_over, policies, sources }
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
    let disk = &RememberedDisk::default();
    for path in paths {
        if path.is_dir() {
            folders.push(load::real_path(path));
        } else {
            files.insert(load::locate_on(disk, path));
        }
    }
    let (named, mut parts, mut search) = (files.clone(), Vec::new(), Search::default());
    for folder in &folders {
        tracing::info!("searching {}", folder.display());
        let repository = Repository::around(&Disk, folder);
        let checkout = Checkout::new(&repository);
        let has_definition = search.add(folder, &checkout, &repository, options);
        files.append(&mut search.files);
        parts.push(unchecked::folders(&checkout, &repository, options, &mut sources));
        if !files.iter().any(|file| file.starts_with(folder)) {
            // With no definition to judge, nothing else would read the policy.
            files.extend(search.policies.take(&repository.root.join(load::PROJECT_POLICY)));
            let is_empty = !all && !has_definition;
            parts.extend(is_empty.then(|| vec![unchecked::nothing(folder, &mut sources)].into()));
        }
    }

    let surveys = Surveys::default();
    let stages =
        Vec::from_iter(files.iter().map(|it| {
            load::begin(disk, load::locate_on(disk, it), options, &surveys, &mut sources)
        }));
    let judged = judging::finish_all(stages, &surveys, &sources);
    let policies =
        BTreeSet::from_iter(judged.iter().flat_map(|each| each.policies.iter().cloned()));
    let mut used = BTreeSet::<FileId>::new();
    for (path, each) in files.clone().into_iter().zip(&judged) {
        if defines_nothing(&path, each, &sources) && !named.contains(&path) {
            files.remove(&path);
            search.pass(path, Reason::NoAgent);
        } else {
            used.extend(each.definition.iter().flat_map(|it| it.files.iter().copied()));
        }
    }
    let (files, policies) = (Vec::from_iter(files), Vec::from_iter(policies));
    let found_policies = std::mem::take(&mut search.policies);
    let used = BTreeSet::from_iter(used.into_iter().map(|file| sources.get(file).path.as_path()));
    let passed_over = search.passed_over(&files, &used);
    parts.push(without_drawn_on(judged, &sources));
    parts.push(unchecked::policies(&files, found_policies, &policies, options, &mut sources));
    let Judgement { findings, waived } = parts.into_iter().collect();
    Checked { sources, files, passed_over, findings, waived, policies }
}

/// Whether a file turned out to say nothing about an agent, as most workflows do.
fn defines_nothing(path: &Path, judged: &Judged, sources: &Sources) -> bool {
    let Judged { definition: Some(definition), judgement, .. } = judged else { return false };
    let mut agents = definition.environments.iter().map(|each| each.agent.as_ref());
    let mut findings = judgement.findings.iter().chain(&judgement.waived);
    !load::is_for_environments(path)
        && agents.all(|agent| agent.is_some_and(|it| it.settings.is_empty() && it.job.is_none()))
        && !findings.any(|finding| sources.get(finding.span.file).path == path)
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
    for each in &mut checked {
        each.judgement = std::mem::take(&mut each.judgement).with_ordinary_as_one();
    }
    let judged = checked
        .iter_mut()
        .filter_map(|each| Some((each.definition.as_ref()?, &mut each.judgement)));
    envc_lints::across_files(&mut Vec::from_iter(judged), &Disk, sources, load::today());
    checked.into_iter().map(|each| each.judgement).collect()
}
