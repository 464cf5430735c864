//! What the guest is started with: its files, variables and first process.

mod nss;
mod settings;
pub(crate) mod trust;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_gateway::Gateway;
use envc_sandbox::network::{DirectPorts, RESOLVER_FILE, resolver_settings};
use envc_sandbox::{IdRange, Launch, Mount, Mounted, PROXY_PORT};
use envc_schema::model::{Anchor, HostPath};

use crate::host_plan::HostPlan;
use crate::runtime::Driver;
use crate::{Task, TaskOptions, console, startup};

/// Above the ports that servers use, and those that the kernel gives out.
const DIRECT_PORT: u16 = 63128;
const STARTUP_SCRIPT: &str = "/run/envc/init";
pub(crate) const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// A built image that a runtime has prepared.
#[derive(Clone, Default)]
pub struct GuestImage {
    /// From [`crate::Runtime::prepare_image`].
    pub place: PathBuf,
    pub ids: (u32, u32),
    /// As `NAME=value`.
    pub variables: Vec<String>,
    pub command: Vec<String>,
}

/// Whether envc can give the guest an id of its own. Otherwise the guest is envc's user.
pub fn is_real_root() -> bool {
    let count: u64 = own_ids("uid").iter().map(|range| u64::from(range.count)).sum();
    rustix::process::geteuid().is_root() && count >= 65536
}

/// The ids of this process's user namespace. `kind` is `uid` or `gid`.
pub(crate) fn own_ids(kind: &str) -> Vec<IdRange> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let mut next = || numbers.next().flatten();
        Some(IdRange { inside: next()?, outside: next()?, count: next()? })
    };
    let map = fs::read_to_string(format!("/proc/self/{kind}_map")).unwrap_or_default();
    map.lines().filter_map(range).collect()
}

/// A path of the definition on this machine.
pub(crate) fn on_host(path: &HostPath, repository: &Path) -> Result<PathBuf> {
    let start = match &path.anchor {
        Anchor::Root => Some("/".into()),
        Anchor::Home => std::env::home_dir(),
        Anchor::Repository => Some(repository.into()),
        Anchor::Variable(name) => {
            std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
        }
        Anchor::Drive(_) => None,
    };
    let found = start.and_then(|start| start.join(path.parts.join("/")).canonicalize().ok());
    found.ok_or_else(|| {
        Error::input(format!("`{path}` does not exist on this machine"))
            .help("make it, or remove it from the definition")
    })
}

pub struct Guest<'a> {
    pub(crate) options: &'a TaskOptions<'a>,
    pub(crate) task: &'a Task,
    pub(crate) plan: &'a HostPlan,
    /// The launcher's process id.
    pub(crate) launcher: u32,
    pub(crate) ids: (u32, u32),
    /// Those of its first process.
    pub(crate) arguments: Vec<String>,
    /// As `NAME=value`.
    pub(crate) variables: Vec<String>,
    pub(crate) has_terminal: bool,
}

impl<'a> Guest<'a> {
    /// Of the host's variables, only the terminal's kind is passed on.
    pub(crate) fn new(
        options: &'a TaskOptions<'a>,
        (task, plan, launcher): (&'a Task, &'a HostPlan, u32),
        gateway: &Gateway,
        variables: Vec<(String, String)>,
    ) -> Self {
        let TaskOptions { image, command, .. } = options;
        let (mut all, has_terminal) = (BTreeMap::new(), console::is_interactive());
        let terminal = ["TERM", "COLORTERM"].into_iter().filter(|_| has_terminal);
        all.extend(terminal.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))));
        all.extend(settings::default_variables(options));
        all.extend(variables);
        all.extend(gateway.task_variables(own_ports(plan).0, CERTIFICATES));
        let of_image = image.variables.iter().filter_map(|line| line.split_once('='));
        all.extend(of_image.map(|(name, value)| (name.into(), value.into())));
        if gateway.authority_pem().is_some() {
            trust::add_java_option(&mut all);
        }
        all.extend(gateway.variables());
        let command = if command.is_empty() { &image.command[..] } else { command };
        Self {
            options,
            task,
            plan,
            launcher,
            ids: image.ids,
            arguments: [&["/bin/sh".into(), STARTUP_SCRIPT.into()], command].concat(),
            variables: all.into_iter().map(|(name, value)| format!("{name}={value}")).collect(),
            has_terminal,
        }
    }

    /// What every runtime is launched with. [`Driver::configure`] adds the rest.
    pub(crate) fn launch(
        &self,
        mut mounts: Vec<Mount>,
        gateway: &Gateway,
        driver: &dyn Driver,
    ) -> Result<Launch> {
        let user = &self.options.environment.user;
        let taken = Vec::from_iter(mounts.iter().map(|mount| mount.at.clone()));
        let is_free = |at: &str| !taken.iter().any(|outer| Path::new(at).starts_with(outer));
        let mut file = |at: &str, bytes| {
            mounts.push(Mount { at: at.into(), what: Mounted::Bytes(bytes), writable: false })
        };
        file(STARTUP_SCRIPT, startup::script(self.plan).into());
        file("/etc/hosts", b"127.0.0.1 localhost envc\n::1 localhost\n".into());
        file(RESOLVER_FILE, (resolver_settings() + envc_gateway::RESOLVER_NOTE).into());
        let login = settings::login_script(&self.variables);
        if let Some(script) = login.filter(|_| is_free(settings::LOGIN_SCRIPT)) {
            file(settings::LOGIN_SCRIPT, script.into());
        }
        if let Some(authority) = gateway.authority_pem() {
            let roots = driver.certificates()?;
            for (at, bytes) in trust::files(authority, &roots, &user.home(), is_free)? {
                file(&at, bytes);
            }
        }
        self.options.files.iter().for_each(|(at, text)| file(at, text.clone().into()));
        for (path, secret) in gateway.files() {
            let (at, what) = (user.expand(&path).into(), Mounted::Secret(secret));
            mounts.push(Mount { at, what, writable: false });
        }
        let forwarded = self.plan.network.forward.iter().map(|forward| forward.guest_port);
        let (proxy, direct) = own_ports(self.plan);
        Ok(Launch {
            root: envc_sandbox::Root::Shared,
            folder: self.task.folder.clone(),
            owner: is_real_root().then_some(self.ids),
            mounts,
            served: [proxy, direct.connections, direct.queries]
                .into_iter()
                .chain(forwarded)
                .collect(),
            direct,
            published: self.plan.network.publish.iter().map(|port| port.value).collect(),
            ..Launch::default()
        })
    }
}

/// The proxy's port, and the gateway's others. None is one that the definition uses.
pub(crate) fn own_ports(HostPlan { network, .. }: &HostPlan) -> (u16, DirectPorts) {
    let is_free = |port: &u16| {
        network.forward.iter().all(|forward| forward.guest_port != *port)
            && network.publish.iter().all(|published| published.value != *port)
    };
    let first_from = |port: u16| (port..u16::MAX).find(is_free).unwrap_or(port);
    let connections = first_from(DIRECT_PORT);
    (first_from(PROXY_PORT), DirectPorts { connections, queries: first_from(connections + 1) })
}
