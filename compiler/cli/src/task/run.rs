//! `envc run`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_image::Cache;
use envc_runner::approval::Reach;
use envc_runner::{Ended, FAILED, Request, Runtime, TIMED_OUT};
use envc_schema::Problem;
use envc_schema::model::{Base, Environment};
use envc_store::Store;

use super::{open_tasks, tell_outcome};
use crate::pipeline::approval::Approval;
use crate::pipeline::building::Builder;
use crate::pipeline::locking::{self, Mode};
use crate::pipeline::request::HOST_PLATFORM;
use crate::pipeline::{Failure, Selection, Subject, flags, gateways, machine, worker};
use crate::terminal::{Exit, status};
use crate::{build, load};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// What starts the guest [default: the first that works]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeName>,
    /// The task's name, which is also in its branch's [default: from the time]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Start with the uncommitted changes to tracked files too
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

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    Runc,
    Crun,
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
    let environment = one_environment(subject)?;
    let placed = |error| Failure::in_environment(error, environment);
    let (tasks, store) = (open_tasks()?, machine::open_store()?);
    let definition = load::locate(subject.path);
    let repository = subject.repository();
    arguments
        .approval
        .obtain(Reach::of(environment, &repository, &tasks, store.root())?, environment)?;

    let locked = locking::lock(subject, Mode::Complete, &Fetcher::new(&store, false))?;
    let locked = flags::on_platform(locked, HOST_PLATFORM, environment)?;
    let builder =
        Builder { subject, store: &store, offline: false, cache: Cache::Use, approval: None };
    let image = unpacked(&builder.image(&locked)?, &store).map_err(placed)?;
    let _pin = store.pin(image.root.parent().unwrap_or(&image.root))?;
    // The store's scratch folder would outlive a killed task.
    drop(store);
    let (registries, variables) = gateways::registries(&environment.network.allow, &locked)?;
    let request = Request {
        environment,
        definition: &definition,
        repository: &repository,
        inputs: inputs(subject, environment),
        image,
        registries,
        variables,
        command: &arguments.command,
        name: arguments.task.as_deref(),
        runtime: arguments.runtime.map(|name| {
            if matches!(name, RuntimeName::Runc) { Runtime::Runc } else { Runtime::Crun }
        }),
        dirty: arguments.dirty,
        resume: arguments.resume,
    };
    let Ended { task, error, timed_out, refused_connections } =
        envc_runner::run(&request, &tasks).map_err(placed)?;
    let (name, outcome) = (&task.record.name, &task.record.outcome);
    if timed_out {
        status(
            "Timed out",
            "the task reached its `timeout`, or the `ttl` of an exposed credential",
        );
    }
    if outcome.exit == Some(137) && environment.resources.memory.is_some() {
        status("Killed", "perhaps for passing its `memory` limit");
    }
    tell_outcome(&task);
    if refused_connections > 0 {
        let count = super::plural(refused_connections, "connection");
        status(
            "Denied",
            format_args!("{count}; `envc suggest {name}` shows what would allow them"),
        );
    }
    status("Finished", format_args!("the task {name}; `envc log {name}` shows what it touched"));
    error.map_or(Ok(()), Err)?;
    Ok(if !outcome.refusals.is_empty() {
        FAILED
    } else if timed_out {
        TIMED_OUT
    } else {
        outcome.exit.unwrap_or(FAILED)
    })
}

fn one_environment<'a>(subject: &Subject<'a>) -> Result<&'a Environment, Failure> {
    let [environment] = subject.chosen[..] else {
        let names: Vec<_> = subject.chosen.iter().map(|each| each.name.as_str()).collect();
        return Err(Error::input("the file has several environments")
            .help(format!("pick one with --environment: {}", names.join(", ")))
            .into());
    };
    let Some(privilege) = environment.privileges.first() else { return Ok(environment) };
    let problem = Problem::at(privilege.span, "this version of envc grants no `privileges`");
    Err(Failure::mistakes(vec![
        problem.help("remove them, or start the image with a runtime of your own"),
    ]))
}

fn unpacked(image: &envc_targets::Image, store: &Store) -> Result<envc_runner::Image> {
    let has_owners = envc_runner::is_real_root();
    let root = envc_targets::shared_root(image, store, has_owners, |job| {
        worker::unpack_root(job, has_owners, store)
    })?;
    let (account, (variables, command)) = (image.account(), image.process());
    Ok(envc_runner::Image { root, uid: account.uid, gid: account.gid, variables, command })
}

/// The files that were read to check and build the environment.
fn inputs(subject: &Subject, environment: &Environment) -> Vec<PathBuf> {
    let image = &environment.image;
    let base_key = image.base.iter().filter_map(|base| {
        if let Base::Distribution { key, .. } = &base.value { key.as_ref() } else { None }
    });
    let keys = base_key.chain(image.repositories.iter().map(|repository| &repository.key));
    let keys = keys.chain(image.cache.iter().map(|cache| &cache.signer));
    let texts = subject.files.iter().map(|file| subject.sources.get(*file).path.as_path());
    texts
        .chain(keys.map(|key| key.absolute.as_path()))
        .flat_map(|path| [Path::to_owned(path), load::real_path(path)])
        .collect()
}
