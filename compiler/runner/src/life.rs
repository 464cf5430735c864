//! Starts a task's guest, or one more command in it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_gateway::{Gateway, Spec};
use envc_sandbox::Launcher;
use envc_schema::model::{Environment, Registry};

use crate::finish::finish;
use crate::guest::{CONTAINER, Guest, engine, monitored, vm};
use crate::log::Log;
use crate::prepare::{open, prepare};
use crate::record::{Record, Running};
use crate::supervise::Supervisor;
use crate::{Accelerator, FAILED, Image, Root, Runtime, TIMED_OUT, Task, Tasks, limits};

#[derive(Clone)]
pub struct Request<'a> {
    pub environment: &'a Environment,
    /// Absolute, like the other paths.
    pub definition: &'a Path,
    pub repository: &'a Path,
    /// The other files that define the environment. No task may change them.
    pub inputs: Vec<PathBuf>,
    pub image: Image,
    pub registries: Vec<(Registry, Vec<url::Url>)>,
    /// These point the guest's package clients at `registries`.
    pub variables: Vec<(String, String)>,
    /// The image's, if empty.
    pub command: &'a [String],
    pub name: Option<&'a str>,
    /// It must suit the image's root. With none, the container runtimes are tried.
    pub runtime: Option<Runtime>,
    pub accelerator: Accelerator,
    pub dirty: bool,
    pub resume: bool,
}

pub struct Ended {
    pub task: Task,
    /// What went wrong once the guest had started.
    pub error: Option<Error>,
    pub timed_out: bool,
    pub refused_connections: usize,
}

/// An installed runtime may not work on this machine, and only starting it tells.
pub fn run(request: &Request, tasks: &Tasks) -> Result<Ended> {
    let candidates = request.runtime.map_or(Runtime::USUAL.into(), |runtime| vec![runtime]);
    let names: Vec<_> = candidates.iter().map(|runtime| runtime.name()).collect();
    let absent = Error::outside(format!("{} is not installed", names.join(" or ")));
    let mut ended = Err(absent.help(format!("install the package `{}`", names[0])));
    let supervisor = Supervisor::new()?;
    for runtime in candidates.iter().flat_map(|runtime| runtime.commands()) {
        ended = attempt(request, tasks, &runtime, &supervisor);
        let error = ended.as_ref().map_or_else(Some, |ended| ended.error.as_ref());
        if error.is_none_or(|error| error.subject.as_deref() != Some(RUNTIME)) {
            break;
        }
    }
    ended
}

const RUNTIME: &str = "the runtime";

