//! `envc logout`.

use envc::{Machine, task};
use envc_error::Result;

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The name of a `login`, such as `claude`
    name: String,
}

pub(super) fn run(Arguments { name }: &Arguments, machine: &Machine) -> Result<Exit> {
    envc_runner::logins::forget(&task::open(machine, &Terminal)?, name)?;
    let text =
        format!("Deleted the login `{name}`. To revoke its token, sign out at the provider.");
    Ok(terminal::print(&(envc_report::printable(&text) + "\n"), Exit::Success))
}
