//! What the guest is started with: its files, variables and first process.

mod config;
pub(crate) mod engine;
pub(crate) mod init;
pub(crate) mod monitored;
pub(crate) mod vm;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_gateway::Gateway;
use envc_packages::{CARGO_SETTINGS, cargo_settings};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_schema::model::{Anchor, Environment, HostPath};

use crate::{Runtime, Task, disk, limits};

pub(crate) const CONTAINER: &str = "guest";
const INIT: &str = "/run/envc/init";
pub const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

#[derive(Clone)]
pub enum Root {
    /// Unpacked, for a container.
    Tree(PathBuf),
    /// The folder of a `vm` artifact, its kernel unpacked, and the image's root certificates.
    Vm { folder: PathBuf, kernel: PathBuf, certificates: String },
    /// An image that Docker or Podman has, by its id there.
    Engine { runtime: Runtime, id: String },
}

/// A built image.
#[derive(Clone)]
pub struct Image {
    pub root: Root,
    pub uid: u32,
    pub gid: u32,
    /// As `NAME=value`.
    pub variables: Vec<String>,
    pub command: Vec<String>,
}

impl Image {
    /// Whether a monitor and an agent stand between envc and the guest.
    pub(crate) fn is_monitored(&self) -> bool {
        !matches!(self.root, Root::Tree(_))
    }
}

/// Whether envc can give the guest an id of its own. Otherwise the guest is envc's user.
pub fn is_real_root() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let has_ids = map
        .split_whitespace()
        .collect::<Vec<_>>()
        .chunks(3)
        .map(|range| range[2].parse().unwrap_or(0))
        .sum::<u64>()
        >= 65536;
    rustix::process::geteuid().is_root() && has_ids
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

pub(crate) struct Guest<'a> {
    pub environment: &'a Environment,
    pub image: &'a Image,
    pub gateway: &'a Gateway,
    pub command: &'a [String],
    /// Besides the image's and the gateway's.
    pub variables: Vec<(String, String)>,
    pub has_terminal: bool,
    /// For a VM.
    pub accelerator: envc_monitor::Accelerator,
}

impl Guest<'_> {
    /// Without root, a runtime can start only the namespace's own root. So the first program
    /// makes one more user namespace, in which that same id is the user's.
    pub(crate) fn wrapper(&self) -> Vec<String> {
        let Image { uid, gid, .. } = self.image;
        let wrapper = [
            "/usr/bin/unshare".into(),
            format!("--map-user={uid}"),
            format!("--map-group={gid}"),
            "--".into(),
        ];
        if is_real_root() || *uid == 0 || self.image.is_monitored() {
            Vec::new()
        } else {
            wrapper.into()
        }
    }

    /// Also gives an engine's command, which runs outside the launcher.
    pub(crate) fn launch(
        &self,
        task: &Task,
        mut mounts: Vec<Mount>,
        runtime: &[String],
    ) -> Result<(Launch, Option<engine::Container>)> {
        let Environment { network, keep, user, .. } = self.environment;
        let forwarded = network.forward.iter().map(|forward| forward.guest_port);
        let is_taken = |port: &u16| {
            forwarded
                .clone()
                .chain(network.publish.iter().map(|port| port.value))
                .any(|taken| taken == *port)
        };
        let proxy = (envc_sandbox::PROXY_PORT..)
            .find(|port| !is_taken(port))
            .unwrap_or(envc_sandbox::PROXY_PORT);

        let mut file = |at: &str, bytes| {
            mounts.push(Mount { at: at.into(), what: Mounted::Bytes(bytes), writable: false })
        };
        file(INIT, init::script(self.environment).into());
        file("/etc/hosts", b"127.0.0.1 localhost envc\n::1 localhost\n".into());
        if let Some(authority) = self.gateway.authority_pem() {
            let usual = match &self.image.root {
                Root::Tree(root) => disk::text(root, &CERTIFICATES[1..])
                    .could_not("read the image's certificates")?,
                Root::Vm { certificates, .. } => certificates.clone(),
                Root::Engine { .. } => String::new(),
            };
            file(CERTIFICATES, format!("{authority}\n{usual}").into());
        }
        if self.variables.iter().any(|(name, _)| name == "CARGO_REGISTRIES_MIRROR_INDEX") {
            file(CARGO_SETTINGS, cargo_settings("mirror").into());
        }
        self.gateway
            .files()
            .into_iter()
            .for_each(|(path, secret)| file(&user.expand(&path), secret));

        let arguments =
            [&self.wrapper()[..], &["/bin/sh".into(), INIT.into()], self.command].concat();
        let variables = self.all_variables(proxy);
        let mut launch = Launch {
            root: envc_sandbox::Root::Shared,
            folder: task.folder.clone(),
            owner: is_real_root().then_some((self.image.uid, self.image.gid)),
            mounts,
            served: [proxy].into_iter().chain(forwarded).collect(),
            published: network.publish.iter().map(|port| port.value).collect(),
            config: String::new(),
            command: [self.inner_runtime(runtime), vec!["run".into(), CONTAINER.into()]].concat(),
        };
        let mut container = None;
        match &self.image.root {
            Root::Tree(image) => {
                launch.root = envc_sandbox::Root::Overlay {
                    image: image.clone(),
                    keeps_changes: !keep.is_empty(),
                };
                launch.config = config::config(self, &arguments, &variables).to_string();
            }
            Root::Vm { folder, kernel, .. } => {
                let mut plan = monitored::plan(&launch, self, task, arguments, variables)?;
                if plan.guest.is_confined {
                    plan.guest.processes = Some(limits::in_vm(&self.environment.resources));
                }
                vm::complete(&mut launch, plan, self, task, [folder, kernel])?;
            }
            Root::Engine { runtime: kind, id } => {
                let plan = monitored::plan(&launch, self, task, arguments, variables)?;
                let engine = engine::Engine { kind: *kind, command: runtime, image: id };
                container = Some(engine.complete(&mut launch, plan, self, task)?);
            }
        }
        Ok((launch, container))
    }

    /// What the launcher starts.
    pub(crate) fn inner_runtime(&self, runtime: &[String]) -> Vec<String> {
        if self.image.is_monitored() {
            vec![envc_monitor::MONITOR.into()]
        } else {
            config::filtered(self, runtime)
        }
    }

    /// Of the host's variables, only the terminal's kind is passed on.
    fn all_variables(&self, proxy: u16) -> Vec<String> {
        let mut all = BTreeMap::new();
        let terminal = ["TERM", "COLORTERM"].into_iter().filter(|_| self.has_terminal);
        all.extend(terminal.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))));
        all.extend(self.variables.iter().cloned());
        all.extend(self.gateway.client_variables(proxy, CERTIFICATES));
        all.extend(
            self.image
                .variables
                .iter()
                .filter_map(|line| line.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        );
        all.extend(self.gateway.variables());
        all.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}
