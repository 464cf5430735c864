//! Before the guest starts: the task's record, and its workspace.

use std::fs::File;
use std::path::PathBuf;

use envc_error::{Context, Error, Result};
use envc_gateway::Gateway;
use envc_sandbox::{Mount, Mounted};
use envc_store::Digest;
use jiff::Timestamp;

use crate::git::Git;
use crate::guest::{is_real_root, on_host};
use crate::handoff::setup::Earlier;
use crate::handoff::{disarm, ignored, setup};
use crate::host_plan::HostPlan;
use crate::record::{Outcome, Record, State, VERSION};
use crate::tasks::owner::Owner;
use crate::workspace::spares::Checkout;
use crate::workspace::{
    GuestUser, Origin, PrivateClone, Recipe, Rules, bind, ignore_rules, uncommitted,
};
use crate::{Task, TaskOptions, Tasks, instructions, logins};

/// A new task or the one to resume, held, and whether it is new.
pub(crate) fn open(options: &TaskOptions, tasks: &Tasks) -> Result<(Task, File, bool)> {
    let is_ours = |record: &Record| {
        let is_same = record
            .definition
            .strip_prefix(record.owner().root)
            .unwrap_or(&record.definition)
            == options.definition.strip_prefix(options.repository).unwrap_or(options.definition);
        // The user may since have saved the definition that was assumed.
        let is_saved =
            || tasks.assumed_place(&record.definition).is_some_and(|it| it == options.definition);
        record.environment == *options.environment.name && (is_same || is_saved())
    };
    let name = match (options.name, options.resume) {
        (Some(name), _) => name.to_owned(),
        (None, true) => {
            let none = || {
                Error::input("this environment has no task to resume").help("leave out --resume")
            };
            tasks.latest(options.repository, is_ours)?.ok_or_else(none)?.record.name
        }
        (None, false) => {
            let now = Timestamp::now();
            let unique = Digest::of(format!("{now} {}", std::process::id())).hex();
            format!("{}-{}", now.strftime("%m%d-%H%M"), &unique[..5])
        }
    };
    let mut is_new = true;
    let (task, lock) = tasks.claim(&name, options.repository, options.resume, |earlier| {
        let mut owner = Owner::new(options.repository);
        let (outcome, plan) = match earlier {
            None => Default::default(),
            Some(task) if options.resume && is_ours(&task.record) => {
                // Going on with an altered log would seal the alteration.
                crate::log::read(&task, drop)?;
                logins::check_resume(options.environment, &task)?;
                (is_new, owner.commit) = (false, task.record.owner().commit);
                let Outcome { branch, ignored, summary, .. } = task.record.outcome;
                (Outcome { branch, ignored, summary, ..Outcome::default() }, task.record.plan)
            }
            Some(Task { record, .. }) => {
                let way_on = if is_ours(&record) { "add --resume, " } else { "" };
                let definition = record.definition.display();
                return Err(Error::input(format!(
                    "there is a task `{name}` already, of {definition}"
                ))
                .help(format!("{way_on}choose another name, or run `envc rm {name}`")));
            }
        };
        Ok(Record {
            version: VERSION,
            name: name.clone(),
            repository: Some(owner),
            definition: options.definition.into(),
            environment: options.environment.name.value.clone(),
            started: Timestamp::now(),
            state: State::Running,
            outcome,
            watched: Vec::new(),
            log_end: None,
            plan,
            running: None,
        })
    })?;
    Ok((task, lock, is_new))
}

type Variables = Vec<(String, String)>;

/// Makes the workspace, and returns the guest's mounts and variables.
pub(crate) fn prepare(
    options: &TaskOptions,
    task: &mut Task,
    gateway: &Gateway,
) -> Result<(Vec<Mount>, Variables)> {
    logins::check_routes(options.environment)?;
    let (promised, user) = (HostPlan::of(options.environment), &options.environment.user);
    let (source, at) =
        (on_host(&promised.checkout.source, options.repository)?, promised.workspace.clone());
    let inputs = options.inputs.iter().map(PathBuf::as_path).chain([options.definition]);
    let inputs =
        inputs.filter_map(|path| Some(path.strip_prefix(&source).ok()?.to_string_lossy().into()));
    let plan = &mut task.record.plan;
    let rules = Rules { inputs: inputs.collect(), ..promised.rules.clone() };
    if plan.clone.is_some() && !rules.show_the_same(&plan.rules) {
        return Err(Error::input("`only` or `hide` has changed since this task's clone was made")
            .help("put them back to resume it, or copy its work out and start a new task"));
    }
    plan.is_bound = promised.is_bound;
    plan.branch = options.environment.handoff.branch_of(&task.record.name);
    (plan.rules, plan.collect, plan.keep) =
        (rules, promised.collect.clone(), promised.keep.clone());

    let mut mounts = Vec::new();
    for mount in &promised.mounts {
        let what = Mounted::Host(on_host(&mount.source, options.repository)?);
        let at = user.expand(&mount.at).into();
        mounts.push(vec![Mount { at, what, writable: mount.writable }]);
    }
    task.record.watched =
        [at.clone()].into_iter().chain(mounts.iter().map(|group| group[0].at.clone())).collect();
    gateway.exposed_values().iter().for_each(|secret| plan.secrets.learn(secret));
    let identity = if promised.is_bound {
        mounts.insert(0, bind::mounts(&source, &at, &plan.rules)?);
        Origin::identity(&source)
    } else {
        let secret_files = gateway.files().into_iter().map(|(path, _)| user.expand(&path).into());
        let places = mounts.iter().map(|group| group[0].at.clone()).chain(secret_files);
        plan.mount_points.extend(places.filter_map(|it| Some(it.strip_prefix(&at).ok()?.into())));
        mounts.insert(0, vec![Mount { at, what: Mounted::Own(task.work()), writable: true }]);
        prepare_clone(options, &promised, task, gateway, Origin::find(&source)?)?
    };
    let tokens = promised.logins.iter().flat_map(|login| &login.files);
    let tokens = tokens.map(|file| PathBuf::from(user.expand(file)));
    let taken = Vec::from_iter(task.record.watched.iter().cloned().chain(tokens));
    let copies = instructions::prepare(&promised, &taken, task)?;
    let folders = logins::prepare(&promised.logins, user, task)?;
    mounts.extend(folders.into_iter().chain(copies).map(|mount| vec![mount]));
    // What is deeper must come later, or it would be covered.
    mounts.sort_by_key(|group| group[0].at.components().count());
    let identity =
        Origin::variables_of(&identity).map(|(name, value)| (name.to_owned(), value.to_owned()));
    let variables = identity.into_iter().chain(options.variables.clone()).collect();
    Ok((mounts.into_iter().flatten().collect(), variables))
}

