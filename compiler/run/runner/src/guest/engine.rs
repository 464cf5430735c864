//! A guest in a container of Docker's or Podman's. The engine sees no variable, secret or output.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_monitor::{MonitorPlan, PlacedFile};
use envc_sandbox::limits::cgroup::{self, Controller};
use envc_sandbox::limits::{Limits, OOM_SCORE};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_store::Digest;
use rustix::process::{Resource, getegid, geteuid, getrlimit};

use super::{CERTIFICATES, Guest, is_real_root};
use crate::{Runtime, Task};

/// The guest init is root, with only what it takes to start, watch and stop the user's processes.
const FLAGS: &str = "run --rm --interactive --pull=never --network=none --log-driver=none \
    --no-healthcheck --init=false --user=0:0 --workdir=/ --hostname=envc --add-host=envc:127.0.0.1 \
    --sysctl=net.ipv4.ip_unprivileged_port_start=0 --tmpfs=/run/envc:mode=755 --ipc=private \
    --security-opt=no-new-privileges --security-opt=label=disable --cap-drop=ALL --cap-add=CHOWN \
    --cap-add=DAC_OVERRIDE --cap-add=KILL --cap-add=SETGID --cap-add=SETPCAP --cap-add=SETUID \
    --cap-add=SYS_PTRACE";
const LONGEST_STOP: Duration = Duration::from_secs(10);
const MOST_LINES: usize = 20;

/// The id that the engine has for an image, after loading `archive` if need be. An engine knows
/// an image by one of its `digests`, so no tag is trusted.
pub fn image_in(
    runtime: Runtime,
    digests: [Digest; 2],
    archive: impl FnOnce() -> Result<PathBuf>,
) -> Result<String> {
    let (program, name) = (runtime.program()?, runtime.name());
    let ask = |words: &[&str]| {
        let output = Command::new(&program).args(words).stdin(Stdio::null()).output();
        let output = output.could_not(format_args!("run {name}"))?;
        let failed = Error::outside(format!("`{name} {}` failed", words[0]))
            .details(last_lines(&output.stderr))
            .help(format!("`{name} info` must work for your user"));
        if output.status.success() { Ok(()) } else { Err(failed) }
    };
    let known =
        || digests.iter().map(Digest::to_string).find(|id| ask(&["image", "inspect", id]).is_ok());
    if let Some(id) = known() {
        return Ok(id);
    }
    ask(&["version"])?;
    ask(&["load", "--quiet", "--input", &archive()?.to_string_lossy()])?;
    known().ok_or_else(|| {
        Error::outside(format!("{name} has loaded the image under another id"))
            .help("use another runtime")
    })
}

pub(super) struct Engine<'a> {
    pub kind: Runtime,
    pub command: &'a [String],
    pub image: &'a str,
}

/// Not yet started.
#[derive(Clone)]
pub(crate) struct Container {
    engine: Vec<String>,
    name: String,
    arguments: Vec<String>,
    /// Podman leaves a file in its working folder when memory runs out.
    folder: PathBuf,
}

pub(crate) struct Started {
    container: Container,
    client: Child,
    messages: File,
}

