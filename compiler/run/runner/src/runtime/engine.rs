//! A guest in a container of Docker's or Podman's. The engine sees no variable, secret or output.

mod elsewhere;

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_lints::Target;
use envc_monitor::ContainerPlan;
use envc_reporter::{Reporter, waiting_for};
use envc_sandbox::limits::cgroup::{self, Controller};
use envc_sandbox::limits::{Limits, OOM_SCORE, Processes, WatchedGuest};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_schema::grants::Promise;
use envc_store::Digest;
use rustix::process::{Resource, getegid, geteuid, getrlimit};

use super::{Driver, ImageForms, Runtime, cannot_hold, find_program, monitored, runc};
use crate::guest::{Guest, is_real_root};
use crate::record::Running;
use crate::{Task, TaskOptions, Tasks};

/// The guest init is root, with only what it takes to start, watch and stop the user's processes.
/// It gives up NET_ADMIN once the loopback has its address.
const FLAGS: &str = "run --rm --interactive --pull=never --network=none --log-driver=none \
    --no-healthcheck --init=false --user=0:0 --workdir=/ --hostname=envc --add-host=envc:127.0.0.1 \
    --sysctl=net.ipv4.ip_unprivileged_port_start=0 --tmpfs=/run/envc:mode=755 --ipc=private \
    --security-opt=no-new-privileges --security-opt=label=disable --cap-drop=ALL --cap-add=CHOWN \
    --cap-add=DAC_OVERRIDE --cap-add=KILL --cap-add=SETGID --cap-add=SETPCAP --cap-add=SETUID \
    --cap-add=SYS_PTRACE --cap-add=NET_ADMIN";
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_LINES: usize = 20;

pub const DOCKER: Engine = Engine { name: "docker", package: "docker.io", is_podman: false };
pub(super) const PODMAN: Engine = Engine { name: "podman", package: "podman", is_podman: true };

#[derive(Clone, Copy)]
pub struct Engine {
    name: &'static str,
    package: &'static str,
    is_podman: bool,
}

#[derive(Default)]
struct EngineDriver {
    container: Container,
    is_podman: bool,
    image: String,
    limits: Limits,
    shared_memory: Option<u64>,
    records_reads: bool,
    /// Those of the engine's `run`.
    arguments: Vec<String>,
    /// The engine's client, and the file that has its messages.
    client: Option<(Child, File)>,
}

#[derive(Clone, Default)]
struct Container {
    /// The program with its global options.
    engine: Vec<String>,
    name: String,
    /// Podman leaves a file in its working folder when memory runs out.
    folder: PathBuf,
}

impl Engine {
    /// The id that the engine has for an image, after loading `archive` if need be. An engine knows
    /// an image by one of its `digests`, so no tag is trusted.
    pub fn load(
        &self,
        digests: [Digest; 2],
        archive: impl FnOnce() -> Result<PathBuf>,
        reporter: &dyn Reporter,
    ) -> Result<String> {
        self.pull_or_load(digests, || Ok(None), archive, reporter)
    }

    /// The same, but it first has the engine pull the reference that `in_cache` gives.
    fn pull_or_load(
        &self,
        digests: [Digest; 2],
        in_cache: impl FnOnce() -> Result<Option<String>>,
        archive: impl FnOnce() -> Result<PathBuf>,
        reporter: &dyn Reporter,
    ) -> Result<String> {
        let (program, name) = (self.program()?, self.name);
        let ask = |words: &[&str]| {
            tracing::debug!("waiting for `{name} {}`", words.join(" "));
            let output = Command::new(&program).args(words).stdin(Stdio::null()).output();
            let output = output.could_not(format_args!("run {name}"))?;
            let failed = Error::outside(format!("`{name} {}` failed", words[0]))
                .details(last_lines(&output.stderr))
                .help(format!("`{name} info` must work for your user"));
            if output.status.success() { Ok(()) } else { Err(failed) }
        };
        let known = || {
            digests.iter().map(Digest::to_string).find(|id| ask(&["image", "inspect", id]).is_ok())
        };
        if let Some(id) = known() {
            return Ok(id);
        }
        ask(&["version"])?;
        if let Some(reference) = in_cache()? {
            reporter.status("Pulling", &format_args!("{reference} into {name}"));
            let pull = || ask(&["pull", "--quiet", &reference]);
            // The engine may not reach the registry, or have no login for it.
            if let Err(error) = waiting_for(&format!("{name} to pull the image"), pull) {
                reporter.status("Missed", &format_args!("{error}: {}", error.details.join(" ")));
            }
            if let Some(id) = known() {
                return Ok(id);
            }
        }
        reporter.status("Loading", &format_args!("the image into {name}"));
        waiting_for(&format!("{name} to load the image"), || {
            ask(&["load", "--quiet", "--input", &archive()?.to_string_lossy()])
        })?;
        known().ok_or_else(|| {
            Error::outside(format!("{name} has loaded the image under another id"))
                .help("use another runtime")
        })
    }
}

