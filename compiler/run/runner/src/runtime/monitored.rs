//! What a VM and an engine's container are both told.

use std::fs;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_monitor::{GuestPlan, MONITOR, MonitorPlan, OWN_FOLDER};
use envc_sandbox::{Launch, Mount};

use crate::Task;
use crate::guest::Guest;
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
