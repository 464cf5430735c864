//! `envc gc`.

use std::time::Duration;

use envc::{Freed, Keep, Machine, Reporter};
use envc_error::Result;
use envc_reporter::plural;

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also free the images that have not been built or run for this long
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = time)]
    older_than: Duration,
    /// Free everything that no task is using, downloads too
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
    /// Say what would be freed, and free nothing
    #[arg(long)]
    dry_run: bool,
}

fn time(text: &str) -> Result<Duration, String> {
    envc_schema::model::Duration::parse(text).map(|time| Duration::from_secs(time.0))
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit> {
    let Arguments { older_than, all, dry_run } = *arguments;
    let keep = if all { Keep::Nothing } else { Keep::UsedWithin(older_than) };
    let Freed { bytes, blobs, artifacts, pinned } =
        envc::collect_garbage(keep, dry_run, machine, &Terminal)?;
    if pinned > 0 {
        Terminal.status("Kept", &"what running tasks use");
    }
    if !dry_run {
        envc::task::send_logs(machine, &Terminal)?;
    }
    let spares = envc::task::free_spares(machine, dry_run)?;
    if spares > 0 {
        Terminal
            .status(if dry_run { "Would free" } else { "Freed" }, &plural(spares, "spare clone"));
    }
    let verb = if dry_run { "would free" } else { "freed" };
    let megabytes = bytes.div_ceil(1_000_000);
    let (blobs, artifacts) = (plural(blobs, "blob"), plural(artifacts, "artifact"));
    Ok(terminal::print(&format!("{verb} {megabytes} MB: {blobs} and {artifacts}\n"), Exit::Success))
}