impl Runtime for Engine {
    fn name(&self) -> &'static str {
        self.name
    }

    fn target(&self) -> Target {
        Target::ENGINE
    }

    fn program(&self) -> Result<PathBuf> {
        find_program(self.name, self.package)
    }

    fn maps_owners(&self) -> bool {
        false
    }

    fn guest_ids(&self, of_image: (u32, u32)) -> (u32, u32) {
        let keeps_them = self.is_podman || is_real_root();
        if keeps_them { of_image } else { (geteuid().as_raw(), getegid().as_raw()) }
    }

    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        _: &Tasks,
        reporter: &dyn Reporter,
    ) -> Result<PathBuf> {
        self.pull_or_load(image.digests(), || image.in_cache(), || image.archive(), reporter)
            .map(PathBuf::from)
    }

    fn if_elsewhere(&self, image: &Path, tasks: &Tasks) -> Result<Option<&'static dyn Runtime>> {
        elsewhere::detect(*self, image, tasks)
    }

    fn drivers(&self, options: &TaskOptions, _: &Tasks) -> Result<Vec<Box<dyn Driver>>> {
        let program = self.program()?.display().to_string();
        // Podman's usual runtime, crun, does not start on every machine.
        let has_runc = self.is_podman && runc::RUNC.program().is_ok();
        let with_runc = has_runc.then(|| vec![program.clone(), "--runtime=runc".into()]);
        let commands = [vec![program]].into_iter().chain(with_runc);
        commands.map(|engine| Ok(Box::new(self.driver(engine, options)?) as _)).collect()
    }
}

impl Engine {
    fn driver(&self, engine: Vec<String>, options: &TaskOptions) -> Result<EngineDriver> {
        use Promise::*;
        let mut it = EngineDriver { is_podman: self.is_podman, ..EngineDriver::default() };
        (it.container.engine, it.image) = (engine, options.image.place.display().to_string());
        for promise in options.environment.grants().promises {
            match promise.value {
                Cpus(count) => it.limits.cpus = Some(count),
                Memory(bytes) => it.limits.memory = Some(bytes),
                Processes(count) => it.limits.processes = Some(count.into()),
                Disk(bytes) => it.limits.disk = Some(bytes),
                SharedMemory(bytes) => it.shared_memory = Some(bytes),
                RecordReads => it.records_reads = true,
                // `FLAGS` gives it no network. The guest init reports commands and saves files.
                ClosedNetwork | RecordCommands | Keep(_) => {}
                // The image and the `HostPlan` hold these.
                User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_)
                | Deny(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_) | EndExposure(_)
                | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules | Branch(_)
                | Collect(_) | Mount(_) | Login(_) | Instructions(_) | RecordConnections
                | Timeout(_) => {}
                Isolation(_) | GuestPrivilege(_) | HostPrivilege(_) | Confine(_) => {
                    return Err(cannot_hold(self.target(), &promise));
                }
            }
        }
        Ok(it)
    }
}

