//! The promises that envc itself holds on the host, whichever runtime starts the guest.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_gateway::Spec;
use envc_schema::Spanned;
use envc_schema::grants::{Checkout, Promise};
use envc_schema::model::{self, Environment, Network};

use crate::sidecar::Registries;
use crate::workspace::Rules;

#[derive(Default)]
pub(crate) struct HostPlan {
    pub network: Network,
    credentials: Vec<model::Credential>,
    pub checkout: Checkout,
    /// Where the guest has the checkout.
    pub workspace: PathBuf,
    pub is_bound: bool,
    pub rules: Rules,
    pub has_submodules: bool,
    pub collect: Vec<String>,
    pub mounts: Vec<model::Mount>,
    /// From the guest's root.
    pub keep: Vec<PathBuf>,
    pub logins: Vec<model::Login>,
    pub instructions: Vec<model::HostPath>,
    /// The guest's.
    pub home: PathBuf,
    pub services: Vec<model::Service>,
    pub setup: Vec<String>,
    pub records_connections: bool,
    pub records_commands: bool,
    pub timeout: Option<Duration>,
    /// The shortest `ttl` of an exposed credential. It is in `timeout` as well.
    pub exposure: Option<Duration>,
}

impl HostPlan {
    pub(crate) fn of(environment: &Environment) -> Self {
        use Promise::*;
        let (mut plan, user) = (Self::default(), &environment.user);
        for Spanned { value, span } in environment.grants().promises {
            match value {
                Allow(allow) => plan.network.allow.push(span.with(allow)),
                Deny(deny) => plan.network.deny.push(span.with(deny)),
                Forward(forward) => plan.network.forward.push(span.with(forward)),
                Publish(port) => plan.network.publish.push(span.with(port)),
                Credential(credential) => plan.credentials.push(credential),
                // The gateway does this for each credential, and refuses what nothing allows.
                Renew(_) | ClosedNetwork => {}
                Clone(checkout) => plan.checkout = checkout,
                Bind(checkout) => (plan.checkout, plan.is_bound) = (checkout, true),
                Only(pattern) => plan.rules.only.push(pattern),
                Hide(pattern) => plan.rules.hide.push(pattern),
                Protect(pattern) => plan.rules.protect.push(pattern),
                Submodules => plan.has_submodules = true,
                // `Handoff::branch_of` names it, once the task has a name.
                Branch(_) => {}
                Collect(path) => plan.collect.push(path),
                Mount(mount) => plan.mounts.push(mount),
                Keep(path) => plan.keep.push(user.expand(&path).trim_start_matches('/').into()),
                Login(login) => plan.logins.push(login),
                Instructions(path) => plan.instructions.push(path),
                Service(service) => plan.services.push(service),
                Setup(line) => plan.setup.push(line),
                RecordConnections => plan.records_connections = true,
                RecordCommands => plan.records_commands = true,
                Timeout(limit) => shorten(&mut plan.timeout, limit.0),
                EndExposure(limit) => {
                    shorten(&mut plan.timeout, limit.0);
                    shorten(&mut plan.exposure, limit.0);
                }
                // The image has these.
                User(_) | Root | Variable(_) | Command(_) => {}
                // Each runtime holds or refuses these.
                Isolation(_) | HostPrivilege(_) | GuestPrivilege(_) | RecordReads | Cpus(_)
                | Memory(_) | Processes(_) | SharedMemory(_) | Disk(_) | Confine(_) => {}
            }
        }
        Self { workspace: user.expand(&plan.checkout.at).into(), home: user.home().into(), ..plan }
    }

    /// Credentials' files and commands start from `folder`.
    pub(crate) fn gateway(&self, registries: Registries, folder: &Path) -> Spec {
        let (network, credentials) = (self.network.clone(), self.credentials.clone());
        Spec { network, registries, credentials, folder: folder.into() }
    }
}

fn shorten(time: &mut Option<Duration>, seconds: u64) {
    let limit = Duration::from_secs(seconds);
    *time = Some(time.map_or(limit, |earlier| earlier.min(limit)));
}
