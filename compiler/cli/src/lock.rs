//! `envc lock`.

use envc_fetch::Fetcher;

use crate::artifacts::TargetName;
use crate::pipeline::locking::{self, Mode};
use crate::pipeline::{Selection, machine};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Move every package to its newest version
    #[arg(long)]
    update: bool,
    /// With `vm` or `disk`, pin the kernel and the first process too
    #[arg(long, value_enum, value_delimiter = ',')]
    target: Vec<TargetName>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        let store = machine::open_store()?;
        let mode = if arguments.update { Mode::Update } else { Mode::Complete };
        let boots =
            arguments.target.iter().any(|name| matches!(name, TargetName::Vm | TargetName::Disk));
        let locked = locking::lock(subject, mode, boots, &Fetcher::new(&store, false))?;
        if locked.iter().all(|each| !each.was_solved) {
            terminal::status(
                "Fresh",
                "the lock fits the definition; --update looks for newer packages",
            );
        }
        Ok(Exit::Success)
    })
}
