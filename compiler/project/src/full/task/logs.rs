//! Tells of the logs that the collector lacks.

use envc_error::Result;
use envc_runner::Tasks;

use crate::{Machine, Reporter};

/// Sends what the collector lacks of the logs of the tasks that have ended.
pub fn send_logs(machine: &Machine, reporter: &dyn Reporter) -> Result<()> {
    // With no state folder, no task has run.
    let Some(folder) = machine.state_folder().ok().filter(|it| it.exists()) else { return Ok(()) };
    let tasks = Tasks::open(&folder)?.sending_logs_to(machine.collector());
    for task in tasks.send_unsent_logs()? {
        match task.export_warning() {
            Some(warning) => reporter.warn(&warning),
            None => reporter.status("Sent", &format!("the log of the task {}", task.record.name)),
        }
    }
    Ok(())
}
