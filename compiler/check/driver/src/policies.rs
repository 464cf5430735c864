//! Finds and reads the policies that a repository is judged by.

use std::path::{Path, PathBuf};

use envc_lints::Policies;
use envc_report::{Owner, PolicyInForce};
use envc_schema::model::Policy;
use envc_schema::{Disk, FileKind, Loader, Problem, Repository, Sources};

use crate::load::{self, Options, PROJECT_POLICY, locate};

/// A repository's own policy, as it is at some revision.
pub(crate) enum EarlierPolicy {
    Absent,
    Sound(Policy),
    /// With the lines that can be read.
    Broken(Option<Policy>),
}

impl EarlierPolicy {
    /// It is an error only if git cannot give the file, since that says nothing of the policy.
    pub(crate) fn read(repository: &Repository, sources: &mut Sources) -> Result<Self, Problem> {
        let path = repository.root.join(PROJECT_POLICY);
        if repository.files.kind(&path).is_none() {
            return Ok(Self::Absent);
        }
        if let Err(error) = repository.files.read(&path, 0)
            && FileKind::after(&error).is_some()
        {
            let message = format!("the earlier {PROJECT_POLICY} cannot be read: {error}");
            let help = "in a partial clone, fetch that revision's files first";
            return Err(Problem::new(message).help(help));
        }
        let loader = Loader { repository, rules: &envc_lints::rule_ids() };
        Ok(match loader.policy(&path, sources) {
            Ok(policy) => Self::Sound(policy),
            Err(_) => Self::Broken(loader.readable_part_of_policy(&path, sources)),
        })
    }

    /// `current` with this in place of the repository's, if that could change a verdict.
    pub(crate) fn in_place_of(&self, current: &Policies) -> Option<Policies> {
        let project = match self {
            Self::Absent => None,
            Self::Sound(policy) => Some(policy.clone()),
            Self::Broken(_) => return None,
        };
        (project != current.project).then(|| Policies { project, ..current.clone() })
    }

    pub(crate) fn imported(&self, revision: &str) -> Vec<PolicyInForce> {
        let Self::Sound(policy) = self else { return Vec::new() };
        imported([policy], Some(revision))
    }

    pub(crate) fn in_force(&self, root: &Path, revision: &str) -> Option<PolicyInForce> {
        let (path, revision) = (root.join(PROJECT_POLICY), Some(revision.into()));
        let policy = PolicyInForce { owner: Owner::Repository, path, revision };
        matches!(self, Self::Sound(_)).then_some(policy)
    }
}

/// The machine's policy and the repository's, or the one named in its place. A policy that was named
/// must exist; one in its usual place need not.
pub(crate) fn find(repository: &Repository, options: &Options) -> Vec<PolicyInForce> {
    let usual = repository.root.join(PROJECT_POLICY);
    let [named, machine] =
        [&options.policy, &options.machine_policy].map(|path| path.as_deref().map(locate));
    let own = named.or_else(|| repository.files.kind(&usual).map(|_| usual));
    let found = [(Owner::Repository, own), (Owner::Machine, machine)];
    let in_force =
        |(owner, path): (_, Option<_>)| Some(PolicyInForce { owner, path: path?, revision: None });
    found.into_iter().filter_map(in_force).collect()
}

/// The policies that `importers` bring in, each by its copy.
pub(crate) fn imported<'a>(
    importers: impl IntoIterator<Item = &'a Policy>,
    revision: Option<&str>,
) -> Vec<PolicyInForce> {
    let imports = importers.into_iter().flat_map(|policy| &policy.imports);
    let in_force = |(_, path): &(Policy, PathBuf)| PolicyInForce {
        owner: Owner::Imported,
        path: path.clone(),
        revision: revision.map(Into::into),
    };
    imports.flat_map(|import| &import.policy).map(in_force).collect()
}

/// Reads what [`find`] gave, or gives the mistakes of all.
pub(crate) fn read(
    found: &[PolicyInForce],
    repository: &Repository,
    sources: &mut Sources,
) -> Result<Policies, Vec<Problem>> {
    let disk = &Repository { files: &Disk, root: repository.root.clone() };
    let (mut policies, mut problems) = (Policies::default(), Vec::new());
    for PolicyInForce { owner, path, .. } in found {
        let is_usual = *owner == Owner::Repository && *path == repository.root.join(PROJECT_POLICY);
        match (load::policy(if is_usual { repository } else { disk }, path, sources), owner) {
            (Ok(policy), Owner::Repository) => policies.project = Some(policy),
            (Ok(policy), Owner::Machine) => policies.machine = Some(policy),
            // It is read with the policy that imports it.
            (Ok(_), Owner::Imported) => {}
            (Err(mistakes), _) => problems.extend(mistakes),
        }
        policies.files.push(path.clone());
    }
    let imports = policies.machine.iter().chain(&policies.project).flat_map(|it| &it.imports);
    policies.files.extend(imports.flat_map(|import| import.inputs.iter().cloned()));
    if problems.is_empty() { Ok(policies) } else { Err(problems) }
}
