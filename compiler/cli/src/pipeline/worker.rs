//! The parts of a build that run as root in a user namespace.

use std::path::PathBuf;

use envc_error::{Context, Result};
use envc_fetch::Fetcher;
use envc_image::{Blueprint, Rootfs};
use envc_sandbox::IdMap;
use envc_store::Store;
use envc_targets::BundleJob;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
enum Job {
    Assemble { blueprint: Blueprint, offline: bool },
    Bundle(Box<BundleJob>),
}

pub(crate) fn become_helper_if_asked() {
    envc_sandbox::become_helper_if_asked(work);
}

pub(super) fn assemble(blueprint: Blueprint, offline: bool, store: &Store) -> Result<Rootfs> {
    run(&Job::Assemble { blueprint, offline }, store)
}

pub(crate) fn write_bundle(job: BundleJob, store: &Store) -> Result<Option<String>> {
    run(&Job::Bundle(job.into()), store)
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
        Job::Assemble { blueprint, offline } => {
            let rootfs =
                envc_image::assemble(&blueprint, &Fetcher::new(&store, offline), map.kind)?;
            blueprint.remember(&rootfs, &store)?;
            Ok(json!(rootfs))
        }
        Job::Bundle(job) => Ok(json!(envc_targets::write_bundle(&job, &store, map)?)),
    }
}
