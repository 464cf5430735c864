//! The parts of a build that run as root in a user namespace.

use std::num::NonZeroU32;
use std::path::PathBuf;

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_image::{Blueprint, Cache, Plan, Rootfs};
use envc_sandbox::limits::Limits;
use envc_sandbox::{IdMap, Ids, LIMIT_VARIABLE};
use envc_schema::model::parse_size;
use envc_store::Store;
use envc_targets::{BundleJob, RootJob};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gateways::Gateways;
use super::stages::AnyStage;

#[derive(Serialize, Deserialize)]
enum Job {
    Assemble(Box<Assembly>, Limits),
    Bundle(Box<BundleJob>),
    Root(RootJob),
    Probe,
    Sweep,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assembly {
    pub(super) blueprint: Blueprint,
    pub(super) stages: Vec<AnyStage>,
    pub(super) offline: bool,
    pub(super) cache: Cache,
}

pub(crate) fn become_helper_if_asked() {
    envc_sandbox::become_helper_if_asked(work);
    envc_runner::become_helper_if_asked();
}

pub(super) fn assemble(job: Assembly, mut gateways: Gateways, store: &Store) -> Result<Rootfs> {
    let job = (store.root(), Job::Assemble(job.into(), limits()?));
    envc_sandbox::serving(&job, &mut |stage, socket| gateways.serve(stage, socket))
        .map_err(|error| gateways.explain(error))
}

/// Those of each script and step. They are the machine's to set, and change no image.
fn limits() -> Result<Limits> {
    let read = |name: &str, parse: fn(&str) -> Result<u64, String>| {
        let name = format!("{LIMIT_VARIABLE}{name}");
        let text = std::env::var_os(&name).filter(|text| !text.is_empty());
        let wrong = |help| Error::input(format!("{name} is not a limit")).help(help);
        text.map(|text| parse(&text.to_string_lossy()).map_err(wrong)).transpose()
    };
    let count = |text: &str| {
        let count = text.parse::<NonZeroU32>().map(|count| count.get().into());
        count.map_err(|_| "write a whole number above zero, such as 4096".into())
    };
    Ok(Limits {
        memory: read("MEMORY", parse_size)?,
        processes: read("PROCESSES", count)?,
        disk: read("DISK", parse_size)?,
        cpus: None,
    })
}

pub(crate) fn write_bundle(job: BundleJob, store: &Store) -> Result<Option<String>> {
    run(&Job::Bundle(job.into()), store)
}

pub(crate) fn unpack_root(job: RootJob, has_owners: bool, store: &Store) -> Result<()> {
    if has_owners {
        run(&Job::Root(job), store)
    } else {
        envc_sandbox::with_one_id(&(store.root(), Job::Root(job)))
    }
}

pub(crate) fn sweep(store: &Store) -> Result<()> {
    if store.sweep() { Ok(()) } else { run(&Job::Sweep, store) }
}

/// How a build would get its file owners here.
pub(crate) fn probe(store: &Store) -> Result<String> {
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
        Job::Assemble(job, limits) => {
            envc_sandbox::limit_commands(limits);
            let plan = Plan::new(&job.blueprint, job.stages.iter().map(AnyStage::stage).collect());
            Ok(json!(plan.build(&Fetcher::new(&store, job.offline), map.kind, job.cache)?))
        }
        Job::Root(job) => envc_targets::unpack_root(&job, &store, map.kind).map(|()| Value::Null),
        Job::Sweep => Ok(Value::Null),
        Job::Probe => envc_image::probe(&store, map.kind).map(|()| json!(map.kind)),
        Job::Bundle(job) => Ok(json!(envc_targets::write_bundle(&job, &store, map)?)),
    }
}
