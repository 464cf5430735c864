//! The namespaces around one task, and the runtime inside them.
//!
//! The *launcher* makes a network with nothing but loopback, mounts the guest's root, and is
//! process 1 of a PID namespace that holds the runtime and the guest. It ends when its socket to
//! envc closes, and all of them end with it. Its mounts were never the host's, so none is left.

mod as_base64;
mod cgroup_view;
pub(crate) mod mounts;
pub(crate) mod process;
mod sysfs;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use envc_error::{Context, Error, Result};
use rustix::io::FdFlags;
use serde::{Deserialize, Serialize};

use crate::channel;
use crate::limits::cgroup::OwnSteps;
pub use cgroup_view::CgroupView;
pub(crate) use process::{join, main};

pub(crate) const NAME: &str = "envc-launcher";
pub(crate) const JOINER: &str = "envc-joiner";
/// The runtime's bundle and state, as the runtime sees them. They are in memory only, and short
/// enough for a socket's address wherever the task's folder is.
pub const RUN_FOLDER: &str = "/proc/1/cwd";
pub const AUDIT_SOCKET: &str = "audit.sock";
pub const GUEST_ROOT: &str = "rootfs";
/// What a VM's runtime gets in place of the first SIGKILL, so that it can save what is kept.
pub const STOP_NOW: i32 = libc::SIGUSR1;

#[derive(Default, Serialize, Deserialize)]
pub enum Root {
    /// A container's: an overlay on `image`, which is never written. With `keeps_changes`, they
    /// must be on the disk afterwards.
    Overlay { image: PathBuf, keeps_changes: bool },
    /// Only the mounts, which a VM is served. Signals then go to the runtime alone.
    #[default]
    Shared,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Launch {
    pub root: Root,
    /// Gets `upper`, where the guest's changes go, `overlay` and `run`.
    pub folder: PathBuf,
    /// The guest's ids on the host, if envc is root. Otherwise the guest is envc's own user.
    pub owner: Option<(u32, u32)>,
    pub mounts: Vec<Mount>,
    /// With this, the guest gets a `/sys`.
    pub cgroup_view: Option<CgroupView>,
    /// Ports of the guest's loopback that envc answers on.
    pub served: Vec<u16>,
    /// These are among `served`.
    pub direct: crate::network::DirectPorts,
    /// Ports of the guest's loopback that appear on the host's.
    pub published: Vec<u16>,
    /// The bundle's `config.json`.
    pub config: String,
    /// A program whose name starts with `envc-` is a [`helper`].
    pub command: Vec<String>,
}

/// Made in order, at a path of the guest.
#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub at: PathBuf,
    pub what: Mounted,
    pub writable: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Mounted {
    Host(PathBuf),
    /// A folder that envc made for this task, and may give to the guest's user.
    Own(PathBuf),
    /// A folder of this task's that always belongs to the guest's user, as an overlay's changes do.
    Given(PathBuf),
    /// What is there already. A mount point cannot be renamed or removed.
    Itself,
    /// An empty file or folder, matching the type of what it covers.
    Nothing,
    /// A file that never touches the disk, and that every user of the guest can read.
    Bytes(#[serde(with = "as_base64")] Vec<u8>),
    /// The same, for the guest's user alone.
    Secret(#[serde(with = "as_base64")] Vec<u8>),
}

pub struct Launcher {
    child: Child,
    control: UnixStream,
    /// Set this before [`Launcher::launch`].
    pub limits: OwnSteps,
}

/// The standard streams of a runtime. Each that is absent is envc's own.
#[derive(Default)]
pub struct Streams {
    pub input: Option<OwnedFd>,
    pub output: Option<OwnedFd>,
    pub errors: Option<OwnedFd>,
}

impl Streams {
    /// The command gets a session of its own, so that `/dev/tty` is not the user's terminal.
    fn apply_to(self, command: &mut Command) {
        let has_terminal = self.input.as_ref().is_some_and(IsTerminal::is_terminal);
        let stream = |own: Option<OwnedFd>| own.map_or_else(Stdio::inherit, Stdio::from);
        command.stdin(stream(self.input)).stdout(stream(self.output)).stderr(stream(self.errors));
        let detach = move || {
            rustix::process::setsid()?;
            if has_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(())
        };
        // SAFETY: `detach` makes only system calls.
        unsafe { command.pre_exec(detach) };
    }
}

pub struct Sockets {
    /// The runtime connects here with each seccomp listener.
    pub audit: UnixListener,
    /// One for each of [`Launch::served`].
    pub served: Vec<TcpListener>,
}

/// Sends signals to every process of a guest.
pub struct Signals(UnixStream);

impl Launcher {
    /// Starts the process, which waits for [`Launcher::launch`]. It holds `lock` until the last
    /// of the guest is gone.
    pub fn start(lock: &File, streams: Streams) -> Result<Self> {
        let start = || {
            let (control, theirs) = UnixStream::pair()?;
            let passed = [OwnedFd::from(theirs), lock.try_clone()?.into()];
            let mut command = helper(NAME);
            streams.apply_to(&mut command);
            command.args(passed.iter().map(|each| each.as_raw_fd().to_string()));
            let inherit = move || {
                Ok(passed
                    .iter()
                    .try_for_each(|each| rustix::io::fcntl_setfd(each, FdFlags::empty()))?)
            };
            // SAFETY: `fcntl` may be called between fork and exec.
            let child = unsafe { command.pre_exec(inherit) }.spawn()?;
            io::Result::Ok(Self { child, control, limits: OwnSteps::default() })
        };
        start().could_not("start the task's launcher")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<Sockets> {
        channel::send_line(&self.control, &(launch, &self.limits))
            .could_not("configure the task's launcher")?;
        let mut sockets = channel::receive_outcome(&self.control)?.into_iter();
        let audit =
            sockets.next().ok_or_else(|| Error::outside("the task's launcher sent no socket"))?;
        Ok(Sockets { audit: audit.into(), served: sockets.map(Into::into).collect() })
    }

    pub fn signals(&self) -> Result<Signals> {
        self.control.try_clone().map(Signals).could_not("reach the task's launcher")
    }

    /// The runtime's exit code. Nothing of the guest is left when this returns.
    pub fn wait(&mut self) -> Result<i32> {
        self.child.wait().map(crate::init::exit_code).could_not("wait for the task")
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

impl Signals {
    pub fn send(&self, signal: i32) {
        // This fails only if the guest has ended.
        let _ = (&self.0).write_all(&[signal as u8]);
    }
}

/// A command that runs `arguments` beside the runtime of the launcher with this `pid`.
pub fn beside_launcher(pid: u32, arguments: &[String], streams: Streams) -> Command {
    let mut command = helper(JOINER);
    streams.apply_to(&mut command);
    command.arg(pid.to_string()).args(arguments);
    command
}

/// Runs envc itself as the helper process `name`.
pub fn helper(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name);
    command
}
