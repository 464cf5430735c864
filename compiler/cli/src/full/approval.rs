//! Asks the user before a definition reaches into this machine.

use std::io::{self, IsTerminal};

use envc::{Approval, Approver};
use envc_error::{Context, Result};

use crate::terminal::{self, Terminal};

#[derive(Default, clap::Args)]
pub(crate) struct ApprovalFlags {
    /// Let this command reach into the host without asking
    #[arg(long)]
    yes: bool,
    /// The same, if what it asks for has exactly this hash
    #[arg(long, value_name = "HASH", conflicts_with = "yes")]
    approve: Option<String>,
}

impl ApprovalFlags {
    pub(super) fn approval(&self) -> Approval<'_> {
        match &self.approve {
            Some(hash) => Approval::Hash(hash),
            None if self.yes => Approval::Everything,
            None if io::stdin().is_terminal() && io::stderr().is_terminal() => {
                Approval::Ask(&Terminal)
            }
            None => Approval::Earlier,
        }
    }
}

impl Approver for Terminal {
    fn approves(&self, environment: &str, items: &[String]) -> Result<bool> {
        let list = String::from_iter(
            items.iter().map(|it| format!("  - {}\n", envc_report::printable(it))),
        );
        terminal::tell(&format!(
            "`{environment}` asks to reach into this machine:\n{list}\
             Allow this from now on, for this repository? [y/N] "
        ));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).could_not("read your answer")?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}
