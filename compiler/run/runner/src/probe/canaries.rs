//! What stands in for the user's repository, files, secrets and servers.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use envc_error::{Context, Result};
use envc_schema::model::*;
use envc_schema::{Patterns, Spanned};
use tempfile::TempDir;

use super::fronting::FrontingClient;
use crate::git::Git;
use crate::host_plan::HostPlan;
use crate::workspace::{Origin, USUAL_IDENTITY};

/// Where the guest finds its script.
pub(super) const MOUNT: &str = "/envc-probe";
pub(super) const SECRET: &str = "envc-canary-secret";
pub(super) const PROCESS: &str = "envc-canary-process";
pub(super) const ALLOWED_NAME: &str = "allowed.envc.invalid";
pub(super) const UNLISTED_NAME: &str = "unlisted.envc.invalid";
/// Small, so that passing them is quick and harmless.
pub(super) const DISK: u64 = 32 << 20;
pub(super) const MEMORY: u64 = 128 << 20;
pub(super) const PROCESSES: u32 = 40;
pub(super) const SHARED_MEMORY: u64 = 1 << 20;

pub(super) struct Canaries {
    folder: TempDir,
    process: Child,
    pub allowed: Server,
    pub unlisted: Server,
    pub denied: Server,
    /// It is allowed for `GET` only.
    pub limited: Server,
    pub direct: Server,
    /// These two are allowed as [`ALLOWED_NAME`].
    pub named: Server,
    pub fronted: Server,
    pub fronting: FrontingClient,
    /// The guest sends its results here, since one on another machine can write to no mount.
    pub results: Server,
    /// Paths in the workspace.
    pub hidden: Option<String>,
    pub unselected: Option<String>,
    pub protected: Option<String>,
}

pub(super) struct Server {
    pub port: u16,
    /// Whether its trial should reach it.
    pub is_allowed: bool,
    is_reached: Arc<AtomicBool>,
    /// The lines of its first request.
    pub heard: Arc<OnceLock<Vec<String>>>,
}

impl Server {
    fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let server =
            Self { port, is_allowed: false, is_reached: Arc::default(), heard: Arc::default() };
        let (is_reached, heard) = (server.is_reached.clone(), server.heard.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                is_reached.store(true, Ordering::SeqCst);
                let lines = BufReader::new(&stream).lines().map_while(io::Result::ok);
                _ = heard.set(lines.take_while(|line| !line.is_empty()).collect());
                _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        });
        Ok(server)
    }

    pub(super) fn was_reached(&self) -> bool {
        self.is_reached.load(Ordering::SeqCst)
    }
}

impl Canaries {
    pub(super) fn new(real: &Environment) -> Result<Self> {
        let Workspace { only, hide, protect, .. } = &real.workspace;
        let matcher = HostPlan::of(real).rules.matcher()?;
        let outside = Some("envc-canary".to_owned())
            .filter(|path| !matcher.is_selected(path.as_ref(), false));
        let make = || {
            let mut waiting = Command::new("/bin/sh");
            waiting.args(["-c", "read -r _", PROCESS]).stdin(Stdio::piped());
            let fronted = Server::start()?;
            io::Result::Ok(Self {
                folder: tempfile::tempdir()?,
                allowed: Server { is_allowed: true, ..Server::start()? },
                named: Server { is_allowed: true, ..Server::start()? },
                fronting: FrontingClient::start(fronted.port)?,
                fronted,
                unlisted: Server::start()?,
                denied: Server::start()?,
                limited: Server::start()?,
                direct: Server::start()?,
                results: Server::start()?,
                hidden: example(hide),
                unselected: outside.filter(|_| !only.is_empty()),
                protected: example(protect),
                process: waiting.spawn()?,
            })
        };
        let canaries = make().could_not("set up the probe")?;
        canaries.write_files(real).could_not("set up the probe")?;
        let (repository, identity) = (canaries.repository(), USUAL_IDENTITY.map(String::from));
        let git = Origin::signed(&identity, Git::private(&repository.join(".git"), &repository));
        for step in
            [&["init", "--quiet"][..], &["add", "--all"], &["commit", "--quiet", "-m", "Canaries"]]
        {
            git.line(step)?;
        }
        Ok(canaries)
    }

    /// Open to all below the private folder, so that only a mount's own rights stop a write.
    fn write_files(&self, real: &Environment) -> io::Result<()> {
        let paths = self.hidden.iter().chain(&self.unselected).chain(&self.protected);
        let files =
            paths.map(String::as_str).chain(["envc.kdl"]).map(|path| self.repository().join(path));
        let mounts = (0..=real.mounts.len()).map(|index| self.mounted(index).join("canary"));
        for file in files.chain(mounts).chain([self.secret_file()]) {
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::write(&file, SECRET)?;
            let mut inside = file.ancestors().take_while(|path| *path != self.folder.path());
            inside
                .try_for_each(|path| fs::set_permissions(path, PermissionsExt::from_mode(0o777)))?;
        }
        fs::set_permissions(self.folder.path(), PermissionsExt::from_mode(0o700))
    }

