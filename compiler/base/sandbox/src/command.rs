//! The worker's side of running a command in a tree.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};

use envc_error::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::emulate::Supervisor;
use crate::limits::cgroup::{self, Controller};
use crate::limits::{Limits, Reached, Watch, WatchedGuest};
use crate::{Owner, Owners, channel, init, processor};

const SILENCE_TIMEOUT: Timespec = Timespec { tv_sec: 15 * 60, tv_nsec: 0 };
/// Where [`Start::on_listener`]'s socket listens, on the sandbox's own loopback.
pub const PROXY_PORT: u16 = 3128;
const LINES_KEPT: usize = 2000;
const LONGEST_LINE: usize = 1000;
/// The prefix of the variables that set a build's limits, such as `ENVC_BUILD_MEMORY`.
pub const LIMIT_VARIABLE: &str = "ENVC_BUILD_";

static LIMITS: OnceLock<Limits> = OnceLock::new();

/// For each command that this process runs in a sandbox. Without it, they have the defaults.
pub fn limit_commands(limits: Limits) {
    LIMITS.get_or_init(|| limits);
}

/// A tree whose programs can be run. It must have the folders `/dev` and `/proc`.
pub struct Sandbox<'a> {
    root: PathBuf,
    owners: &'a Owners,
    /// A sealed copy of envc to be the init, so that `/proc/1/exe` does not lead to the host.
    program: File,
    architecture: String,
}

/// How a command starts, if not as root in `/` with no network interface.
#[derive(Clone, Copy, Default)]
pub struct Start<'a> {
    pub user: Owner,
    pub folder: &'a str,
    pub has_loopback: bool,
    /// Gets a socket that listens inside. It is the only way out.
    pub on_listener: Option<&'a dyn Fn(OwnedFd) -> Result<()>>,
}

pub struct Outcome {
    /// The exit code, or 128 plus the signal.
    pub code: i32,
    /// The last lines of standard output and standard error.
    pub output: Vec<String>,
}

impl<'a> Sandbox<'a> {
    /// Fails at once on a machine that cannot run one.
    pub fn new(root: &Path, owners: &'a Owners, architecture: &str) -> Result<Self> {
        let copy = || {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let create = |flags| rustix::fs::memfd_create(init::NAME, flags);
            let mut program =
                File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
            io::copy(&mut File::open("/proc/self/exe")?, &mut program)?;
            let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
            rustix::fs::fcntl_add_seals(&program, seals)?;
            io::Result::Ok(program)
        };
        let program = copy().could_not("prepare the sandbox's first process")?;
        let sandbox =
            Self { root: root.into(), owners, program, architecture: architecture.into() };
        sandbox.run(&[], &[], &mut |_| {}).map(|_| sandbox)
    }

