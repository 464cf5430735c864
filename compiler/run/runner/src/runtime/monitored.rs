//! What a VM and an engine's container are both told.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_error::{Error, Result};
use envc_monitor::{Content, GuestPlan, MONITOR, MonitorPlan, OWN_FOLDER, PlacedFile};
use envc_sandbox::network::RESOLVER_FILE;
use envc_sandbox::{Launch, Mount, Mounted};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Task;
use crate::guest::trust::JAVA_STORE;
use crate::guest::{CERTIFICATES, Guest};
use crate::record::Running;

/// What the monitor reported, if the guest failed.
pub(super) fn failure(task: &Task) -> Option<Error> {
    let bytes = fs::read(report(task)).ok()?;
    _ = fs::remove_file(report(task));
    serde_json::from_slice(&bytes).ok()
}

fn report(task: &Task) -> PathBuf {
    task.folder.join("failure.json")
}

pub(super) fn running(guest: &Guest) -> Running {
    Running { launcher: guest.launcher, runtime: vec![MONITOR.into()], ..Running::default() }
}

/// The line to a container's guest init, which the monitor opens before any other.
pub(super) fn first_connection(monitor: &UnixListener) -> io::Result<UnixStream> {
    let timeout = Timespec { tv_sec: 60, tv_nsec: 0 };
    if poll(&mut [PollFd::new(monitor, PollFlags::IN)], Some(&timeout))? == 0 {
        return Err(io::ErrorKind::TimedOut.into());
    }
    Ok(monitor.accept()?.0)
}

/// The files that a container's guest init places, and the rest. `runtime` is for the error.
pub(super) fn split_files(all: Vec<Mount>, runtime: &str) -> Result<(Vec<PlacedFile>, Vec<Mount>)> {
    let (mut files, mut mounts) = (Vec::new(), Vec::<Mount>::new());
    for Mount { at, what, writable } in all {
        match what {
            Mounted::Bytes(_) | Mounted::Secret(_)
                if mounts.iter().any(|outer| at.starts_with(&outer.at)) =>
            {
                return Err(Error::input(format!(
                    "target-cannot-enforce: {runtime} cannot put `{}` inside a mount",
                    at.display()
                ))
                .help("choose a path outside the workspace and the mounts"));
            }
            // The engine has mounts of its own there.
            Mounted::Bytes(_) if ["/etc/hosts", RESOLVER_FILE].map(Path::new).contains(&&*at) => {}
            Mounted::Bytes(bytes) => {
                // Only the guest init can read the image's roots.
                let content = match at.to_str() {
                    Some(CERTIFICATES) => Content::BeforeImages(bytes),
                    Some(JAVA_STORE) => Content::JavaStoreOf(CERTIFICATES.into()),
                    _ => Content::Public(bytes),
                };
                files.push(PlacedFile { at, content })
            }
            Mounted::Secret(bytes) => {
                files.push(PlacedFile { at, content: Content::Secret(bytes) })
            }
            Mounted::Host(_)
            | Mounted::Own(_)
            | Mounted::Given(_)
            | Mounted::Itself
            | Mounted::Nothing => mounts.push(Mount { at, what, writable }),
        }
    }
    Ok((files, mounts))
}

/// The limits are left for the caller to set.
pub(super) fn plan(launch: &Launch, guest: &Guest, records_reads: bool) -> Result<MonitorPlan> {
    if launch.mounts.iter().any(|mount| mount.at.starts_with(OWN_FOLDER)) {
        return Err(Error::input(format!("envc keeps its own files in `{OWN_FOLDER}`"))
            .help("choose another `at=`")
            .about("mount"));
    }
    let mut outermost: Vec<PathBuf> = Vec::new();
    for Mount { at, .. } in &launch.mounts {
        if !outermost.iter().any(|outer| at.starts_with(outer)) {
            outermost.push(at.clone());
        }
    }
    Ok(MonitorPlan {
        vm: None,
        report: report(guest.task),
        boot_seconds: guest.options.boot_timeout.as_secs(),
        command: guest.arguments.clone(),
        has_terminal: guest.has_terminal,
        guest: GuestPlan {
            ids: guest.ids,
            is_confined: true,
            variables: guest.variables.clone(),
            workspace: guest.plan.workspace.clone(),
            mounts: outermost,
            watched: if records_reads { guest.task.record.watched.clone() } else { Vec::new() },
            keep: guest.plan.keep.clone(),
            served: launch.served.clone(),
            direct: launch.direct,
            published: launch.published.clone(),
            memory: None,
            processes: None,
            shared_memory: envc_sandbox::limits::DEFAULT_SHARED_MEMORY,
            container: None,
        },
    })
}