/// Makes the clone, or takes up the one that was kept. Returns who its commits are from.
fn prepare_clone(
    options: &TaskOptions,
    promised: &HostPlan,
    task: &mut Task,
    gateway: &Gateway,
    origin: Origin,
) -> Result<[String; 2]> {
    let (work, saved_files, spares) = (task.work(), task.ignored_files(), task.spares());
    let ids = options.runtime.guest_ids(options.image.ids);
    let owner = (is_real_root() && !options.runtime.maps_owners()).then_some(ids);
    let Record { plan, outcome, repository, .. } = &mut task.record;
    if let Some(owner) = repository.as_mut().filter(|owner| owner.root == origin.root) {
        owner.commit = Some(origin.head.clone());
    }
    let identity = origin.identity.clone();
    let (clone, earlier) = match &mut plan.clone {
        Some(kept) => {
            kept.origin.move_to(origin)?;
            disarm::rearm(kept).could_not("give the clone its git settings back")?;
            kept.borrow_from(Some(&kept.origin.common)).could_not("read the clone's objects")?;
            (kept, Earlier::Kept)
        }
        none => {
            let matcher = plan.rules.matcher()?;
            let base = match (&outcome.branch, options.dirty) {
                (Some((branch, _)), _) => resumed_commit(&origin, branch)?,
                (None, false) => origin.head.clone(),
                (None, true) => {
                    uncommitted::commit(&origin, &matcher, &gateway.masker(), &task.folder)?
                }
            };
            let planned = PrivateClone::planned(origin, base, work, task.folder.join("git"));
            let recipe = Recipe {
                branch: &plan.branch,
                matcher: &matcher,
                with_submodules: promised.has_submodules,
                guest: Some(GuestUser { ids, owner }),
            };
            let (clone, mut checkout) = Checkout::make(planned, &recipe, &plan.rules, &spares)?;
            // A resumed task gets files that the checkout has not counted.
            checkout.size = checkout.size.filter(|_| !options.resume);
            outcome.pointers = checkout.pointers();
            task.checkout = Some(checkout.into());
            let restored = ignored::restore(&mut outcome.ignored, &saved_files, &clone.work);
            let restored = restored.could_not("put the task's ignored files back")?;
            ignored::keep_ignoring(&clone, &restored)?;
            let earlier =
                if options.resume { Earlier::Resumed(restored) } else { Earlier::Nothing };
            (none.insert(clone), earlier)
        }
    };
    let shows_all = clone.origin.prefix.is_empty() && !plan.rules.matcher()?.leaves_out_files();
    outcome.lacks_history = shows_all && !clone.has_history();
    // Or the agent's `git add -A` would take what is mounted there.
    let rules = plan.mount_points.iter().map(|path| ignore_rules::literal(path) + "\n");
    ignore_rules::add(&clone.work, &String::from_iter(rules)).could_not("prepare the clone")?;
    if !promised.setup.is_empty() {
        setup::request_listing(clone, earlier).could_not("prepare the clone")?;
    }
    if let Some(owner) = owner {
        // A new checkout is the guest's already, and since then only `.git` has got files.
        let rest = if options.resume { clone.work.clone() } else { clone.work.join(".git") };
        envc_sandbox::give(&rest, owner).could_not("give the clone to the guest")?;
    }
    Ok(identity)
}

/// The branch as it is now, with what reviewers added. If it is gone, as after a merge, HEAD.
fn resumed_commit(origin: &Origin, branch: &str) -> Result<String> {
    let name = format!("refs/heads/{branch}");
    let found = Git::user(&origin.root).line(&["for-each-ref", "--format=%(objectname)", &name])?;
    Ok(found.lines().next().unwrap_or(&origin.head).into())
}
