//! `envc init` and `envc fmt`, which write the user's files.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use envc::{Failure, Machine, Reporter};
use envc_schema::agents::{AGENTS, Agent};
use envc_schema::{Problem, Sources};

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct InitArguments {
    /// Convert this devcontainer.json, Compose file or Dockerfile
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Convert to the safe form: a clone, listed hosts, injected keys and no privileges
    #[arg(long, requires = "from")]
    safe: bool,
    /// Add this agent, as `envc run AGENT` assumes it
    #[arg(long, conflicts_with = "from", value_parser = agent_names())]
    agent: Option<String>,
    /// Have the agent sign in with a subscription, in place of an API key
    #[arg(long, requires = "agent")]
    login: bool,
}

fn agent_names() -> PossibleValuesParser {
    PossibleValuesParser::new(AGENTS.iter().map(|agent| agent.name))
}

#[derive(clap::Args)]
pub(crate) struct FmtArguments {
    /// Definitions and policies, or folders to search [default: the whole repository]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change nothing; name the files that would change, and fail if there are any
    #[arg(long)]
    check: bool,
}

pub(crate) fn init(arguments: &InitArguments, machine: &Machine) -> Result<Exit, Failure> {
    let InitArguments { from, safe, agent, login } = arguments;
    let chosen = agent.as_deref().and_then(Agent::named).map(|agent| (agent, *login));
    envc::init::init(from.as_deref(), *safe, chosen, &machine.check_options(), &Terminal)?;
    Ok(Exit::Success)
}

pub(crate) fn fmt(FmtArguments { paths, check }: &FmtArguments) -> Exit {
    let (verb, exit) =
        if *check { ("Would format", Exit::Findings) } else { ("Formatted", Exit::Success) };
    let report = |(name, result): (String, _)| match result {
        Ok(false) => Exit::Success,
        Ok(true) => terminal::print(&format!("{verb} {}\n", envc_report::printable(&name)), exit),
        Err(failure) => terminal::fail(&failure),
    };
    envc::fmt::format(paths, *check).into_iter().map(report).max().unwrap_or_else(|| {
        let problem = Problem::new("found no envc.kdl, *.envc.kdl or envc.policy.kdl to format");
        Terminal.warning(&problem.help("name the file to format"), &Sources::default());
        Exit::Success
    })
}
