//! `envc lock`, and the arguments that name a project.

use std::path::PathBuf;

use envc::{Failure, Machine, Project, Reporter};

use super::approval::ApprovalFlags;
use super::artifacts::TargetName;
use crate::terminal::{Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct ProjectArguments {
    /// The definition, or a folder that has an envc.kdl
    #[arg(default_value = "envc.kdl")]
    pub file: PathBuf,
    /// Take only this environment of the file's
    #[arg(long, value_name = "NAME")]
    pub environment: Option<String>,
}

impl ProjectArguments {
    pub(crate) fn open<'a>(&self, machine: &'a Machine) -> Result<Project<'a>, Failure> {
        Project::open(&self.file, self.environment.as_deref(), machine, &Terminal)
    }
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// Move every package and import to its newest version
    #[arg(long)]
    update: bool,
    /// Pin only the imports, and leave the packages as they are
    #[arg(long, conflicts_with = "target")]
    imports: bool,
    /// With `vm` or `disk`, pin the kernel and the first process too
    #[arg(long, value_enum, value_delimiter = ',')]
    target: Vec<TargetName>,
    #[command(flatten)]
    approval: ApprovalFlags,
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let boots =
        arguments.target.iter().any(|name| matches!(name, TargetName::Vm | TargetName::Disk));
    let pinned = envc::lock_imports(&arguments.project.file, arguments.update, machine, &Terminal)?;
    // Opening it reports the mistakes that kept an import from being pinned.
    let project = (!pinned.is_only_policy).then(|| arguments.project.open(machine)).transpose()?;
    let Some(project) = project.filter(|_| !arguments.imports) else {
        if !pinned.has_changed {
            Terminal.status("Fresh", &"no import has changed");
        }
        return Ok(Exit::Success);
    };
    if !project.lock(arguments.update, boots, arguments.approval.approval())? && !pinned.has_changed
    {
        Terminal
            .status("Fresh", &"the lock fits the definition; --update looks for newer packages");
    }
    Ok(Exit::Success)
}
