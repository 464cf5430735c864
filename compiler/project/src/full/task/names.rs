//! The names that a shell offers for a task.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_runner::Tasks;

use crate::Machine;

/// The names of this machine's tasks. It finishes no task and says nothing, so it is always quick.
pub fn names(machine: &Machine) -> Result<BTreeSet<String>> {
    let all = Tasks::open(&machine.state_folder()?)?.all()?;
    Ok(all.into_iter().flatten().map(|task| task.record.name).collect())
}
