//! `envc doctor --probe`.

use std::fs;

use envc_error::{Context, Result};
use envc_runner::probe::{Promise, probe};

use super::guest::{self, Guest, RuntimeName};
use super::open_tasks;
use crate::build::passes_check;
use crate::pipeline::approval::Approval;
use crate::pipeline::{Failure, Selection, machine, report};
use crate::terminal::{self, Exit, plural, status};

/// For a folder that has no definition.
const PLAINEST: &str = "envc 1\nenvironment probe {\n    image { debian trixie; apt git }\n}\n";

/// Exits with 1 if a promise did not hold.
pub(super) fn run(selection: &Selection, runtime: Option<RuntimeName>) -> Exit {
    if !selection.is_usual_and_absent() {
        return run_on(selection, runtime);
    }
    status("Probing", "an empty environment, since there is no envc.kdl here");
    plainest().map_or_else(report, |selection| run_on(&selection, runtime))
}

/// In the state folder, so that its lock and its image last.
fn plainest() -> Result<Selection> {
    let file = machine::state_folder()?.join("probe/envc.kdl");
    let written =
        fs::create_dir_all(file.with_file_name(".git")).and_then(|()| fs::write(&file, PLAINEST));
    written.could_not("write in the state folder").map(|()| Selection::of(file))
}

fn run_on(selection: &Selection, runtime: Option<RuntimeName>) -> Exit {
    selection.run(|subject| {
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let environment = subject.only_environment()?;
        let (runtime, tasks) = (guest::runtime(runtime, environment)?, open_tasks()?);
        let building = Approval::default();
        let guest =
            Guest::prepare(subject, runtime, Some(&building), machine::open_store()?, &tasks)?;
        let promises = probe(&guest.request(), &tasks)
            .map_err(|error| Failure::in_environment(error, environment))?;
        let line = |Promise { text, held }: &Promise| {
            let mark = held.map_or("untried", |held| if held { "held" } else { "BROKEN" });
            format!("{mark:>7}  {}\n", envc_report::printable(text))
        };
        let broken = promises.iter().filter(|promise| promise.held == Some(false)).count();
        let text = String::from_iter(promises.iter().map(line));
        let exit = terminal::print(&text, if broken == 0 { Exit::Success } else { Exit::Findings });
        if broken > 0 {
            status(
                "Broken",
                format_args!(
                    "{}; do not run an agent with this runtime",
                    plural(broken, "promise")
                ),
            );
        }
        Ok(exit)
    })
}
