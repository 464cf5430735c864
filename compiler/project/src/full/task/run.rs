//! Runs one task, from its approval to its hand-off.

use envc_error::Error;
use envc_pipeline::{GuestSources, placed};
use envc_reporter::waiting_for;
use envc_runner::approval::HostGrants;
use envc_runner::{Ended, FAILED, TIMED_OUT, Task, TaskOptions, Uncommitted};

use super::guest::{self, PreparedImage};
use super::left_out;
use super::summary::tell_summary;
use crate::{Approval, Failure, Project};

/// What a shell ends with when it cannot find a program.
const NOT_FOUND: i32 = 127;

#[derive(Default)]
pub struct StartOptions<'a> {
    /// The name of one of [`envc_runner::RUNTIMES`]. With none, QEMU for `isolation vm`, and else runc or crun.
    pub runtime: Option<&'a str>,
    pub name: Option<&'a str>,
    /// Start with the uncommitted changes too.
    pub dirty: bool,
    /// Go on with the named task, or the latest.
    pub resume: bool,
    /// The definition's, if empty.
    pub command: &'a [String],
    pub approval: Approval<'a>,
}

impl Project<'_> {
    /// Starts a task on this process's standard streams, and waits for it. Gives the command's exit
    /// code, or envc's own for a timeout or a refused hand-off.
    pub fn start(&self, options: &StartOptions) -> Result<i32, Failure> {
        self.check()?;
        self.with_sources(|| self.run_task(options))
    }

    fn run_task(&self, options: &StartOptions) -> Result<i32, Failure> {
        let Self { ref selection, machine, reporter } = *self;
        let environment = selection.only_environment()?;
        let runtime = guest::runtime(options.runtime, selection)?;
        let placed = |error| placed(error, environment);
        let (tasks, salvaged) = super::open_and_salvage(machine, reporter)?;
        let store = machine.open_store()?;
        let (repository, resume) = (selection.repository(), options.resume);
        let is_named = |it: &Task| options.name.is_none_or(|name| name == it.record.name);
        let is_resumed = |it: &Task| resume && it.repository() == repository && is_named(it);
        if salvaged.iter().any(|it| it.may_be_damaged() && is_resumed(it)) {
            return Err(Error::outside(
                "the task's clone may be damaged, and you have not seen it yet",
            )
            .help("check the files that are named above, and run this command again")
            .into());
        }
        let grants = HostGrants::of(environment, &repository, &tasks, store.root())?;
        options.approval.obtain(grants, environment)?;

        let start = |tell: &mut dyn FnMut()| -> Result<Ended, Failure> {
            let guest =
                PreparedImage::prepare(self, runtime, options.approval, true, store, &tasks)?;
            tell();
            if envc_runner::session::is_held() && envc_runner::is_interactive() {
                let key = envc_runner::session::DETACH_KEY;
                let text = format!("the task; {key} detaches from it, and `envc attach` goes back");
                reporter.status("Starting", &text);
            }
            let GuestSources { registries, variables, files } =
                waiting_for("this machine's package clients and their indexes", || {
                    guest.locked.guest_sources(&environment.network.allow)
                })?;
            let task = TaskOptions {
                files,
                inputs: selection.inputs(environment),
                registries,
                variables,
                command: options.command,
                name: options.name,
                dirty: options.dirty,
                resume,
                ..guest.options()
            };
            envc_runner::run(&task, &tasks).map_err(placed)
        };
        let list = || match resume {
            true => Ok(Uncommitted::default()),
            false => Uncommitted::of(environment, &repository),
        };
        let Ended { task, error, timed_out, reached, .. } =
            left_out::beside(list, options.dirty, reporter, start)?;
        let outcome = &task.record.outcome;
        if timed_out {
            let why = "the task reached its `timeout`, or the `ttl` of an exposed credential";
            reporter.status("Timed out", &why);
        }
        if let Some(reached) = reached {
            reporter.status("Stopped", &format!("the task {reached}"));
            reporter
                .status("", &reached.help(&format!("`resources {}=`", reached.resource.name())));
        }
        if outcome.exit == Some(NOT_FOUND) {
            let what = "a program, probably; a task has only what its `image` installs";
            reporter.status("Missing", &what);
        }
        tell_summary(&task, reporter);
        task.export_warning().inspect(|warning| reporter.warn(warning));
        error.map_or(Ok(()), Err)?;
        Ok(if !outcome.refusals.is_empty() {
            FAILED
        } else if timed_out {
            TIMED_OUT
        } else {
            outcome.exit.unwrap_or(FAILED)
        })
    }
}