impl Driver for EngineDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_monitored(&self) -> bool {
        true
    }

    /// Takes the mounts out of `launch`, since the engine makes them.
    fn configure(
        &mut self,
        guest: &Guest,
        launch: &mut Launch,
        watched: &mut WatchedGuest,
    ) -> Result<Running> {
        let (Guest { task, ids: image_ids, .. }, limits) = (guest, self.limits);
        let mut plan = monitored::plan(launch, guest, self.records_reads)?;
        let mut arguments = Vec::from_iter(FLAGS.split_whitespace().map(str::to_owned));
        // What the guest writes must be the user's own, to hand back and to remove.
        if self.is_podman && !is_real_root() {
            arguments.push(format!("--userns=keep-id:uid={},gid={}", image_ids.0, image_ids.1));
        } else {
            arguments.push("--userns=host".into());
            plan.guest.ids = guest.options.runtime.guest_ids(*image_ids);
        }
        // The guest init checks that the engine has applied these.
        let ceiling = u32::try_from(limits.process_ceiling()).unwrap_or(u32::MAX);
        (plan.guest.memory, plan.guest.processes) =
            (limits.memory, limits.processes.map(|_| ceiling));
        let shared_memory = self.shared_memory.unwrap_or(plan.guest.shared_memory);
        arguments.push(format!("--shm-size={shared_memory}"));
        arguments.extend(self.limit_flags());

        let (init, command) = plan.guest_init(&task.folder)?;
        let all = std::mem::take(&mut launch.mounts).into_iter().chain(init).collect();
        let name = if self.is_podman { PODMAN.name } else { DOCKER.name };
        let ((files, others), mut mounts) = (monitored::split_files(all, name)?, Vec::new());
        for Mount { at, what, writable } in others {
            let what = on_host(what, &at, &mounts, task, launch.owner);
            let what = what.could_not(format_args!("mount {} in the guest", at.display()))?;
            mounts.push(Mount { at, what, writable });
        }
        arguments.extend(mounts.iter().map(flag));
        let rights = mounts.into_iter().map(|mount| (mount.at, mount.writable)).collect();
        let (image_ids, home) = (*image_ids, guest.options.environment.user.home().into());
        plan.guest.container = Some(ContainerPlan {
            files,
            image_ids,
            home,
            rights,
            cpus: limits.cpus,
            is_remote: false,
        });
        launch.config = serde_json::to_string(&plan).could_not("describe the container")?;

        let unique = Digest::of(format!("{} {}", task.folder.display(), jiff::Timestamp::now()));
        let name = format!("envc-{}-{}", task.record.name, &unique.hex()[..8]);
        arguments.extend([format!("--name={name}"), format!("--entrypoint={}", command[0])]);
        arguments.extend([&self.image].into_iter().chain(&command[1..]).cloned());
        // The guest init ignores this. It tells the host which processes are the task's.
        arguments.push(name.clone());
        watched.processes = Processes::Marked(name.clone());
        (self.container.name, self.container.folder) = (name, task.folder.clone());
        let container = self.container.clone();
        watched.layer_size = Some(Box::new(move || container.layer_size()));
        self.arguments = arguments;
        Ok(monitored::running(guest))
    }

    /// On the monitor's first connection. The container ends when that closes.
    fn start(&mut self, monitor: &UnixListener, lock: &File) -> Result<()> {
        let start = || {
            let line = OwnedFd::from(monitored::first_connection(monitor)?);
            let messages = tempfile::tempfile()?;
            let mut command = self.container.command();
            command.args(&self.arguments).stdin(line.try_clone()?).stdout(line);
            // Unlike the original, this copy is inherited.
            let _held = rustix::io::dup(lock)?;
            io::Result::Ok((command.stderr(messages.try_clone()?).spawn()?, messages))
        };
        self.client = Some(start().could_not(format_args!("start {}", self.container.engine[0]))?);
        Ok(())
    }

    fn stop(&mut self, task: &Task) -> Option<Error> {
        let ((mut client, mut messages), asked) = (self.client.take()?, Instant::now());
        tracing::debug!("waiting for the container {} to go", self.container.name);
        while client.try_wait().is_ok_and(|ended| ended.is_none()) {
            if asked.elapsed() > STOP_TIMEOUT {
                _ = client.kill().and_then(|()| client.wait());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // A client that failed may have left the container behind.
        if !client.wait().is_ok_and(|status| status.success()) {
            let mut remove = self.container.command();
            _ = remove.args(["rm", "--force", &self.container.name]).stdin(Stdio::null()).output();
        }
        let (mut failure, mut output) = (monitored::failure(task)?, Vec::new());
        _ = messages.rewind().and_then(|()| messages.take(1 << 20).read_to_end(&mut output));
        failure.details.extend(last_lines(&output));
        Some(failure)
    }
}

impl EngineDriver {
    fn limit_flags(&self) -> Vec<String> {
        let limits = &self.limits;
        // Docker only warns of a limit that it cannot apply, but Podman may not start.
        let can = |controller| !self.is_podman || cgroup::is_offered(controller);
        let mut flags = vec![format!("--oom-score-adj={OOM_SCORE}")];
        if let Some(most) =
            limits.memory().filter(|_| limits.memory.is_some() || can(Controller::Memory))
        {
            let (most, swap) = (most.amount(), cgroup::swap_allowance(limits));
            flags.extend([format!("--memory={most}"), format!("--memory-swap={}", most + swap)]);
        }
        flags.extend(limits.cpus.map(|count| format!("--cpus={count}")));
        let has_cgroup = limits.processes.is_some() || can(Controller::Pids);
        flags.extend(has_cgroup.then(|| format!("--pids-limit={}", limits.process_ceiling())));
        // Podman asks for more than it may have, and then does not start. It has lowered its own
        // limit on processes to the number of pids by then.
        let pids = fs::read_to_string("/proc/sys/kernel/pid_max").ok();
        let pids = pids.and_then(|text| text.trim().parse().ok());
        let ceiling = (!has_cgroup).then(|| limits.process_ceiling());
        let processes =
            [getrlimit(Resource::Nproc).maximum, pids, ceiling].into_iter().flatten().min();
        for (name, most) in [("nofile", getrlimit(Resource::Nofile).maximum), ("nproc", processes)]
        {
            let most = most.filter(|_| self.is_podman);
            flags.extend(most.map(|most| format!("--ulimit={name}={most}:{most}")));
        }
        flags
    }
}

/// A path of the host, or else an empty file system in memory.
fn on_host(
    what: Mounted,
    at: &Path,
    earlier: &[Mount],
    task: &Task,
    owner: Option<(u32, u32)>,
) -> io::Result<Mounted> {
    let beneath = earlier.iter().rev().find_map(|outer| {
        let Mounted::Host(path) = &outer.what else { return None };
        Some(path.join(at.strip_prefix(&outer.at).ok()?))
    });
    let path = match (what, beneath) {
        // The clone was given to the guest as it was made.
        (Mounted::Host(path) | Mounted::Own(path), _) | (Mounted::Itself, Some(path)) => path,
        (Mounted::Given(path), _) => {
            owner.map_or(Ok(()), |owner| envc_sandbox::give(&path, owner)).map(|()| path)?
        }
        (_, Some(hidden)) => {
            let (folder, file) =
                (task.folder.join("overlay/folder"), task.folder.join("overlay/file"));
            fs::create_dir_all(&folder).and_then(|()| fs::write(&file, ""))?;
            if hidden.is_dir() { folder } else { file }
        }
        (_, None) => return Ok(Mounted::Nothing),
    };
    path.to_str().ok_or_else(|| io::Error::other("an engine takes only names in UTF-8"))?;
    Ok(Mounted::Host(path))
}

/// Its value is one line of CSV.
fn flag(Mount { at, what, writable }: &Mount) -> String {
    let field = |name: &str, path: &Path| {
        format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""))
    };
    let target = field("target", at);
    let Mounted::Host(path) = what else {
        return format!("--mount=type=tmpfs,tmpfs-mode=555,{target}");
    };
    let rights = if *writable { "" } else { ",readonly" };
    format!("--mount=type=bind,{},{target}{rights}", field("source", path))
}

impl Container {
    /// The size of the container's own layer, which only the engine can read.
    fn layer_size(&self) -> Option<u64> {
        let mut command = self.command();
        command.args(["container", "inspect", "--size", "--format={{json .SizeRw}}"]);
        let output = command.arg(&self.name).stdin(Stdio::null()).output().ok()?;
        serde_json::from_slice(&output.stdout).ok()
    }

    /// In a process group of its own, which Ctrl-C does not reach.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.engine[0]);
        command.args(&self.engine[1..]).current_dir(&self.folder).process_group(0);
        command
    }
}

pub(super) fn last_lines(bytes: &[u8]) -> Vec<String> {
    let mut lines = Vec::from_iter(String::from_utf8_lossy(bytes).lines().map(str::to_owned));
    lines.split_off(lines.len().saturating_sub(MOST_LINES))
}
