//! Says what a check came across and did not judge, so that a clean result is not taken to cover it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::{Checkout, is_policy};
use envc_lints::{Finding, Judgement};
use envc_report::PolicyInForce;
use envc_schema::model::Severity;
use envc_schema::{
    Disk, Files, Problem, Repository, Sources, decode, is_checked_when_named, is_definition,
};

use crate::load::{self, Options, PROJECT_POLICY};

/// For a folder with nothing to check.
pub(super) fn nothing(folder: &Path, sources: &mut Sources) -> Finding {
    let message = "there is no envc.kdl, *.envc.kdl or devcontainer in or below this folder, and \
        nothing that sets up or starts an agent";
    let names: Vec<_> = other_formats(folder).iter().map(|file| sources.name(file)).collect();
    let help = match names.is_empty() {
        true => "`envc init` writes one; or name the file to check".into(),
        false => format!(
            "name the Compose files and Dockerfiles that an agent runs in: `envc check {}`",
            names.join(" ")
        ),
    };
    let problem = Problem::new(message).help(help);
    Finding::invalid_input(problem, load::whole_file(folder, sources))
}

/// The folders that a search could not look into. Those that git ignores are no part of the
/// project, and are often a container's data.
pub(super) fn folders(
    checkout: &Checkout,
    repository: &Repository,
    options: &Options,
    sources: &mut Sources,
) -> Judgement {
    let unread = checkout.unread().into_iter().map(|path| PathBuf::from(path.to_string()));
    let unread = unread.filter(|path| !envc_facts::is_ignored(&repository.root, path));
    let judge = |path: PathBuf| {
        let finding = Finding::not_checked(
            load::whole_file(&path, sources),
            &subject(&path, repository),
            "this could not be searched for definitions",
            "Make it readable and keep it inside the repository, or have git ignore it.",
        );
        load::check_alone(finding, repository, options, sources)
    };
    unread.map(judge).collect()
}

/// The policy files, among those that were checked and those that were `found`, that limit nothing.
pub(super) fn policies(
    checked: &[PathBuf],
    mut found: BTreeSet<PathBuf>,
    in_force: &[PolicyInForce],
    options: &Options,
    sources: &mut Sources,
) -> Judgement {
    let (named, definitions): (Vec<_>, Vec<_>) = checked.iter().partition(|it| is_policy(it));
    found.retain(|path| is_ours(path));
    found.extend(named.iter().copied().cloned());
    let in_force = Vec::from_iter(in_force.iter().map(|policy| load::real_path(&policy.path)));
    let judge = |path: PathBuf| {
        let folder = path.parent().unwrap_or(&path);
        let repository = Repository::around(&Disk, folder);
        let is_usual = path.ends_with(PROJECT_POLICY);
        // The rule itself tells each definition of a policy above it that does not apply.
        if (is_usual && definitions.iter().any(|it| it.starts_with(folder)))
            || options.is_old(&repository.root, &path)
        {
            return None;
        }
        let is_target = |path: &Path| is_definition(path) || is_checked_when_named(path);
        let message = if is_usual && folder == repository.root {
            let is_idle = Checkout::new(&repository).find(folder, is_target).is_empty();
            is_idle.then_some("this policy has no definition to apply to")?
        } else {
            (!in_force.contains(&load::real_path(&path)))
                .then_some("this policy is not in force")?
        };
        let span = load::whole_file(&path, sources);
        let mut finding = Finding::unused_policy(span, &subject(&path, &repository), message);
        // That is how a policy for other machines is checked for mistakes.
        if !is_usual && named.contains(&&path) {
            finding.severity = Severity::Note;
        }
        Some(load::check_alone(finding, &repository, options, sources))
    };
    found.into_iter().filter_map(judge).collect()
}

/// Whether a file with a policy's name is envc's. One that cannot be read may be.
fn is_ours(policy: &Path) -> bool {
    let name = policy.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let text = Disk.read(policy, 64 << 10).map(|start| decode(&start).unwrap_or_else(|part| part));
    name.contains("envc") || !text.is_ok_and(|text| !load::names_version(&text))
}

fn subject(path: &Path, repository: &Repository) -> String {
    repository.relative(path).unwrap_or_else(|| path.display().to_string())
}

/// The Compose files and Dockerfiles directly in `folder`, for a hint. The search has reported the
/// folder if it cannot be read.
fn other_formats(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| is_checked_when_named(path) && path.is_file()).collect()
}
