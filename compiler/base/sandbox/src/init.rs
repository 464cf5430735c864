//! The sandbox's first process. It starts in the tree, with a control socket as standard input.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use envc_error::{Context, Result};
use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};
use serde::{Deserialize, Serialize};

use crate::diagnose::{During, SetupStep};
use crate::network::raise_loopback;
use crate::{PROXY_PORT, channel, checked, filter};

pub(crate) const NAME: &str = "envc-init";
/// Prefixes the name of each variable for the command. Under its own name, `LD_PRELOAD` would act
/// on the init before it is confined.
pub(crate) const GUEST: &str = "GUEST_";

#[derive(Serialize, Deserialize)]
pub(crate) struct InitOptions {
    pub(crate) emulated: bool,
    pub(crate) user: (u32, u32),
    pub(crate) folder: String,
    pub(crate) has_loopback: bool,
    pub(crate) listens: bool,
}

/// The capabilities that installing packages needs. They apply only inside the user namespace.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP);

pub(crate) fn main() -> ! {
    let mut arguments = std::env::args_os().skip(1);
    let options = arguments.next().unwrap_or_default();
    let Ok(options) = serde_json::from_slice::<InitOptions>(options.as_encoded_bytes()) else {
        std::process::exit(1)
    };
    let set_up = await_limits().and_then(|()| become_first_process()).and_then(|()| {
        let listener = listen(&options).could_not("set up the sandbox's loopback")?;
        Ok(confine(options.emulated)?.into_iter().flatten().chain(listener).collect())
    });
    let reported = report(&set_up);
    let is_ready = set_up.is_ok() && reported.is_ok();
    drop(set_up);
    std::process::exit(if is_ready { run(&options, arguments) } else { 1 })
}

/// The worker answers once it has made the cgroups.
fn await_limits() -> Result<()> {
    let limit = || {
        let (text, _) = channel::receive_descriptors(io::stdin())?;
        let steps: crate::limits::cgroup::OwnSteps = serde_json::from_slice(&text)?;
        steps.enter_cgroups()?;
        steps.most_processes.map_or(Ok(()), crate::limits::limit_processes)
    };
    limit().could_not("limit the sandbox")
}

/// Returns only in the child, which is process 1 of new namespaces.
fn become_first_process() -> Result<()> {
    let die_with_parent = || rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    die_with_parent().during(SetupStep::Namespaces)?;
    close_inherited_descriptors(&[]).during(SetupStep::Namespaces)?;
    let namespaces = UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWIPC;
    crate::unshare(namespaces).during(SetupStep::Namespaces)?;
    // SAFETY: this process has one thread, so the child may run any code.
    match checked(unsafe { libc::fork() }).during(SetupStep::Namespaces)? {
        0 => die_with_parent().during(SetupStep::Namespaces),
        child => std::process::exit(wait_for(child)),
    }
}

/// A folder that the user's shell left open would be a way out.
pub(crate) fn close_inherited_descriptors(but: &[i32]) -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let open: Vec<i32> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in
        open.into_iter().filter(|descriptor| *descriptor > 2 && !but.contains(descriptor))
    {
        // SAFETY: nothing in this process owns a descriptor above the standard three yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn listen(options: &InitOptions) -> io::Result<Option<OwnedFd>> {
    if options.has_loopback {
        raise_loopback()?;
    }
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT)).map(OwnedFd::from);
    options.listens.then(bind).transpose()
}

/// Returns the seccomp listener and the new root, if ownership is emulated.
fn confine(emulated: bool) -> Result<Option<[OwnedFd; 2]>> {
    mount_root().during(SetupStep::Mounts)?;
    // Processes only: nothing of the host to read, and no sysctl for a real root to write.
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "proc", "proc", inert, c"subset=pid").during(SetupStep::Proc)?;
    let root = leave_host().during(SetupStep::Mounts)?;
    drop_privileges(emulated).during(SetupStep::Namespaces)?;
    Ok(filter::install(emulated).during(SetupStep::Filter)?.map(|listener| [listener, root]))
}

