//! A guest on a machine that shares no file or socket with envc. The gateway, the log, the clone and
//! the hand-off stay here, and the guest works on copies that a [`Mirror`] keeps in step.

mod bootstrap;
mod machine;
mod mirror;

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use envc_error::{Context, Error, Result};
use envc_lints::{Cell, Target};
use envc_monitor::{ContainerPlan, Link, Program};
use envc_reporter::waiting_for;
use envc_sandbox::Launch;
use envc_sandbox::limits::{DEFAULT_SHARED_MEMORY, Limits, Processes, WatchedGuest};
use envc_schema::grants::Promise;
use envc_store::Digest;

use super::{Driver, cannot_hold, monitored};
use crate::guest::Guest;
use crate::record::Running;
use crate::{Task, TaskOptions};
use bootstrap::Client;
pub(super) use bootstrap::run_bounded;
pub(crate) use machine::{Container, Machine};
pub(crate) use mirror::Mirror;

/// Each step of the start has a limit of its own, with a better message than the monitor's.
const MONITOR_PATIENCE_SECONDS: u64 = 4 * 3600;

/// The driver of a task on `machine`. It refuses what `target` does.
pub(super) fn driver(
    machine: Arc<dyn Machine>,
    target: Target,
    options: &TaskOptions,
) -> Result<Box<dyn Driver>> {
    use Promise::*;
    let (mut limits, mut shared_memory, mut records_reads) =
        (Limits::default(), DEFAULT_SHARED_MEMORY, false);
    for promise in options.environment.grants().promises {
        if [target, Target::REMOTE].iter().any(|it| (it.holds)(&promise) == Cell::Refused) {
            return Err(cannot_hold(target, &promise));
        }
        match promise.value {
            Cpus(count) => limits.cpus = Some(count),
            Memory(bytes) => limits.memory = Some(bytes),
            Processes(count) => limits.processes = Some(count.into()),
            Disk(bytes) => limits.disk = Some(bytes),
            SharedMemory(bytes) => shared_memory = bytes,
            RecordReads => records_reads = true,
            // The guest init holds these.
            ClosedNetwork | RecordCommands | Keep(_) => {}
            // The image and the `HostPlan` hold these.
            User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_)
            | Deny(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_) | EndExposure(_)
            | Clone(_) | Only(_) | Hide(_) | Protect(_) | Submodules | Branch(_) | Collect(_)
            | Mount(_) | Login(_) | Instructions(_) | RecordConnections | Timeout(_) => {}
            Bind(_) | Isolation(_) | GuestPrivilege(_) | HostPrivilege(_) | Confine(_) => {
                return Err(cannot_hold(target, &promise));
            }
        }
    }
    let (run, worker, unsaved) = (None, None, None);
    Ok(Box::new(RemoteDriver {
        machine,
        target,
        limits,
        shared_memory,
        records_reads,
        run,
        worker,
        unsaved,
    }))
}

struct RemoteDriver {
    machine: Arc<dyn Machine>,
    target: Target,
    limits: Limits,
    shared_memory: u64,
    records_reads: bool,
    run: Option<Arc<Run>>,
    /// It starts the container, and then saves its work until the run is over.
    worker: Option<JoinHandle<Result<Client>>>,
    unsaved: Option<Error>,
}

struct Run {
    machine: Arc<dyn Machine>,
    container: Container,
    program: Program,
    mirror: Arc<Mirror>,
    /// How much the container held once it had its copies.
    written_at_first: OnceLock<u64>,
    is_over: AtomicBool,
}

