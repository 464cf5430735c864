//! Asks the user before a definition reaches into this machine.

use std::io::{self, IsTerminal};

use envc_error::{Context, Error, Result};
use envc_runner::approval::Reach;
use envc_schema::model::Environment;

use crate::terminal;

#[derive(Default, clap::Args)]
pub(crate) struct Approval {
    /// Let this command reach into the host without asking
    #[arg(long)]
    yes: bool,
    /// The same, if the reach has exactly this hash
    #[arg(long, value_name = "HASH", conflicts_with = "yes")]
    approve: Option<String>,
}

impl Approval {
    pub(crate) fn obtain(&self, reach: Reach, environment: &Environment) -> Result<()> {
        let hash = reach.hash();
        let is_given = self.approve.as_ref().is_some_and(|given| given.eq_ignore_ascii_case(&hash));
        if is_given || (self.approve.is_none() && (self.yes || reach.new.is_empty())) {
            return Ok(());
        }
        let asks = format!("`{}` asks to reach into this machine", environment.name.value);
        let refusal = |why: &str| {
            Error::input(format!("{asks}, {why}"))
                .details(reach.new.iter().map(|item| format!("- {item}")))
                .help(format!(
                    "if that is right, run it on a terminal and say yes\nor pass `--approve {hash}`"
                ))
        };
        if self.approve.is_some() {
            return Err(refusal("and not as --approve says"));
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(refusal("which is not approved"));
        }
        let list: String = reach
            .new
            .iter()
            .map(|item| format!("  - {}\n", envc_report::printable(item)))
            .collect();
        terminal::tell(&format!(
            "{asks}:\n{list}Allow this from now on, for this repository? [y/N] "
        ));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).could_not("read your answer")?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => reach.remember(),
            _ => Err(Error::input("nothing was run")),
        }
    }
}
