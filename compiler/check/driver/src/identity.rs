//! Says which repository is judged, from what no commit can change.

use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_lints::Policies;
use envc_schema::Repository;
use envc_schema::model::repository_name;

use crate::load::{Options, real_path};

/// The folder that a CI job works in, and the address of the repository there.
pub fn of_ci(variable: impl Fn(&str) -> Option<String>) -> Option<(PathBuf, String)> {
    let github = || {
        let (server, name) = (variable("GITHUB_SERVER_URL")?, variable("GITHUB_REPOSITORY")?);
        Some((PathBuf::from(variable("GITHUB_WORKSPACE")?), format!("{server}/{name}")))
    };
    let gitlab = || Some((PathBuf::from(variable("CI_PROJECT_DIR")?), variable("CI_PROJECT_URL")?));
    github().or_else(gitlab)
}

/// `policies`, knowing the name of the repository if a waiver depends on it.
pub(crate) fn named(policies: Policies, repository: &Repository, options: &Options) -> Policies {
    // An earlier revision's policy may have such a waiver too.
    let is_needed = options.since.is_some()
        || options.policy_from.is_some()
        || policies.iter().flat_map(|it| &it.waivers).any(|it| it.repository.is_some());
    if !is_needed {
        return policies;
    }
    // A job may have other repositories beside its own, and they must not take its name.
    let is_here = |folder: &Path| real_path(folder) == repository.root;
    let of_ci = options.ci_repository.as_ref().filter(|(folder, _)| is_here(folder));
    let repository = match (&options.repository, of_ci) {
        (Some(name), _) | (None, Some((_, name))) => repository_name(name).ok(),
        (None, None) => Checkout::new(repository).origin(),
    };
    Policies { repository, ..policies }
}
