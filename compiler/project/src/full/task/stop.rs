//! Ends a task that another process runs.

use std::time::Duration;

use envc_error::Result;
use envc_runner::control::{self, Request};
use envc_runner::{State, Task};

use crate::{Machine, Reporter};

const PAUSE: Duration = Duration::from_millis(100);

/// Ends the task as SIGTERM does, and waits for its hand-off. Gives it as it is then.
pub fn stop(mut task: Task, machine: &Machine, reporter: &dyn Reporter) -> Result<Task> {
    // It takes no request while its clone is being made, or its work handed back.
    while task.record.state == State::Running && control::ask::<()>(&task, &Request::Stop).is_err()
    {
        std::thread::sleep(PAUSE);
        task = super::open(machine, reporter)?.again(&task)?;
        if !task.is_in_use()? {
            break;
        }
    }
    envc_reporter::waiting_for("the task to end and hand off its work", || -> Result<()> {
        while task.is_in_use()? {
            std::thread::sleep(PAUSE);
        }
        Ok(())
    })?;
    super::open(machine, reporter)?.again(&task)
}
