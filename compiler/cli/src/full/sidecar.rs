//! `envc sidecar`: what emitted files run. Each names its own envc by digest, so nothing here is
//! an interface.

use std::io::{self, IsTerminal};

use envc::task::{some_of, tell_hand_off};
use envc::{Failure, Reporter};
use envc_driver::load;
use envc_emit::{CANARY_PORT, CONTROL_PORT, GATEWAY_PORT, PROXY_PORT};
use envc_error::{Error, Result};
use envc_runner::sidecar::{self, Broker, Kept, Ports, Registries, Workspace};
use envc_runner::{FAILED, Outcome};
use envc_schema::model::{Environment, Keyword, Registry};

use crate::terminal::Terminal;

const PORTS: Ports =
    Ports { proxy: PROXY_PORT, control: CONTROL_PORT, gateway: GATEWAY_PORT, canary: CANARY_PORT };

#[derive(clap::Subcommand)]
pub(crate) enum Job {
    /// Make the agent's clone
    Clone,
    /// Check the agent's work, and print its branch as a git bundle
    Handoff,
    /// Serve the gateway at an address
    Gateway { address: String },
    /// Serve the agent's pod, and push its work
    Broker { peer: String },
    /// Connect the agent to the broker
    Relay,
    /// Wait until the agent may start, and fail if it never will
    Wait,
}

pub(super) fn run(job: &Job) -> Result<i32, Failure> {
    Ok(if work(job)?.is_whole() { 0 } else { FAILED })
}

fn work(job: &Job) -> Result<Outcome> {
    if let Job::Gateway { .. } | Job::Relay = job {
        sidecar::share(&envc::guest_files(Registry::all()))?;
    }
    match job {
        Job::Clone => {
            let (task, source) = (variable("ENVC_TASK")?, variable("ENVC_GIT_URL")?);
            Workspace::open(&source, &rules()?, &task, &exposed()).map(|_| Outcome::default())
        }
        Job::Handoff if io::stdout().is_terminal() => {
            Err(Error::input("the hand-off is a binary git bundle, and the output is a terminal")
                .help("add -T to `docker compose run`, and `> work.bundle` at the end"))
        }
        Job::Handoff => {
            let workspace = Workspace::hand_off()?;
            workspace.bundle(io::stdout())?;
            tell(&workspace.outcome);
            Ok(workspace.outcome)
        }
        Job::Gateway { address } => {
            let branch = std::env::var("ENVC_BRANCH").ok();
            sidecar::gateway(&rules()?, sources(), branch.as_deref(), address)?;
            Ok(Outcome::default())
        }
        Job::Broker { peer } => {
            let (task, source) = (variable("ENVC_TASK")?, variable("ENVC_GIT_URL")?);
            let (environment, exposed) = (&rules()?, &exposed());
            let broker =
                Broker { environment, task: &task, source: &source, peer, exposed, ports: PORTS };
            broker.run(sources(), |outcome, kept| {
                tell(outcome);
                tell_kept(&task, kept);
            })
        }
        Job::Relay => sidecar::relay(PORTS).inspect(tell),
        Job::Wait => sidecar::wait_for_relay().map(|()| Outcome::default()),
    }
}

fn tell(outcome: &Outcome) {
    tell_hand_off(outcome, &Terminal);
    if let Some(names) = some_of(outcome.ignored.iter().map(|place| &place.name)) {
        Terminal.status("Left out", &format!("ignored files: {names}"));
    }
    if outcome.commits.is_none() && outcome.is_whole() {
        Terminal.status("Finished", &"with no changes");
    }
}

fn tell_kept(task: &str, Kept { bundle, clone }: &Kept) {
    // With these, the files belong to whoever unpacks them, even if that is root.
    let clone = clone.map(|it| ("clone", format!("tar -c --owner=0 --group=0 {it} > clone.tar")));
    let bundle = bundle.map(|it| ("commits", format!("cat {it} > work.bundle")));
    for (what, command) in clone.into_iter().chain(bundle) {
        let command = format!("kubectl exec job/{task}-gateway -- {command}");
        Terminal.status("Kept", &format!("the {what} until a day after the deadline: `{command}`"));
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .map_err(|_| Error::input(format!("{name} is not set")).help("emit the files again"))
}

/// The secrets that the agent can read, which the hand-off keeps off the branch.
fn exposed() -> Vec<Vec<u8>> {
    let all = std::env::vars_os();
    let own = all.filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ENVC_EXPOSED_"));
    own.map(|(_, value)| value.into_encoded_bytes()).collect()
}

fn rules() -> Result<Environment> {
    let loaded = load::text(variable("ENVC_RULES")?);
    let invalid = Error::input("ENVC_RULES is not a definition").help("emit the files again");
    let definition =
        loaded.map_err(|all| invalid.clone().details(all.into_iter().map(|it| it.message)))?;
    definition.environments.into_iter().next().ok_or(invalid)
}

fn sources() -> Registries {
    let source = |line: &str| {
        let (word, addresses) = line.split_once(' ')?;
        let (_, kind) = Registry::ALL.iter().find(|(name, _)| *name == word)?;
        Some((*kind, addresses.split(' ').filter_map(|text| text.parse().ok()).collect()))
    };
    variable("ENVC_SOURCES").unwrap_or_default().lines().filter_map(source).collect()
}