impl Engine<'_> {
    /// Takes the mounts out of `launch`, since the engine makes them.
    pub(super) fn complete(
        &self,
        launch: &mut Launch,
        mut plan: MonitorPlan,
        guest: &Guest,
        task: &Task,
    ) -> Result<Container> {
        let image_ids = plan.guest.ids;
        let mut arguments = Vec::from_iter(FLAGS.split_whitespace().map(str::to_owned));
        // What the guest writes must be the user's own, to hand back and to remove.
        if self.kind == Runtime::Podman && !is_real_root() {
            arguments.push(format!("--userns=keep-id:uid={},gid={}", image_ids.0, image_ids.1));
        } else {
            arguments.push("--userns=host".into());
            if !is_real_root() {
                plan.guest.ids = (geteuid().as_raw(), getegid().as_raw());
            }
        }
        let limits = crate::limits::declared(&guest.environment.resources);
        let ceiling = u32::try_from(limits.process_ceiling()).unwrap_or(u32::MAX);
        plan.guest.processes = plan.guest.processes.map(|_| ceiling);
        arguments.push(format!("--shm-size={}", plan.guest.shared_memory));
        arguments.extend(self.limits(&limits));

        let (init, command) = plan.guest_init(&task.folder)?;
        let (mut files, mut mounts) = (Vec::new(), Vec::<Mount>::new());
        for Mount { at, what, writable } in
            std::mem::take(&mut launch.mounts).into_iter().chain(init)
        {
            match what {
                Mounted::Bytes(_) if mounts.iter().any(|outer| at.starts_with(&outer.at)) => {
                    return Err(Error::input(format!(
                        "target-cannot-enforce: {} cannot put `{}` inside a mount",
                        self.kind.name(),
                        at.display()
                    ))
                    .help("choose a path outside the workspace and the mounts"));
                }
                Mounted::Bytes(_) if at == Path::new("/etc/hosts") => {}
                Mounted::Bytes(bytes) => {
                    files.push(PlacedFile { extends: at == Path::new(CERTIFICATES), at, bytes })
                }
                what => {
                    let what = on_host(what, &at, &mounts, task, launch.owner);
                    let what =
                        what.could_not(format_args!("mount {} in the guest", at.display()))?;
                    mounts.push(Mount { at, what, writable });
                }
            }
        }
        arguments.extend(mounts.iter().map(flag));
        let rights = mounts.into_iter().map(|mount| (mount.at, mount.writable)).collect();
        let home = guest.environment.user.home().into();
        plan.guest.container =
            Some(envc_monitor::ContainerPlan { files, image_ids, home, rights, cpus: limits.cpus });
        launch.config = serde_json::to_string(&plan).could_not("describe the container")?;

        let unique = Digest::of(format!("{} {}", task.folder.display(), jiff::Timestamp::now()));
        let name = format!("envc-{}-{}", task.record.name, &unique.hex()[..8]);
        arguments.extend([
            format!("--name={name}"),
            format!("--entrypoint={}", command[0]),
            self.image.into(),
        ]);
        arguments.extend_from_slice(&command[1..]);
        // The guest init ignores this. It tells the host which processes are the task's.
        arguments.push(name.clone());
        Ok(Container { engine: self.command.into(), name, arguments, folder: task.folder.clone() })
    }

    fn limits(&self, limits: &Limits) -> Vec<String> {
        // Docker only warns of a limit that it cannot apply, but Podman may not start.
        let can = |controller| self.kind == Runtime::Docker || cgroup::is_offered(controller);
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
        let pids = fs::read_to_string("/proc/sys/kernel/pid_max")
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let ceiling = (!has_cgroup).then(|| limits.process_ceiling());
        let processes =
            [getrlimit(Resource::Nproc).maximum, pids, ceiling].into_iter().flatten().min();
        for (name, most) in [("nofile", getrlimit(Resource::Nofile).maximum), ("nproc", processes)]
        {
            let most = most.filter(|_| self.kind == Runtime::Podman);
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
    let beneath = earlier.iter().rev().find_map(|outer| match &outer.what {
        Mounted::Host(path) => Some(path.join(at.strip_prefix(&outer.at).ok()?)),
        _ => None,
    });
    let path = match (what, beneath) {
        (Mounted::Host(path), _) | (Mounted::Itself, Some(path)) => path,
        (Mounted::Own(path) | Mounted::Given(path), _) => {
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
    match what {
        Mounted::Host(path) => {
            format!(
                "--mount=type=bind,{},{target}{}",
                field("source", path),
                if *writable { "" } else { ",readonly" }
            )
        }
        _ => format!("--mount=type=tmpfs,tmpfs-mode=555,{target}"),
    }
}

impl Container {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Asks for the size of the container's own layer, which only the engine can read.
    pub(crate) fn layer_size(&self) -> impl Fn() -> Option<u64> + use<> {
        let container = Self { arguments: Vec::new(), ..self.clone() };
        move || {
            let mut command = container.command();
            command.args(["container", "inspect", "--size", "--format={{json .SizeRw}}"]);
            let output = command.arg(&container.name).stdin(Stdio::null()).output().ok()?;
            serde_json::from_slice(&output.stdout).ok()
        }
    }

    /// On the monitor's first connection. The container ends when that closes, and the engine's
    /// client holds `lock` until then.
    pub(crate) fn start(self, monitor: &UnixListener, lock: &File) -> Result<Started> {
        let start = || {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
            if poll(&mut [PollFd::new(monitor, PollFlags::IN)], Some(&patience))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let (line, messages) = (OwnedFd::from(monitor.accept()?.0), tempfile::tempfile()?);
            let mut command = self.command();
            command.args(&self.arguments).stdin(line.try_clone()?).stdout(line);
            // Unlike the original, this copy is inherited.
            let _held = rustix::io::dup(lock)?;
            io::Result::Ok((command.stderr(messages.try_clone()?).spawn()?, messages))
        };
        let (client, messages) = start().could_not(format_args!("start {}", self.engine[0]))?;
        Ok(Started { container: self, client, messages })
    }

    /// In a process group of its own, which Ctrl-C does not reach.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.engine[0]);
        command.args(&self.engine[1..]).current_dir(&self.folder).process_group(0);
        command
    }
}

impl Started {
    /// Returns once the container is gone, with the last that the engine and the guest init said.
    pub(crate) fn stop(mut self) -> Vec<String> {
        let asked = Instant::now();
        while self.client.try_wait().is_ok_and(|ended| ended.is_none()) {
            if asked.elapsed() > LONGEST_STOP {
                _ = self.client.kill().and_then(|()| self.client.wait());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // A client that failed may have left the container behind.
        if !self.client.wait().is_ok_and(|status| status.success()) {
            let mut remove = self.container.command();
            _ = remove.args(["rm", "--force", &self.container.name]).stdin(Stdio::null()).output();
        }
        let mut said = Vec::new();
        _ = self
            .messages
            .rewind()
            .and_then(|()| self.messages.take(1 << 20).read_to_end(&mut said));
        last_lines(&said)
    }
}

fn last_lines(bytes: &[u8]) -> Vec<String> {
    let mut lines = Vec::from_iter(String::from_utf8_lossy(bytes).lines().map(str::to_owned));
    lines.split_off(lines.len().saturating_sub(MOST_LINES))
}
