//! Before the guest starts: the task's record, and its workspace.

use std::fs::File;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::{Mount, Mounted};
use envc_schema::model::{Environment, WorkspaceMode};
use envc_store::Digest;
use jiff::Timestamp;

use crate::git::Git;
use crate::guest::on_host;
use crate::record::{Outcome, Record, State, VERSION};
use crate::workspace::{Origin, PrivateClone, Rules, bind};
use crate::{Request, Task, Tasks};

/// A new task or the one to resume, held, and whether it is new.
pub(crate) fn open(request: &Request, tasks: &Tasks) -> Result<(Task, File, bool)> {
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
            return Err(Error::input(format!(
                "there is a task `{name}` already, of {}",
                task.record.definition.display()
            ))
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
pub(crate) fn prepare(request: &Request, task: &mut Task) -> Result<(Vec<Mount>, Variables)> {
    let Environment { workspace, user, handoff, keep, mounts: written, .. } = request.environment;
    let (source, at) = (
        on_host(&workspace.source, request.repository)?,
        PathBuf::from(user.expand(&workspace.at)),
    );
    let inputs = request.inputs.iter().map(PathBuf::as_path).chain([request.definition]);
    let inputs =
        inputs.filter_map(|path| Some(path.strip_prefix(&source).ok()?.to_string_lossy().into()));
    let (work, plan) = (task.work(), &mut task.record.plan);
    let rules = Rules::new(workspace, inputs.collect());
    if plan.clone.is_some() && !rules.show_the_same(&plan.rules) {
        return Err(Error::input("`only` or `hide` has changed since this task's clone was made")
            .help("put them back to resume it, or copy its work out and start a new task"));
    }
    plan.rules = rules;
    plan.branch = handoff.branch_of(&task.record.name);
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
