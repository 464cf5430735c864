//! Starts a task's guest, or one more command in it.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Kind, Result};
use envc_gateway::Gateway;
use envc_reporter::waiting_for;
use envc_sandbox::Launcher;
use envc_sandbox::limits::{Reached, Watch, cgroup};
use envc_schema::model::{Environment, Registry};

use crate::console::{self, Console};
use crate::control::{self, Control, Live};
use crate::finish::finish;
use crate::guest::Guest;
use crate::host_plan::HostPlan;
use crate::log::Log;
use crate::prepare::{open, prepare};
use crate::record::{Record, Running};
use crate::runtime::Driver;
use crate::session::Announcer;
use crate::supervise::{Forwarder, Supervisor};
use crate::{FAILED, GuestImage, KILLED, Runtime, TIMED_OUT, Task, Tasks, limits};

/// The name that the runtime has for the guest.
const CONTAINER: &str = "guest";

#[derive(Clone)]
pub struct TaskOptions<'a> {
    pub environment: &'a Environment,
    /// Absolute, like the other paths.
    pub definition: &'a Path,
    pub repository: &'a Path,
    /// The other files that define the environment. No task may change them.
    pub inputs: Vec<PathBuf>,
    pub image: GuestImage,
    pub registries: Vec<(Registry, Vec<url::Url>)>,
    /// These point the guest's package clients at `registries`.
    pub variables: Vec<(String, String)>,
    /// Files that do the same, each as its path in the guest and its text.
    pub files: Vec<(String, String)>,
    /// The image's, if empty.
    pub command: &'a [String],
    pub name: Option<&'a str>,
    /// The one that has prepared `image`.
    pub runtime: &'a dyn Runtime,
    /// How long a VM or an engine's container may take to start.
    pub boot_timeout: Duration,
    pub cluster: crate::ClusterSettings,
    /// With none, `envc allow` is refused.
    pub judge: Option<&'a dyn control::allow::Judge>,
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
    /// How many names the gateway asked the host to resolve.
    pub lookups: usize,
}

/// An installed runtime may not work on this machine, and only starting it tells.
pub fn run(options: &TaskOptions, tasks: &Tasks) -> Result<Ended> {
    let mut ended = Err(Error::outside(format!("{} is not installed", options.runtime.name())));
    let (drivers, supervisor) = (options.runtime.drivers(options, tasks)?, Supervisor::new()?);
    for mut driver in drivers {
        ended = attempt(options, tasks, &mut *driver, &supervisor);
        let error = ended.as_ref().map_or_else(Some, |ended| ended.error.as_ref());
        if error.is_none_or(|error| error.kind != Kind::GuestDidNotStart) {
            break;
        }
    }
    ended
}