fn mount_root() -> io::Result<()> {
    use rustix::mount::{MoveMountFlags, OpenTreeFlags};
    crate::jail::make_mounts_private()?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let root = rustix::mount::open_tree(CWD, ".", flags)?;
    rustix::mount::move_mount(&root, "", CWD, ".", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(root)?;
    for mount_point in ["dev", "proc"] {
        if !fs::symlink_metadata(mount_point)?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
    }

    mount("tmpfs", "dev", "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for device in ["null", "zero", "full", "random", "urandom"] {
        let (source, target) = (format!("/dev/{device}"), format!("dev/{device}"));
        File::create(&target)?;
        rustix::mount::mount_bind(&source, &target)?;
        // Writing to the device still works, but its mode on the host cannot be changed.
        let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NOEXEC;
        let is_nodev = rustix::fs::statvfs(&target)?.f_flag.contains(StatVfsMountFlags::NODEV);
        let locked = if is_nodev { MountFlags::NODEV } else { MountFlags::empty() };
        rustix::mount::mount_remount(&target, flags | locked, "")?;
    }
    symlink("/proc/self/fd", "dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("dev/{name}"))?;
    }
    fs::create_dir("dev/shm")?;
    Ok(rustix::fs::chmod("dev/shm", 0o1777.into())?)
}

fn leave_host() -> io::Result<OwnedFd> {
    crate::jail::leave_host()?;
    rustix::system::sethostname(b"localhost")?;
    rustix::system::setdomainname(b"(none)")?;
    // Without a terminal, nothing can ask a question or type into the user's shell.
    rustix::process::setsid()?;
    Ok(File::open("/")?.into())
}

fn drop_privileges(emulated: bool) -> io::Result<()> {
    if !emulated {
        rustix::thread::set_thread_groups(&[])?;
    }
    // Some programs walk every possible descriptor, and a core dump would land in the image.
    for (resource, wanted) in [(Resource::Nofile, 1024), (Resource::Core, 0)] {
        let maximum = rustix::process::getrlimit(resource).maximum;
        let current = Some(maximum.unwrap_or(wanted).min(wanted));
        rustix::process::setrlimit(resource, Rlimit { current, maximum })?;
    }
    crate::rights::keep_only(KEPT)
}

/// Sends the outcome of the set-up, and closes the control socket.
fn report(set_up: &Result<Vec<OwnedFd>>) -> io::Result<()> {
    let descriptors = set_up.as_ref().map(|passed| passed.iter().map(AsFd::as_fd).collect());
    channel::send_outcome(io::stdin(), descriptors)?;
    Ok(rustix::stdio::dup2_stdin(File::open("/dev/null")?)?)
}

fn run(options: &InitOptions, mut arguments: impl Iterator<Item = OsString>) -> i32 {
    let Some(program) = arguments.next() else { return 0 };
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.to_str()?.strip_prefix(GUEST)?.to_owned(), value)));
    let mut command = Command::new(&program);
    command.args(arguments).env_clear().envs(variables).current_dir(format!("/{}", options.folder));
    if options.user != (0, 0) {
        command.uid(options.user.0).gid(options.user.1);
    }
    match command.spawn() {
        Ok(child) => wait_for(child.id().cast_signed()),
        Err(error) => {
            let _ = writeln!(io::stderr(), "cannot run {}: {error}", program.display());
            127
        }
    }
}

/// Reaps orphans too, as process 1 must.
pub(crate) fn wait_for(child: i32) -> i32 {
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if Some(pid) == Pid::from_raw(child) => {
                return exit_code(ExitStatus::from_raw(status.as_raw()));
            }
            Ok(_) => {}
            Err(_) => return 1,
        }
    }
}

/// The exit code, or 128 plus the signal, as in a shell.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}
