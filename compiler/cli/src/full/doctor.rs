//! `envc doctor`.

use std::path::Path;

use envc::task::Requirement;
use envc::{Failure, Machine, Project, Reporter};
use envc_report::printable;
use envc_reporter::plural;
use envc_runner::probe::TrialResult;

use super::approval::ApprovalFlags;
use super::lock::ProjectArguments;
use super::run::runtime_names;
use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
#[command(mut_arg("file", |arg| arg.requires("probe")))]
#[command(mut_arg("environment", |arg| arg.requires("probe")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// Start a throw-away task against canaries, and say which of the definition's promises held
    #[arg(long)]
    probe: bool,
    /// What starts that task [default: as for `envc run`]
    #[arg(long, value_parser = runtime_names(), requires = "probe")]
    runtime: Option<String>,
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    if arguments.probe { probe(arguments, machine) } else { Ok(survey(machine)) }
}

/// Exits with 3 if this machine cannot build, or cannot run a task.
fn survey(machine: &Machine) -> Exit {
    let (mut report, mut exit) = (String::new(), Exit::Success);
    for Requirement { name, is_needed, found } in envc::task::survey(machine, &Terminal) {
        let (mark, text, help) = match found {
            Ok(text) => ("ok", text, None),
            Err(error) if is_needed => {
                exit = Exit::Outside;
                ("FAILED", error.message, error.help)
            }
            Err(error) => ("absent", error.message, error.help),
        };
        report += &format!("{mark:>6}  {name:<10} {}\n", printable(&text));
        report.extend(help.map(|help| format!("{:19}fix: {}\n", "", printable(&help))));
    }
    report +=
        "\nThe runtimes were only looked for. `--probe --runtime NAME` starts a task with one.\n";
    terminal::print(&report, exit)
}

/// Exits with 1 if a promise did not hold.
fn probe(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let Arguments { project, runtime, .. } = arguments;
    let is_default = project.file == Path::new("envc.kdl") && project.environment.is_none();
    let project = if is_default && !project.file.exists() {
        Terminal.status("Probing", &"an empty environment, since there is no envc.kdl here");
        Project::plainest(machine, &Terminal)?
    } else {
        project.open(machine)?
    };
    let promises = project.probe(runtime.as_deref(), ApprovalFlags::default().approval())?;
    let line = |TrialResult { text, held }: &TrialResult| {
        let mark = held.map_or("untried", |held| if held { "held" } else { "BROKEN" });
        format!("{mark:>7}  {}\n", printable(text))
    };
    let broken = promises.iter().filter(|promise| promise.held == Some(false)).count();
    let text = String::from_iter(promises.iter().map(line));
    let exit = terminal::print(&text, if broken == 0 { Exit::Success } else { Exit::Findings });
    if broken > 0 {
        let count = plural(broken, "promise");
        Terminal.status("Broken", &format!("{count}; do not run an agent with this runtime"));
    }
    Ok(exit)
}
