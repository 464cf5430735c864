//! Which of the host's paths an environment lets its guest write.

use std::path::Path;

use envc_error::Result;
use envc_gateway::WritablePaths;
use envc_schema::model::{Environment, HostPath};

use crate::Tasks;
use crate::guest::on_host;
use crate::host_plan::HostPlan;

/// For a task that is about to start. Later tasks will know of its paths.
pub(crate) fn of_task(plan: &HostPlan, repository: &Path, tasks: &Tasks) -> Result<WritablePaths> {
    let own = sources(plan).map(|source| on_host(source, repository));
    let paths = WritablePaths { own: own.collect::<Result<_>>()?, ..of_earlier_tasks(tasks) };
    paths.remember().map(|()| paths)
}

/// A build needs no mount, and no task can have been given one that this machine cannot find.
pub fn of_build(environment: &Environment, repository: &Path, tasks: &Tasks) -> WritablePaths {
    let plan = HostPlan::of(environment);
    let own = sources(&plan).filter_map(|source| on_host(source, repository).ok());
    WritablePaths { own: own.collect(), ..of_earlier_tasks(tasks) }
}

fn of_earlier_tasks(tasks: &Tasks) -> WritablePaths {
    WritablePaths { own: Vec::new(), record: Some(tasks.root().join("writable")) }
}

fn sources(plan: &HostPlan) -> impl Iterator<Item = &HostPath> {
    let bound = plan.is_bound.then_some(&plan.checkout.source);
    plan.mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.source).chain(bound)
}
