//! One task, from its clone to its branch.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_gateway::{Gateway, Spec};
use envc_sandbox::{Launcher, Mount, Mounted};
use envc_schema::model::{Environment, Phase, Registry, WorkspaceMode};
use envc_store::Digest;
use jiff::Timestamp;

use crate::git::Git;
use crate::guest::{CONTAINER, Guest, on_host};
use crate::log::{Entry, Kind, Log};
use crate::record::{Outcome, Record, Running, State, VERSION};
use crate::supervise::Supervisor;
use crate::workspace::{Origin, PrivateClone, Rules, bind};
use crate::{FAILED, Image, Runtime, TIMED_OUT, Task, Tasks, disk, handoff, limits};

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
    pub runtime: Option<Runtime>,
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
    let candidates = request.runtime.map_or(Runtime::ALL.into(), |runtime| vec![runtime]);
    let names: Vec<_> = candidates.iter().map(|runtime| runtime.name()).collect();
    let absent = Error::outside(format!("{} is not installed", names.join(" or ")));
    let mut ended = Err(absent.help(format!("install the package `{}`", names[0])));
    let supervisor = Supervisor::new()?;
    for runtime in candidates.iter().filter_map(|runtime| runtime.command()) {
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
    let credentials = environment.credentials.iter().filter(|each| each.during == Phase::Run);
    let credentials = credentials.map(|each| each.value.clone()).collect();
    let (network, registries) = (environment.network.clone(), request.registries.clone());
    let gateway =
        Gateway::new(Spec { network, registries, credentials, folder: request.repository.into() })?;
    let (mut task, lock, is_new) = open(request, tasks)?;

    let (mut has_started, mut timed_out, mut refused_connections) = (false, false, 0);
    let log = Log::open(&task.log_path()).map(Arc::new).could_not("open the task's log");
    let ran = log.clone().and_then(|log| {
        let (mounts, variables) = prepare(request, &mut task)?;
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
        };
        let (launch, wrapper) =
            (guest(&gateway).launch(&task.folder, mounts, runtime), guest(&gateway).wrapper());

        let mut launcher = Launcher::start(&lock)?;
        task.record.running =
            Some(Running { launcher: launcher.pid(), runtime: runtime.into(), wrapper });
        limits::apply(&environment.resources, launcher.pid(), &mut task.record.plan.cgroups)?;
        task.save()?;
        if let Some(code) = supervisor.interruption() {
            return Ok(code);
        }
        let _terminal = SavedTerminal::new();
        let mut sockets = launcher.launch(&launch)?;
        let auditor =
            supervisor.auditor(&log, gateway.masker(), &environment.audit, &task.record.watched);
        auditor.listen(sockets.audit);
        let (observer, mut gateway) = (auditor.clone(), gateway);
        gateway.serve(
            sockets.served.remove(0),
            sockets.served,
            Arc::new(move |event| observer.passed(event)),
        )?;
        let code = supervisor.wait(&mut launcher, time_limit(environment));
        (has_started, refused_connections) = (auditor.has_started(), auditor.refused_connections());
        timed_out = matches!(code, Ok(None));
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
    finish(&mut task, log.ok(), Some(*ran.as_ref().unwrap_or(&FAILED)))?;
    Ok(Ended { task, error: ran.err(), timed_out, refused_connections })
}

/// A secret that the guest holds can be taken from it only by ending it.
fn time_limit(environment: &Environment) -> Option<Duration> {
    let exposed = environment
        .credentials
        .iter()
        .filter(|each| each.during == Phase::Run && !each.expose.is_empty());
    let limits = exposed.flat_map(|each| &each.ttl).chain(&environment.resources.timeout);
    limits.map(|limit| Duration::from_secs(limit.0)).min()
}

/// A new task or the one to resume, held, and whether it is new.
fn open(request: &Request, tasks: &Tasks) -> Result<(Task, File, bool)> {
    let is_ours = |task: &Task| {
        task.record.definition == request.definition
            && task.record.environment == *request.environment.name
    };
    let name = match (request.name, request.resume) {
        (Some(name), _) => name.to_owned(),
        (None, true) => {
            let none = || {
                Error::input("this environment has no task to resume").help("leave out --resume")
            };
            tasks.all().into_iter().rfind(is_ours).ok_or_else(none)?.record.name
        }
        (None, false) => {
            let now = Timestamp::now();
            format!(
                "{}-{}",
                now.strftime("%m%d-%H%M"),
                &Digest::of(format!("{now} {}", std::process::id())).hex()[..5]
            )
        }
    };
    if request.resume {
        tasks.get(&name)?;
    }
    let running = || {
        Error::input(format!("the task `{name}` is running"))
            .help(format!("`envc exec {name}` starts a command in it"))
    };
    let lock = tasks.hold(&name)?.ok_or_else(running)?;
    let earlier = tasks.get(&name).ok();
    let (outcome, plan) = match &earlier {
        None => Default::default(),
        Some(task) if request.resume && is_ours(task) => (
            Outcome { branch: task.record.outcome.branch.clone(), ..Outcome::default() },
            task.record.plan.clone(),
        ),
        Some(task) => {
            let way_on = if is_ours(task) { "add --resume, " } else { "" };
            return Err(Error::input(format!("there is a task `{name}` already"))
                .help(format!("{way_on}choose another name, or run `envc rm {name}`")));
        }
    };
    let task = tasks.task(Record {
        version: VERSION,
        name,
        definition: request.definition.into(),
        environment: request.environment.name.value.clone(),
        started: Timestamp::now(),
        state: State::Running,
        outcome,
        watched: Vec::new(),
        log_end: None,
        plan,
        running: None,
    });
    if let Some(earlier) = &earlier {
        // Going on with an altered log would seal the alteration.
        crate::log::read(earlier, drop)?;
    }
    task.save()?;
    Ok((task, lock, earlier.is_none()))
}

type Variables = Vec<(String, String)>;

/// Makes the workspace, and returns the guest's mounts and variables.
fn prepare(request: &Request, task: &mut Task) -> Result<(Vec<Mount>, Variables)> {
    let Environment { workspace, user, handoff, keep, mounts: written, .. } = request.environment;
    let (source, at) = (
        on_host(&workspace.source, request.repository)?,
        PathBuf::from(user.expand(&workspace.at)),
    );
    let inputs = request.inputs.iter().map(PathBuf::as_path).chain([request.definition]);
    let inputs =
        inputs.filter_map(|path| Some(path.strip_prefix(&source).ok()?.to_string_lossy().into()));
    let (work, plan) = (task.work(), &mut task.record.plan);
    plan.rules = Rules::new(workspace, inputs.collect());
    plan.branch = handoff
        .branch
        .as_deref()
        .map_or("agent/{task}", String::as_str)
        .replace("{task}", &task.record.name);
    plan.collect = handoff.collect.iter().map(|path| path.value.clone()).collect();
    plan.keep = keep.iter().map(|path| user.expand(path).trim_start_matches('/').into()).collect();

    let mut mounts = Vec::new();
    for mount in written {
        let what = Mounted::Host(on_host(&mount.source, request.repository)?);
        mounts.push(vec![Mount {
            at: user.expand(&mount.at).into(),
            what,
            writable: mount.writable,
        }]);
    }
    task.record.watched =
        [at.clone()].into_iter().chain(mounts.iter().map(|group| group[0].at.clone())).collect();
    let identity = if workspace.mode.value == WorkspaceMode::Bind {
        mounts.insert(
            0,
            bind::mounts(&source, &at, &plan.rules)
                .could_not(format_args!("read {}", source.display()))?,
        );
        Origin::identity(&source)
    } else {
        // A clone that was kept is taken up as it is.
        let clone = match plan.clone.take() {
            Some(kept) => kept,
            None => {
                let origin = Origin::find(&source)?;
                let base = match (&task.record.outcome.branch, request.dirty) {
                    (Some((branch, _)), _) => resumed_commit(&origin, branch)?,
                    (None, true) => origin.with_uncommitted(&task.folder)?,
                    (None, false) => origin.head.clone(),
                };
                let planned =
                    PrivateClone::planned(origin, base, work.clone(), task.folder.join("git"));
                planned.make(&plan.branch, &plan.rules, Path::new(""), workspace.submodules)?
            }
        };
        mounts.insert(0, vec![Mount { at, what: Mounted::Own(work), writable: true }]);
        plan.clone.insert(clone).origin.identity.clone()
    };
    // What is deeper must come later, or it would be covered.
    mounts.sort_by_key(|group| group[0].at.components().count());
    let identity =
        Origin::variables_of(&identity).map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok((
        mounts.into_iter().flatten().collect(),
        identity.into_iter().chain(request.variables.clone()).collect(),
    ))
}

/// The branch as it is now, with what reviewers added. If it is gone, as after a merge, HEAD.
fn resumed_commit(origin: &Origin, branch: &str) -> Result<String> {
    let found = Git::user(&origin.root).line(&[
        "for-each-ref",
        "--format=%(objectname)",
        &format!("refs/heads/{branch}"),
    ])?;
    Ok(found.lines().next().unwrap_or(&origin.head).into())
}

/// Hands the work back and clears up. `exit` is `None` for a task whose envc was killed.
pub(crate) fn finish(task: &mut Task, log: Option<Arc<Log>>, exit: Option<i32>) -> Result<()> {
    let Record { plan, outcome, .. } = &mut task.record;
    limits::release(&mut plan.cgroups);
    // First, so that a full disk has room for the rest.
    let cleared =
        ["run", "overlay"].into_iter().try_for_each(|name| disk::remove(&task.folder.join(name)));
    let cleared = cleared.and_then(|()| disk::prune(&task.folder.join("upper"), &plan.keep));

    outcome.exit = exit;
    let mut entries = Vec::new();
    if let Some(clone) = &plan.clone {
        if let Err(error) = handoff::hand_off(clone, plan, outcome) {
            outcome.refusals = [error.message].into_iter().chain(error.details).collect();
        }
        match handoff::collect(&clone.work, &plan.collect, &task.folder.join("collected")) {
            Ok(collected) => outcome.collected = collected,
            Err(error) => outcome.left_behind.push(error.message),
        }
        let mut entry = Entry::new(
            Kind::Handoff,
            outcome.branch.as_ref().map_or(&plan.branch, |(name, _)| name).clone(),
            outcome.refusals.is_empty(),
        );
        entry.detail = if outcome.refusals.is_empty() {
            format!("{} commits", outcome.commits)
        } else {
            outcome.refusals.join("; ")
        };
        entries.push(entry);
    }
    let is_kept = !(outcome.refusals.is_empty() && outcome.left_behind.is_empty());
    let kept = plan.clone.take().filter(|_| is_kept);
    let disarmed = kept.as_ref().map_or(Ok(()), handoff::disarm);
    plan.clone = kept;

    if let Some(log) = log.or_else(|| Log::open(&task.log_path()).ok().map(Arc::new)) {
        // A log that cannot be written has stopped the task already. The work still matters more.
        entries.into_iter().for_each(|entry| _ = log.record(entry));
        task.record.log_end = Some(log.end());
    }
    (task.record.state, task.record.running) =
        (if is_kept { State::Kept } else { State::Finished }, None);
    task.save()?;
    let removed = ["work", "git"]
        .into_iter()
        .filter(|_| !is_kept)
        .try_for_each(|name| disk::remove(&task.folder.join(name)));
    cleared.and(disarmed).and(removed).could_not(format_args!("clear up {}", task.folder.display()))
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
