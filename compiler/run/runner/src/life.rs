//! Starts a task's guest, or one more command in it.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Kind, Result};
use envc_gateway::{Gateway, Spec};
use envc_sandbox::Launcher;
use envc_sandbox::limits::{Reached, Watch, cgroup};
use envc_schema::model::{Environment, Registry};

use crate::console::{self, Console};
use crate::finish::finish;
use crate::guest::{CONTAINER, Guest, engine, monitored};
use crate::log::Log;
use crate::prepare::{open, prepare};
use crate::record::{Record, Running};
use crate::supervise::{Forwarder, Supervisor};
use crate::{Accelerator, FAILED, Image, KILLED, Runtime, TIMED_OUT, Task, Tasks, limits};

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
    /// The limit that ended it.
    pub reached: Option<Reached>,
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
        if error.is_none_or(|error| error.kind != Kind::GuestDidNotStart) {
            break;
        }
    }
    ended
}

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
    let mut reached = None;
    let log = Log::open(&task.log_path()).map(Arc::new).could_not("open the task's log");
    let ran = log.clone().and_then(|log| {
        let (mut console, streams) = Console::open()?;
        let mut launcher = Launcher::start_with(&lock, streams)?;
        let (root, resources, pid) = (&request.image.root, &environment.resources, launcher.pid());
        // Entering a cgroup of version 2 is mostly waiting for the kernel, so the clone is made meanwhile.
        let mut cgroups = Vec::new();
        let (prepared, held) = std::thread::scope(|scope| {
            let held =
                scope.spawn(|| limits::apply_to_launcher(root, resources, pid, &mut cgroups));
            (
                prepare(request, &mut task, &gateway),
                held.join().unwrap_or_else(|it| resume_unwind(it)),
            )
        });
        task.record.plan.cgroups.append(&mut cgroups);
        let ((mounts, variables), held) = (prepared?, held?);
        let writable = limits::writable(&mounts);
        gateway.set_branch(&task.record.plan.branch);
        let command =
            if request.command.is_empty() { &request.image.command } else { request.command };
        let has_terminal = console::is_interactive();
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
        let options = guest(&gateway).exec_options();

        task.record.running = Some(Running { launcher: pid, runtime: inner, options, wrapper });
        let is_monitored = request.image.is_monitored();
        task.save()?;
        if let Some(code) = supervisor.interruption() {
            return Ok(code);
        }
        let _room = limits::hold_room(&task.folder);
        launcher.limits = limits::own_steps(root, resources, &held);
        console.attach()?;
        let mut sockets = launcher.launch(&launch)?;
        // The guest's first program waits for the auditor, so nothing has been written yet.
        let subject = limits::subject(
            (root, resources),
            (pid, held),
            container.as_ref(),
            &task.folder,
            writable,
        );
        let watch = Watch::new(subject);
        let container = container.map(|it| it.start(&sockets.audit, &lock)).transpose()?;
        let auditor = supervisor.auditor(
            &log,
            gateway.masker(),
            &environment.audit,
            &task.record.watched,
            &watch,
        );
        auditor.listen(sockets.audit, is_monitored);
        let (observer, mut gateway) = (auditor.clone(), gateway);
        gateway.serve(
            sockets.served.remove(0),
            sockets.served,
            Arc::new(move |event| observer.passed(event)),
        )?;
        let time_limit = environment.time_limit().map(Duration::from_secs);
        let code = supervisor.wait(&mut launcher, time_limit, is_monitored, &watch);
        reached = watch.finish(matches!(code, Ok(Some(0))));
        (has_started, refused_connections) = (auditor.has_started(), auditor.refused_connections());
        timed_out = matches!(code, Ok(None));
        let said = container.map(engine::Started::stop);
        let failure = monitored::failure(&task);
        if has_started && reached.is_some() {
            return code.map(|_| KILLED);
        }
        if let Some(failure) = failure.filter(|_| matches!(code, Ok(Some(_)))) {
            let lines = failure.details.iter().chain(said.iter().flatten());
            return Err(Error {
                details: lines.map(|line| auditor.masked(line)).collect(),
                ..failure
            });
        }
        let never_started = || {
            Error::outside(format!("{} could not start the guest", runtime[0]))
                .help("its own message is above; install another runtime, or see `envc doctor`")
                .kind(Kind::GuestDidNotStart)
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
    Ok(Ended { task, error: ran.err(), timed_out, reached, refused_connections })
}

/// Runs a command in a task's guest, under the same limits and log. Returns its exit code.
pub fn exec(task: &Task, command: &[String]) -> Result<i32> {
    let Record {
        name, running: Some(Running { launcher, runtime, options, wrapper }), plan, ..
    } = &task.record
    else {
        let name = &task.record.name;
        return Err(Error::input(format!("the task `{name}` is not running"))
            .help(format!("`envc run --resume --task {name}` starts it again")));
    };
    let terminal = console::is_interactive().then(|| "--tty".into());
    let words = ["exec".into()]
        .into_iter()
        .chain(terminal)
        .chain(options.clone())
        .chain([CONTAINER.into()]);
    let arguments = [runtime, &words.collect::<Vec<String>>()[..], wrapper, command].concat();
    let (mut console, streams) = Console::open()?;
    let signals = Forwarder::new()?;
    console.attach()?;
    cgroup::join(&plan.cgroups, std::process::id())
        .could_not(format_args!("join the limits of `{name}`"))?;
    let joiner = envc_sandbox::beside_launcher(*launcher, &arguments, streams).spawn();
    let status = joiner.and_then(|joiner| signals.wait(joiner)).could_not("start the runtime")?;
    Ok(status.code().unwrap_or(FAILED))
}
