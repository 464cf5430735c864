//! `envc run`.

use envc_runner::approval::Reach;
use envc_runner::{Ended, FAILED, Request, TIMED_OUT, Uncommitted};

use super::guest::{self, Guest, RuntimeName};
use super::open_tasks;
use super::outcome::{tell_left_out, tell_outcome};
use crate::build;
use crate::pipeline::approval::Approval;
use crate::pipeline::{Failure, Selection, Subject, gateways, machine};
use crate::terminal::{Exit, status};

/// What a shell ends with when it cannot find a program.
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
#[command(after_help = "A command goes after `--`, as in: envc run -- make test")]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// What starts the guest [default: qemu with `isolation vm`, else runc or crun]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeName>,
    /// The task's name, which is also in its branch's [default: from the time]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Start with the uncommitted changes too, and new files that are not ignored
    #[arg(long, conflicts_with = "resume")]
    dirty: bool,
    /// Go on with the named task, or the latest: its work and its `keep` paths
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    approval: Approval,
    /// What to run [default: the definition's `command`, or a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// The command's exit code, so every failure of envc's own is 125.
pub(crate) fn run(arguments: &Arguments) -> i32 {
    let mut code = FAILED;
    arguments.selection.run(|subject| {
        if build::passes_check(subject) {
            code = run_task(arguments, subject)?;
        }
        Ok(Exit::Success)
    });
    code
}

fn run_task(arguments: &Arguments, subject: &Subject) -> Result<i32, Failure> {
    let environment = subject.only_environment()?;
    let runtime = guest::runtime(arguments.runtime, environment)?;
    let placed = |error| Failure::in_environment(error, environment);
    let (tasks, store) = (open_tasks()?, machine::open_store()?);
    let repository = subject.repository();
    arguments
        .approval
        .obtain(Reach::of(environment, &repository, &tasks, store.root())?, environment)?;

    let (guest, uncommitted) = std::thread::scope(|scope| {
        let list = || (!arguments.resume).then(|| Uncommitted::of(environment, &repository));
        let listing = scope.spawn(list);
        let guest = Guest::prepare(subject, runtime, None, store, &tasks);
        (guest, listing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let guest = guest?;
    if let Some(uncommitted) = uncommitted.transpose().map_err(placed)? {
        tell_left_out(&uncommitted, arguments.dirty);
    }
    let (registries, variables) = gateways::registries(&environment.network.allow, &guest.locked)?;
    let request = Request {
        inputs: subject.inputs(environment),
        registries,
        variables,
        command: &arguments.command,
        name: arguments.task.as_deref(),
        dirty: arguments.dirty,
        resume: arguments.resume,
        ..guest.request()
    };
    let Ended { task, error, timed_out, reached, refused_connections } =
        envc_runner::run(&request, &tasks).map_err(placed)?;
    let (name, outcome) = (&task.record.name, &task.record.outcome);
    if timed_out {
        status(
            "Timed out",
            "the task reached its `timeout`, or the `ttl` of an exposed credential",
        );
    }
    if let Some(reached) = reached {
        status("Stopped", format_args!("the task {reached}"));
        status("", reached.help(&format!("`resources {}=`", reached.resource.name())));
    }
    if outcome.exit == Some(NOT_FOUND) {
        status("Missing", "a program, it seems; a task has only what its `image` installs");
    }
    tell_outcome(&task);
    if refused_connections > 0 {
        let count = super::plural(refused_connections, "connection");
        status(
            "Denied",
            format_args!("{count}; `envc suggest {name}` shows what would allow them"),
        );
    }
    let failure = outcome.exit.filter(|code| *code != 0 && !timed_out);
    let how = failure.map(|code| format!(" with exit code {code}")).unwrap_or_default();
    status(
        "Finished",
        format_args!("the task {name}{how}; `envc log {name}` shows what it touched"),
    );
    error.map_or(Ok(()), Err)?;
    Ok(if !outcome.refusals.is_empty() {
        FAILED
    } else if timed_out {
        TIMED_OUT
    } else {
        outcome.exit.unwrap_or(FAILED)
    })
}
