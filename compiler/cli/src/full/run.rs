//! `envc run`.

use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser};
use envc::task::StartOptions;
use envc::{AgentChoice, Failure, Machine, Project};
use envc_runner::RUNTIMES;
use envc_schema::Problem;
use envc_schema::agents::{AGENTS, Agent};

use super::approval::ApprovalFlags;
use super::lock::ProjectArguments;
use crate::terminal::Terminal;

pub(super) fn runtime_names() -> PossibleValuesParser {
    PossibleValuesParser::new(RUNTIMES.iter().map(|runtime| {
        let help = runtime.boots_a_kernel().then_some("A virtual machine");
        help.into_iter().fold(PossibleValue::new(runtime.name()), PossibleValue::help)
    }))
}

fn after_help() -> String {
    let names = Vec::from_iter(AGENTS.iter().map(|agent| agent.name)).join(", ");
    format!(
        "In place of FILE, name an agent, which needs no definition:\n  {names}\n\
         A command goes after `--`, as in: envc run -- make test\n\
         So do the agent's options, as in: envc run claude -- -p \"Fix the tests\""
    )
}

#[derive(clap::Args)]
#[command(after_help = after_help())]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// Have the agent sign in with a subscription, in place of an API key
    #[arg(long)]
    login: bool,
    /// What starts the guest [default: qemu with `isolation vm`, else runc or crun]
    #[arg(long, value_parser = runtime_names())]
    runtime: Option<String>,
    /// The task's name, which is also in its branch's [default: from the time]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Start with the uncommitted changes too, and new files that are not ignored
    #[arg(long, conflicts_with = "resume")]
    dirty: bool,
    /// Go on with the named task, or the latest: its work and its `keep` paths
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    detach: super::session::DetachFlag,
    #[command(flatten)]
    approval: ApprovalFlags,
    /// What to run [default: the definition's `command`, or a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// The agent that is named, or that the task to resume was started with.
fn choice(arguments: &Arguments, machine: &Machine) -> Result<Option<AgentChoice>, Failure> {
    let file = &arguments.project.file;
    let is_definition = if file.is_dir() { file.join("envc.kdl").exists() } else { file.exists() };
    let named = file.to_str().filter(|_| !is_definition).and_then(Agent::named);
    // The latest task may be of another environment than the one that is named.
    let is_open = arguments.task.is_some() || arguments.project.environment.is_none();
    let is_default = is_open && file == Path::new("envc.kdl");
    let earlier = match arguments.resume && (named.is_some() || is_default) {
        true => AgentChoice::of_task(arguments.task.as_deref(), machine)?,
        false => None,
    };
    let Some(agent) = named.or(earlier.map(|it| it.agent)) else {
        let problem = Problem::new("--login needs an agent's name");
        let problem = problem.help("for example: envc run claude --login");
        return if arguments.login { Err(problem.into()) } else { Ok(None) };
    };
    let had_login = earlier.is_some_and(|it| it.login && it.agent.name == agent.name);
    Ok(Some(AgentChoice { agent, login: arguments.login || had_login }))
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<i32, Failure> {
    if let Some(code) = arguments.detach.delegate()? {
        return Ok(code);
    }
    let choice = choice(arguments, machine)?;
    let environment = arguments.project.environment.as_deref();
    let project = match choice {
        Some(choice) => Project::for_agent(choice, environment, machine, &Terminal)?,
        None => arguments.project.open(machine)?,
    };
    project.check_keys()?;
    let command = project.command(choice.map(|it| it.agent), &arguments.command)?;
    project.start(&StartOptions {
        runtime: arguments.runtime.as_deref(),
        name: arguments.task.as_deref(),
        dirty: arguments.dirty,
        resume: arguments.resume,
        command: &command,
        approval: arguments.approval.approval(),
    })
}
