//! The parts of a build that run as root in a user namespace.

use std::path::PathBuf;
use std::sync::OnceLock;

use envc_error::{Context, Result};
use envc_fetch::{FetchSettings, Fetcher};
use envc_image::{Blueprint, Cache, Plan, Rehearsal, Rootfs};
use envc_packages::{SavedStage, git};
use envc_sandbox::limits::Limits;
use envc_sandbox::{IdMap, Ids};
use envc_store::{Blob, Store};
use envc_targets::{BundleJob, RootJob};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::gateways::Gateways;
use crate::stages;

#[derive(Serialize, Deserialize)]
enum Job {
    Assemble { job: Box<Assembly>, then: Option<Box<Rehearsal>>, limits: Limits, is_traced: bool },
    Bundle(Box<BundleJob>),
    Root(RootJob),
    Probe,
    Sweep,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Assembly {
    pub(crate) blueprint: Blueprint,
    pub(crate) stages: Vec<SavedStage>,
    pub(crate) settings: FetchSettings,
    pub(crate) cache: Cache,
}

static START_TRACING: OnceLock<fn()> = OnceLock::new();

/// In a worker, or another of the sandbox's helper processes, this never returns.
pub fn become_helper_if_asked(start_tracing: fn()) {
    START_TRACING.get_or_init(|| start_tracing);
    envc_sandbox::become_helper_if_asked(work);
}

pub(crate) fn assemble(
    job: Assembly,
    limits: Limits,
    gateways: &mut Gateways,
    store: &Store,
) -> Result<Rootfs> {
    with_gateways(job, None, limits, gateways, store)
}

/// Gives the result that the rehearsal left, if any.
pub(crate) fn rehearse(
    job: Assembly,
    rehearsal: Rehearsal,
    limits: Limits,
    gateways: &mut Gateways,
    store: &Store,
) -> Result<Option<Blob>> {
    with_gateways(job, Some(Box::new(rehearsal)), limits, gateways, store)
}

fn with_gateways<T: DeserializeOwned>(
    job: Assembly,
    then: Option<Box<Rehearsal>>,
    limits: Limits,
    gateways: &mut Gateways,
    store: &Store,
) -> Result<T> {
    tracing::info!("waiting for the worker to build the image");
    let is_traced = tracing::enabled!(tracing::Level::DEBUG);
    let fetcher = Fetcher::new(store, &job.settings);
    let job = (store.root(), Job::Assemble { job: job.into(), then, limits, is_traced });
    envc_reporter::waiting_unless_shown("the image's packages and steps", || {
        envc_sandbox::serving(&job, Some(&limits), &mut |stage, socket| match stage {
            git::CHANNEL => git::serve(socket, &fetcher),
            _ => gateways.serve(stage, socket),
        })
    })
    .map_err(|error| gateways.explain(error))
}

pub(crate) fn write_bundle(job: BundleJob, store: &Store) -> Result<Option<String>> {
    run(&Job::Bundle(job.into()), store)
}

pub fn unpack_root(job: RootJob, store: &Store) -> Result<()> {
    run(&Job::Root(job), store)
}

pub fn sweep(store: &Store) -> Result<()> {
    if store.sweep() { Ok(()) } else { run(&Job::Sweep, store) }
}

/// How a build would get its file owners here.
pub fn probe(store: &Store) -> Result<String> {
    run(&Job::Probe, store).map(|ids| match ids {
        Ids::Host => "the sandbox works, with real ids".into(),
        Ids::Subordinate => "the sandbox works, with your subordinate ids".into(),
        Ids::Single => {
            "the sandbox works with one id; a few packages need ranges in /etc/subuid".into()
        }
    })
}

fn run<T: DeserializeOwned>(job: &Job, store: &Store) -> Result<T> {
    let done: Value = envc_sandbox::in_user_namespace(&(store.root(), job))?;
    serde_json::from_value(done).could_not("read the worker's answer")
}

fn work((store, job): (PathBuf, Job), map: &IdMap) -> Result<Value> {
    let store = Store::open(&store)?;
    // Only here can files that belong to subordinate ids be removed.
    store.sweep();
    match job {
        Job::Assemble { mut job, then, limits, is_traced } => {
            job.blueprint.inspector = Some(envc_targets::INSPECTOR);
            START_TRACING.get().filter(|_| is_traced).inspect(|start| start());
            envc_sandbox::limit_commands(limits);
            git::fetch_through(envc_sandbox::pass_out);
            let stages = job.stages.iter().map(stages::load).collect::<Result<Vec<_>>>()?;
            let plan = Plan::new(&job.blueprint, stages.iter().map(|stage| &**stage).collect());
            let fetcher = Fetcher::new(&store, &job.settings);
            Ok(match then {
                Some(rehearsal) => json!(plan.rehearse(&rehearsal, &fetcher, map.kind, job.cache)?),
                None => json!(plan.build(&fetcher, map.kind, job.cache)?),
            })
        }
        Job::Root(job) => envc_targets::unpack_root(&job, &store, map.kind).map(|()| Value::Null),
        Job::Sweep => Ok(Value::Null),
        Job::Probe => envc_image::probe(&store, map.kind).map(|()| json!(map.kind)),
        Job::Bundle(job) => Ok(json!(envc_targets::write_bundle(&job, &store, map)?)),
    }
}