    /// Runs `arguments` as root with only `environment`. When it returns, no process is left.
    pub fn run(
        &self,
        arguments: &[&str],
        environment: &[(&str, &str)],
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Outcome> {
        self.run_with(Start::default(), arguments, environment, on_line)
    }

    pub fn run_with(
        &self,
        start: Start,
        arguments: &[&str],
        environment: &[(&str, &str)],
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Outcome> {
        if let Some(program) = arguments.first() {
            processor::provide(&self.architecture)?;
            tracing::debug!("waiting for {program} in the build sandbox");
        }
        let (mut child, control, output) =
            self.start(start, arguments, environment).could_not("start the sandbox")?;
        let init = Pid::from_child(&child);
        let stop = move || _ = rustix::process::kill_process(init, Signal::KILL);
        let mut cgroups = Vec::new();
        let watch = self.limit(child.id(), &control, &mut cgroups);
        let outcome = std::thread::scope(|scope| {
            let watch = watch.clone().inspect_err(|_| stop())?;
            let mut passed = channel::receive_outcome(&control)?;
            watch.start(move |_| stop()).could_not("watch the sandbox").inspect_err(|_| stop())?;
            if let Some((serve, listener)) =
                start.on_listener.and_then(|f| Some((f, passed.pop()?)))
            {
                serve(listener).inspect_err(|_| stop())?;
            }
            // The seccomp listener and the root, if ownership is emulated.
            let passed = <[OwnedFd; 2]>::try_from(passed);
            let supervisor = passed.ok().map(|[listener, root]| {
                scope.spawn(move || Supervisor::run(listener, &root, self.owners, stop))
            });
            let output = read_lines(output, on_line);
            if output.is_err() {
                stop();
            }
            // It is not reaped yet, so `stop` cannot reach another process that gets its id.
            let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let seen =
                rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(init), ended));
            let reached = watch.finish(matches!(seen, Ok(Some(it)) if it.exit_status() == Some(0)));
            let status = child.wait().could_not("wait for the sandbox");
            if let Some(supervisor) = supervisor {
                supervisor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            let (output, code) = (output?, init::exit_code(status?));
            match reached {
                Some(reached) => Err(stopped(reached, &output)),
                None => Ok(Outcome { output, code }),
            }
        });
        watch.iter().for_each(|watch| _ = watch.finish(true));
        let _ = child.wait();
        cgroup::release(&mut cgroups);
        outcome
    }

    /// Applies the limits to the init with this `pid`, and lets it continue.
    fn limit(&self, pid: u32, control: &OwnedFd, cgroups: &mut Vec<PathBuf>) -> Result<Arc<Watch>> {
        let limits = LIMITS.get().copied().unwrap_or_default();
        let held = cgroup::apply(&limits, &Controller::ALL, pid, cgroups);
        let held = held.with_rlimit(limits.process_ceiling());
        let steps = held.own_steps.clone();
        let watch = Watch::new(WatchedGuest::new(limits, held, pid, vec![self.root.clone()]));
        let go_on = || channel::send_descriptors(control, &serde_json::to_vec(&steps)?, &[]);
        go_on().could_not("start the sandbox").map(|()| watch)
    }

    fn start(
        &self,
        start: Start,
        arguments: &[&str],
        environment: &[(&str, &str)],
    ) -> io::Result<(Child, OwnedFd, PipeReader)> {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (control, their_control) =
            rustix::net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
        let (output, their_output) = io::pipe()?;
        let options = init::InitOptions {
            emulated: self.owners.are_emulated(),
            user: (start.user.uid, start.user.gid),
            folder: start.folder.into(),
            has_loopback: start.has_loopback,
            listens: start.on_listener.is_some(),
        };
        let child = Command::new(format!("/proc/self/fd/{}", self.program.as_raw_fd()))
            .arg0(init::NAME)
            .arg(serde_json::to_string(&options)?)
            .args(arguments)
            // The tree's place is not an argument, since the guest can read those.
            .current_dir(&self.root)
            .env_clear()
            .envs(environment.iter().map(|(name, value)| (format!("{}{name}", init::GUEST), value)))
            .stdin(their_control)
            .stderr(their_output.try_clone()?)
            .stdout(their_output)
            .spawn()?;
        Ok((child, control, output))
    }
}

fn stopped(reached: Reached, output: &[String]) -> Error {
    let variable = format!("{LIMIT_VARIABLE}{}", reached.resource.name().to_uppercase());
    Error::outside(format!("a script {reached}, and was stopped"))
        .details(output[output.len().saturating_sub(20)..].iter().cloned())
        .help(reached.help(&variable))
}

fn read_lines(mut output: PipeReader, on_line: &mut dyn FnMut(&str)) -> Result<Vec<String>> {
    let (mut kept, mut line, mut buffer) = (VecDeque::new(), Vec::new(), [0; 8192]);
    loop {
        let wait = || {
            rustix::event::poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&SILENCE_TIMEOUT))
        };
        if rustix::io::retry_on_intr(wait).could_not("wait for the sandbox")? == 0 {
            return Err(Error::outside("a script printed nothing for 15 minutes, and was stopped")
                .details(kept.split_off(kept.len().saturating_sub(20)))
                .help("it may be waiting for input, a service or the network"));
        }
        let count = output.read(&mut buffer).could_not("read the sandbox's output")?;
        let unfinished: &[u8] = if count == 0 && !line.is_empty() { b"\n" } else { b"" };
        for byte in buffer[..count].iter().chain(unfinished) {
            if *byte == b'\n' {
                let text =
                    String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end().to_owned();
                on_line(&text);
                kept.drain(..kept.len().saturating_sub(LINES_KEPT));
                kept.push_back(text);
            } else if line.len() < LONGEST_LINE {
                line.push(*byte);
            }
        }
        if count == 0 {
            return Ok(kept.into());
        }
    }
}
