//! What a VM and an engine's container are both told.

use std::fs;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_monitor::{MonitorPlan, OWN_FOLDER};
use envc_sandbox::{Launch, Mount};
use envc_schema::model::{Audit, Environment};

use super::{Guest, config};
use crate::Task;

const USUAL_BOOT_SECONDS: u64 = 120;

/// What the monitor reported, if the guest failed.
pub(crate) fn failure(task: &Task) -> Option<Error> {
    let bytes = fs::read(report(task)).ok()?;
    _ = fs::remove_file(report(task));
    serde_json::from_slice(&bytes).ok()
}

fn report(task: &Task) -> PathBuf {
    task.folder.join("failure.json")
}

pub(super) fn plan(
    launch: &Launch,
    guest: &Guest,
    task: &Task,
    command: Vec<String>,
    variables: Vec<String>,
) -> Result<MonitorPlan> {
    let Environment { resources, audit, user, workspace, .. } = guest.environment;
    if launch.mounts.iter().any(|mount| mount.at.starts_with(OWN_FOLDER)) {
        return Err(Error::input(format!("`{OWN_FOLDER}` is envc's own place"))
            .help("choose another `at=`")
            .about("mount"));
    }
    let mut outermost: Vec<PathBuf> = Vec::new();
    for Mount { at, .. } in &launch.mounts {
        if !outermost.iter().any(|outer| at.starts_with(outer)) {
            outermost.push(at.clone());
        }
    }
    let seconds = std::env::var("ENVC_BOOT_SECONDS").ok().map(|text| text.trim().parse());
    let wrong =
        |_| Error::input("ENVC_BOOT_SECONDS is not a whole number").help("write one, such as 300");
    Ok(MonitorPlan {
        vm: None,
        report: report(task),
        boot_seconds: seconds.transpose().map_err(wrong)?.unwrap_or(USUAL_BOOT_SECONDS),
        command,
        has_terminal: guest.has_terminal,
        guest: envc_monitor::GuestPlan {
            ids: (guest.image.uid, guest.image.gid),
            is_confined: guest.environment.owns_its_vm().is_none(),
            variables,
            workspace: user.expand(&workspace.at).into(),
            mounts: outermost,
            watched: if Audit::is_on(&audit.reads) {
                task.record.watched.clone()
            } else {
                Vec::new()
            },
            keep: task.record.plan.keep.clone(),
            served: launch.served.clone(),
            published: launch.published.clone(),
            memory: resources.memory.as_deref().copied(),
            processes: resources.processes.as_deref().copied(),
            shared_memory: config::shared_memory(resources),
            container: None,
        },
    })
}