fn attempt(
    options: &TaskOptions,
    tasks: &Tasks,
    driver: &mut dyn Driver,
    supervisor: &Supervisor,
) -> Result<Ended> {
    let plan = &HostPlan::of(options.environment);
    let spec = plan.gateway(options.registries.clone(), options.repository);
    let writable = crate::writable::of_task(plan, options.repository, tasks)?;
    let gateway = Gateway::beside_guests(spec, writable)?;
    tasks.check_collector()?;
    let (mut task, lock, is_new) = open(options, tasks)?;
    let _export = tasks.export(&task)?;

    let (mut has_started, mut timed_out, mut refused_connections) = (false, false, 0);
    let (mut reached, mut lookups) = (None, 0);
    let log = Log::open(&task.log_path()).map(Arc::new).could_not("open the task's log");
    let ran = log.clone().and_then(|log| {
        let announcer = Announcer::new(&task)?;
        let (mut console, streams) = Console::open()?;
        let mut launcher = Launcher::start(&lock, streams)?;
        let (pid, mut cgroups) = (launcher.pid(), Vec::new());
        tracing::info!("making the workspace of the task {}", task.record.name);
        // Entering a cgroup of version 2 is mostly waiting for the kernel, so the clone is made
        // meanwhile.
        let (prepared, limited) = std::thread::scope(|scope| {
            let limiting = scope.spawn(|| driver.limit_launcher(pid, &mut cgroups));
            let prepared = waiting_for("the task's clone of the repository", || {
                prepare(options, &mut task, &gateway)
            });
            (prepared, limiting.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        task.record.plan.cgroups.append(&mut cgroups);
        let ((mounts, variables), held) = (prepared?, limited?);
        launcher.limits = held.own_steps.clone();
        gateway.set_branch(&task.record.plan.branch);
        control::allow::prepare(options, &task, &gateway, &log)?;

        let guest = Guest::new(options, (&task, plan, pid), &gateway, variables);
        let mut subject = limits::subject(&guest, driver.limits(), held, &mounts);
        let mut launch = guest.launch(mounts, &gateway, driver)?;
        let running = driver.configure(&guest, &mut launch, &mut subject)?;
        launch.command = [&running.runtime[..], &["run".into(), CONTAINER.into()]].concat();
        let control = Control::open(&task.folder)?;
        task.record.running = Some(running);
        task.record.plan.boot_id = Some(envc_store::boot_id().could_not("read the boot id")?);
        task.save()?;
        if let Some(code) = supervisor.interruption() {
            return Ok(code);
        }
        let logins = crate::logins::Sharing::start(&task)?;
        let _room = limits::hold_room(&task.folder);
        tracing::info!(
            "starting the guest with {}, and waiting for it to end",
            options.runtime.name()
        );
        console.attach()?;
        let mut sockets = launcher.launch(&launch)?;
        // The guest's first program waits for the auditor, so nothing has been written yet.
        let watch = Watch::new(subject);
        driver.start(&sockets.audit, &lock)?;
        let auditor = supervisor.auditor(
            &log,
            &gateway,
            plan,
            &task.record.watched,
            &watch,
            logins.tokens.clone(),
        );
        auditor.listen(sockets.audit, driver.is_monitored());
        let [proxy, connections, queries] = [(); 3].map(|()| sockets.served.remove(0));
        let mut gateway = gateway;
        gateway.accept_direct(connections, queries);
        gateway.serve(proxy, sockets.served, auditor.observer())?;
        let secrets = task.record.plan.secrets.clone();
        let mirror = driver.mirror();
        let live = Live { task: &mut task, options, gateway: &gateway, log: &log, mirror };
        let code = control.serve_while(live, supervisor, || {
            let started =
                || announcer.announce(&auditor.masked(&options.command.join(" ")), &secrets);
            supervisor.wait(&mut launcher, plan, driver.is_monitored(), &watch, &started)
        });
        reached = watch.finish(matches!(code, Ok(Some(0))));
        (has_started, refused_connections) = (auditor.has_started(), auditor.refused_connections());
        (timed_out, lookups) = (matches!(code, Ok(None)), gateway.lookups());
        let failure = driver.stop(&task);
        auditor.check_sight()?;
        let masked = |failure: Error| {
            let details = failure.details.iter().map(|line| auditor.masked(line)).collect();
            Error { details, ..failure }
        };
        // However the task ended, the user must hear of this.
        if let Some(error) = driver.unsaved().filter(|_| has_started) {
            return Err(masked(error));
        }
        if has_started && reached.is_some() {
            return code.map(|_| KILLED);
        }
        if let Some(failure) = failure.filter(|_| matches!(code, Ok(Some(_)))) {
            return Err(masked(failure));
        }
        let never_started = || {
            Error::outside(format!("{} could not start the guest", options.runtime.name()))
                .help("its own message is above; install another runtime, or see `envc doctor`")
                .kind(Kind::GuestDidNotStart)
        };
        if has_started { code.map(|code| code.unwrap_or(TIMED_OUT)) } else { Err(never_started()) }
    });

    if is_new && !has_started {
        limits::release(&mut task.record.plan.cgroups);
        task.discard()?;
        return ran.and(Err(Error::outside("the task was stopped before it began")));
    }
    task.record.outcome.refused_connections = refused_connections;
    tracing::info!("handing back the work of the task {}", task.record.name);
    waiting_for("the hand-off of the task's work", || {
        finish(&mut task, log.ok(), Some(*ran.as_ref().unwrap_or(&FAILED)), has_started)
    })?;
    Ok(Ended { task, error: ran.err(), timed_out, reached, refused_connections, lookups })
}

/// Runs a command in a task's guest, under the same limits and log. Returns its exit code.
pub fn exec(task: &Task, command: &[String]) -> Result<i32> {
    let Record {
        name, running: Some(Running { launcher, runtime, options, wrapper }), plan, ..
    } = &task.record
    else {
        return Err(control::not_running(&task.record.name));
    };
    let terminal = console::is_interactive().then(|| "--tty".to_owned());
    let mut arguments = runtime.clone();
    arguments.push("exec".into());
    arguments.extend(terminal.into_iter().chain(options.clone()).chain([CONTAINER.into()]));
    arguments.extend(wrapper.iter().cloned().chain(console::terminfo::for_exec(command)));
    let (mut console, streams) = Console::open()?;
    let signals = Forwarder::new()?;
    console.attach()?;
    cgroup::join(&plan.cgroups, std::process::id())
        .could_not(format_args!("join the limits of `{name}`"))?;
    let joiner = envc_sandbox::beside_launcher(*launcher, &arguments, streams).spawn();
    let status = joiner.and_then(|joiner| signals.wait(joiner)).could_not("start the runtime")?;
    Ok(status.code().unwrap_or(FAILED))
}