impl Driver for RemoteDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_monitored(&self) -> bool {
        true
    }

    /// Takes the mounts out of `launch`, since the guest gets copies.
    fn configure(
        &mut self,
        guest: &Guest,
        launch: &mut Launch,
        watched: &mut WatchedGuest,
    ) -> Result<Running> {
        let (Guest { task, options, .. }, limits) = (guest, self.limits);
        let mut plan = monitored::plan(launch, guest, self.records_reads)?;
        let (files, mounts) =
            monitored::split_files(std::mem::take(&mut launch.mounts), self.target.name)?;
        let mirror = Mirror::of(guest, mounts, &files)?;
        let ceiling = u32::try_from(limits.process_ceiling()).unwrap_or(u32::MAX);
        (plan.guest.memory, plan.guest.processes) =
            (limits.memory, limits.processes.map(|_| ceiling));
        plan.guest.container = Some(ContainerPlan {
            files,
            image_ids: guest.ids,
            home: guest.plan.home.clone(),
            rights: Vec::new(),
            cpus: limits.cpus,
            is_remote: true,
        });
        plan.boot_seconds = plan.boot_seconds.saturating_add(MONITOR_PATIENCE_SECONDS);
        launch.config = serde_json::to_string(&plan).could_not("describe the container")?;

        let (program, start_timeout) = (Program::current()?, options.boot_timeout);
        let container = Container {
            name: unique_name(task),
            image: options.image.place.display().to_string(),
            command: bootstrap::first_process(
                &program,
                start_timeout,
                self.machine.gives_network(),
            ),
            limits,
            shared_memory: self.shared_memory,
            start_timeout,
        };
        // No process has this mark, and nothing that the guest writes is here until it is fetched.
        watched.processes = Processes::Marked(container.name.clone());
        (watched.folders, watched.measured) = (Vec::new(), None);
        let run = Arc::new(Run {
            machine: self.machine.clone(),
            container,
            program,
            mirror: mirror.into(),
            written_at_first: OnceLock::new(),
            is_over: false.into(),
        });
        self.run = Some(run.clone());
        watched.layer_size = Some(Box::new(move || {
            let at_first = *run.written_at_first.get()?;
            Some(run.machine.written(&run.container)?.saturating_sub(at_first))
        }));
        Ok(monitored::running(guest))
    }

    /// It needs no lock, since nothing but envc writes to the task's folder.
    fn start(&mut self, monitor: &UnixListener, _: &File) -> Result<()> {
        let run = self.run.clone().ok_or_else(|| Error::outside("the task has no container"))?;
        let monitor = monitored::first_connection(monitor).could_not("reach the monitor")?;
        let work = move || {
            let begun = run.begin(&monitor);
            if begun.is_err() {
                _ = monitor.shutdown(std::net::Shutdown::Both);
            }
            drop(monitor);
            begun.inspect(|_| run.mirror.save_until(&run.is_over))
        };
        self.worker =
            Some(std::thread::Builder::new().spawn(work).could_not("start the container")?);
        Ok(())
    }

    fn mirror(&self) -> Option<Arc<Mirror>> {
        self.run.as_ref().map(|run| run.mirror.clone())
    }

    fn stop(&mut self, task: &Task) -> Option<Error> {
        let ended = waiting_for("the container's last changes, and its removal", || self.end());
        let reported = monitored::failure(task);
        ended.err().or(reported)
    }

    fn unsaved(&mut self) -> Option<Error> {
        self.unsaved.take()
    }
}

impl RemoteDriver {
    /// Fetches the last of the work, and removes the container.
    fn end(&mut self) -> Result<()> {
        let (Some(run), Some(worker)) = (&self.run, self.worker.take()) else { return Ok(()) };
        run.is_over.store(true, Ordering::SeqCst);
        worker.thread().unpark();
        let begun =
            worker.join().unwrap_or_else(|_| Err(Error::outside("the container's start failed")));
        let ended = begun.and_then(|client| {
            let stopped = run.mirror.stop_guest();
            self.unsaved = run.mirror.save_last().err().map(|error| {
                run.machine.await_end(&run.container);
                run.explained(error, &client)
            });
            stopped.map_err(|error| run.explained(error, &client))
        });
        let name = &run.container.name;
        if let Err(error) = run.machine.remove(&run.container) {
            tracing::warn!("could not remove the container {name}, which ends by itself: {error}");
        }
        ended
    }
}

impl Drop for RemoteDriver {
    fn drop(&mut self) {
        _ = self.end();
    }
}

impl Run {
    fn begin(&self, monitor: &UnixStream) -> Result<Client> {
        let Self { machine, container, program, mirror, .. } = self;
        let is_cancelled = || self.is_over.load(Ordering::SeqCst);
        tracing::info!("starting the container {}", container.name);
        machine.start(container, &is_cancelled)?;
        let (client, line) = bootstrap::connect(&**machine, container, program, &is_cancelled)
            .map_err(|mut error| {
                error.details.extend(machine.explain_end(container));
                error
            })?;
        let link = Link::new(line, monitor).could_not("connect to the container")?;
        let measure = || {
            let written = container.limits.disk.map_or(Some(0), |_| machine.written(container));
            let written = written.ok_or_else(|| {
                Error::outside(
                    "target-cannot-enforce: the engine did not tell the container's size",
                )
                .help("remove `disk`, or run the task on this machine")
                .about("resources")
            })?;
            _ = self.written_at_first.set(written);
            Ok(())
        };
        match mirror.begin(link, &self.is_over, measure) {
            Ok(()) => Ok(client),
            Err(error) => Err(self.explained(error, &client)),
        }
    }

    fn explained(&self, mut error: Error, client: &Client) -> Error {
        error.details.extend(client.messages());
        error.details.extend(self.machine.explain_end(&self.container));
        error
    }
}

fn unique_name(task: &Task) -> String {
    let unique = Digest::of(format!("{} {}", task.folder.display(), jiff::Timestamp::now())).hex();
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
    format!(
        "envc-{}-{}",
        String::from_iter(task.record.name.chars().map(plain).take(36)),
        &unique[..10]
    )
}