fn attempt(
    request: &Request,
    tasks: &Tasks,
    runtime: &[String],
    supervisor: &Supervisor,
) -> Result<Ended> {
    let environment = request.environment;
    let credentials = environment.run_credentials().map(|each| each.value.clone()).collect();
    let (network, registries) = (environment.network.clone(), request.registries.clone());
    let spec = Spec { network, registries, credentials, folder: request.repository.into() };
    let writable = crate::writable::of_task(environment, request.repository, tasks)?;
    let gateway = Gateway::beside_guests(spec, writable)?;
    let (mut task, lock, is_new) = open(request, tasks)?;

    let (mut has_started, mut timed_out, mut refused_connections) = (false, false, 0);
    let log = Log::open(&task.log_path()).map(Arc::new).could_not("open the task's log");
    let ran = log.clone().and_then(|log| {
        let (mounts, variables) = prepare(request, &mut task, &gateway)?;
        gateway.set_branch(&task.record.plan.branch);
        let command =
            if request.command.is_empty() { &request.image.command } else { request.command };
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let guest = |gateway| Guest {
            environment,
            image: &request.image,
            gateway,
            command,
            variables: variables.clone(),
            has_terminal,
            accelerator: request.accelerator,
        };
        let (launch, container) = guest(&gateway).launch(&task, mounts, runtime)?;
        let (inner, wrapper) = (guest(&gateway).inner_runtime(runtime), guest(&gateway).wrapper());

        let mut launcher = Launcher::start(&lock)?;
        task.record.running = Some(Running { launcher: launcher.pid(), runtime: inner, wrapper });
        let (is_monitored, limits) = (request.image.is_monitored(), &environment.resources);
        let mut limit =
            |limits: &_| limits::apply(limits, launcher.pid(), &mut task.record.plan.cgroups);
        match request.image.root {
            Root::Tree(_) => limit(limits)?,
            Root::Vm { .. } => limit(&vm::left_to_host(limits))?,
            Root::Engine { .. } => {}
        }
        task.save()?;
        if let Some(code) = supervisor.interruption() {
            return Ok(code);
        }
        let _terminal = SavedTerminal::new();
        let mut sockets = launcher.launch(&launch)?;
        let container = container.map(|it| it.start(&sockets.audit, &lock)).transpose()?;
        let auditor =
            supervisor.auditor(&log, gateway.masker(), &environment.audit, &task.record.watched);
        auditor.listen(sockets.audit, is_monitored);
        let (observer, mut gateway) = (auditor.clone(), gateway);
        gateway.serve(
            sockets.served.remove(0),
            sockets.served,
            Arc::new(move |event| observer.passed(event)),
        )?;
        let time_limit = environment.time_limit().map(Duration::from_secs);
        let code = supervisor.wait(&mut launcher, time_limit, is_monitored);
        (has_started, refused_connections) = (auditor.has_started(), auditor.refused_connections());
        timed_out = matches!(code, Ok(None));
        let said = container.map(engine::Started::stop);
        if let Some(failure) = monitored::failure(&task).filter(|_| matches!(code, Ok(Some(_)))) {
            let is_engines_fault = said.is_some() && failure.message.ends_with("came up");
            let lines = failure.details.iter().chain(said.iter().flatten());
            let failure =
                Error { details: lines.map(|line| auditor.masked(line)).collect(), ..failure };
            return Err(if is_engines_fault { failure.about(RUNTIME) } else { failure });
        }
        let never_started = || {
            Error::outside(format!("{} could not start the guest", runtime[0]))
                .help("its own message is above; install another runtime, or see `envc doctor`")
                .about(RUNTIME)
        };
        if has_started { code.map(|code| code.unwrap_or(TIMED_OUT)) } else { Err(never_started()) }
    });

    if is_new && !has_started {
        limits::release(&mut task.record.plan.cgroups);
        task.discard()?;
        return Err(ran
            .err()
            .unwrap_or_else(|| Error::outside("the task was stopped before it began")));
    }
    finish(&mut task, log.ok(), Some(*ran.as_ref().unwrap_or(&FAILED)), has_started)?;
    Ok(Ended { task, error: ran.err(), timed_out, refused_connections })
}

/// Runs a command in a task's guest, under the same limits and log. Returns its exit code.
pub fn exec(task: &Task, command: &[String]) -> Result<i32> {
    let Record { name, running: Some(Running { launcher, runtime, wrapper }), plan, .. } =
        &task.record
    else {
        let name = &task.record.name;
        return Err(Error::input(format!("the task `{name}` is not running"))
            .help(format!("`envc run --resume --task {name}` starts it again")));
    };
    let entered =
        plan.cgroups.iter().try_for_each(|cgroup| limits::enter(cgroup, std::process::id()));
    entered.could_not(format_args!("join the limits of `{name}`"))?;
    let terminal =
        (io::stdin().is_terminal() && io::stdout().is_terminal()).then(|| "--tty".into());
    let words = ["exec".into()].into_iter().chain(terminal).chain([CONTAINER.into()]);
    let arguments = [runtime, &words.collect::<Vec<String>>()[..], wrapper, command].concat();
    let _terminal = SavedTerminal::new();
    let status = envc_sandbox::beside_launcher(*launcher, &arguments)
        .status()
        .could_not("start the runtime")?;
    Ok(status.code().unwrap_or(FAILED))
}

/// A runtime that is killed leaves the terminal raw.
struct SavedTerminal(Option<rustix::termios::Termios>);

impl SavedTerminal {
    fn new() -> Self {
        Self(rustix::termios::tcgetattr(io::stdin()).ok().filter(|_| io::stdout().is_terminal()))
    }
}

impl Drop for SavedTerminal {
    fn drop(&mut self) {
        if let Some(settings) = &self.0 {
            _ = rustix::termios::tcsetattr(
                io::stdin(),
                rustix::termios::OptionalActions::Now,
                settings,
            );
        }
    }
}