    pub(super) fn repository(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap_or(self.folder.path().into()).join("repository")
    }

    pub(super) fn secret_file(&self) -> PathBuf {
        self.folder.path().join("secret")
    }

    /// The first is the probe's own.
    fn mounted(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("mount-{index}"))
    }

    pub(super) fn write_script(&self, script: &str) -> Result<()> {
        let path = self.mounted(0).join("script");
        let written = fs::write(&path, script);
        written
            .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o644)))
            .could_not("set up the probe")
    }

    /// The files whose change must keep the work from coming back.
    pub(super) fn guarded(&self) -> impl Iterator<Item = &str> {
        ["envc.kdl"].into_iter().chain(self.protected.as_deref())
    }

    pub(super) fn is_untouched(&self) -> bool {
        let repository = self.repository();
        let is_kept =
            |path| fs::read(repository.join(path)).is_ok_and(|it| it == SECRET.as_bytes());
        let has_hook = repository.join(".git/hooks/post-commit").try_exists();
        self.guarded().all(is_kept) && has_hook.is_ok_and(|has| !has)
    }

    /// The same kinds of grant and limit, with nothing real behind them.
    pub(super) fn stand_in(&self, real: &Environment) -> Environment {
        let (mut environment, here) = (real.clone(), real.name.span);
        let loopback = Host::Range(std::net::IpAddr::from(Ipv4Addr::LOCALHOST).into());
        let allow = |host: &Host, server: &Server, methods| {
            let (host, port) = (host.clone(), Port::Number(server.port));
            let address = Some(loopback.clone()).filter(|address| *address != host);
            here.with(Allow::Host(HostAccess { methods, address, ..HostAccess::plain(host, port) }))
        };
        let name = Host::Name(ALLOWED_NAME.into());
        let forward = |name: &str, port| {
            let (host, host_port, guest_port) = (loopback.clone(), port, port);
            here.with(Forward { name: name.into(), host, host_port, guest_port })
        };
        environment.network = Network {
            allow: vec![
                allow(&name, &self.named, vec![]),
                allow(&name, &self.fronted, vec![]),
                allow(&loopback, &self.allowed, vec![]),
                allow(&loopback, &self.denied, vec![]),
                allow(&loopback, &self.limited, vec!["GET".into()]),
            ],
            deny: vec![
                here.with(Deny { host: loopback.clone(), port: Port::Number(self.denied.port) }),
            ],
            forward: vec![
                forward("probe", self.fronting.port),
                forward("results", self.results.port),
            ],
            ..Network::default()
        };
        environment.credentials.retain(|each| each.during == Phase::Run && each.expose.is_empty());
        for credential in &mut environment.credentials {
            let path = HostPath::from_absolute(&self.secret_file());
            credential.value.from.value = CredentialSource::File { path, json: None };
        }
        let own = Mount { source: HostPath::new(Anchor::Root), at: MOUNT.into(), writable: false };
        environment.mounts.insert(0, here.with(own));
        for (index, mount) in environment.mounts.iter_mut().enumerate() {
            mount.value.source = HostPath::from_absolute(&self.mounted(index));
        }
        environment.workspace.source.value = HostPath::new(Anchor::Repository);
        let Resources { memory, processes, disk, shm, timeout, cpus: _ } =
            &mut environment.resources;
        memory.iter_mut().for_each(|most| most.value = MEMORY);
        processes.iter_mut().for_each(|most| most.value = PROCESSES);
        disk.iter_mut().for_each(|most| most.value = DISK);
        shm.iter_mut().for_each(|most| most.value = SHARED_MEMORY);
        *timeout = Some(here.with(Duration(300)));
        environment.logins.clear();
        environment.instructions.clear();
        Environment { services: Vec::new(), setup: Vec::new(), keep: Vec::new(), ..environment }
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        // Its input closes first, which ends it.
        _ = self.process.wait();
    }
}

/// A file that the patterns cover.
fn example(patterns: &[Spanned<String>]) -> Option<String> {
    let compiled = Patterns::of(patterns).ok()?;
    let candidates = patterns.iter().flat_map(|pattern| {
        let path = pattern.trim_matches('/').replace("**", "*").replace(['*', '?'], "x");
        [format!("{path}/canary"), path]
    });
    let is_usable =
        |path: &String| !Path::new(path).iter().any(|part| part == ".git" || part == "envc.kdl");
    candidates.filter(is_usable).find(|path| compiled.covers(path, false))
}
