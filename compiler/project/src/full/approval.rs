//! Gets the user's approval before a definition reaches into this machine.

use std::path::Path;

use envc_error::{Error, Result};
use envc_gateway::WritablePaths;
use envc_runner::approval::{HostGrants, reaches_private_address};
use envc_runner::{Tasks, writable};
use envc_schema::model::Environment;

use crate::Machine;

/// Asks the user.
pub trait Approver {
    /// Whether `environment` may have each of `items` from now on, in this repository.
    fn approves(&self, environment: &str, items: &[String]) -> Result<bool>;
}

/// What a definition may have of this machine.
#[derive(Clone, Copy, Default)]
pub enum Approval<'a> {
    /// Only what the user approved earlier.
    #[default]
    Earlier,
    /// That, and what the user approves now, which is remembered.
    Ask(&'a dyn Approver),
    /// Exactly what has this hash.
    Hash(&'a str),
    Everything,
}

impl Approval<'_> {
    pub(crate) fn obtain(self, grants: HostGrants, environment: &Environment) -> Result<()> {
        let (name, hash) = (&environment.name.value, grants.hash());
        let why = match self {
            Self::Everything => return Ok(()),
            Self::Hash(given) if given.eq_ignore_ascii_case(&hash) => return Ok(()),
            Self::Hash(_) => "and not as --approve says",
            _ if grants.new.is_empty() => return Ok(()),
            Self::Earlier => "which is not approved",
            Self::Ask(user) if user.approves(name, &grants.new)? => return grants.remember(),
            Self::Ask(_) => return Err(Error::input("nothing was run")),
        };
        Err(Error::input(format!("`{name}` asks to reach into this machine, {why}"))
            .details(grants.new.iter().map(|item| format!("- {item}")))
            .help(format!(
                "if that is right, run it on a terminal and say yes\nor pass `--approve {hash}`"
            )))
    }

    /// Asks only if one of the last `pending` steps would reach into this machine.
    pub(crate) fn obtain_for_steps(
        self,
        environment: &Environment,
        pending: usize,
        repository: &Path,
        machine: &Machine,
    ) -> Result<WritablePaths> {
        let has_credentials = environment.build_credentials().next().is_some();
        let mut steps = environment.image.steps.iter().rev().take(pending);
        if !steps.any(|step| has_credentials || reaches_private_address(step)) {
            return Ok(WritablePaths::default());
        }
        let tasks = Tasks::open(&machine.state_folder()?)?;
        self.obtain(HostGrants::of_build(environment, repository, &tasks)?, environment)?;
        Ok(writable::of_build(environment, repository, &tasks))
    }
}

#[cfg(test)]
mod tests {
    use envc_schema::{Loader, MemoryFiles, Repository, Sources};

    use super::*;

    impl Approver for bool {
        fn approves(&self, _: &str, _: &[String]) -> Result<bool> {
            Ok(*self)
        }
    }

    #[test]
    fn only_a_yes_from_the_user_is_remembered() {
        let (folder, mut files) = (tempfile::tempdir().unwrap(), MemoryFiles::default());
        files.write("/a/envc.kdl", "envc 1\nenvironment a { image { debian trixie }; user root }");
        let loader =
            Loader { repository: &Repository::around(&files, Path::new("/a")), rules: &[] };
        let definition = loader.definition(Path::new("/a/envc.kdl"), &mut Sources::new("/a"));
        let environment = &definition.unwrap().environments[0];
        let root = &folder.path().canonicalize().unwrap();
        let tasks = Tasks::open(&root.join("state")).unwrap();
        let grants = || HostGrants::of(environment, root, &tasks, root).unwrap();
        let passes = |approval: Approval| approval.obtain(grants(), environment).is_ok();

        assert!(passes(Approval::Everything) && passes(Approval::Hash(&grants().hash())));
        assert!(!passes(Approval::Ask(&false)) && !passes(Approval::Earlier));
        assert!(passes(Approval::Ask(&true)) && passes(Approval::Earlier));
        assert!(!passes(Approval::Hash("0")));
    }
}
