//! Which of the host's paths an environment lets its guest write.

use std::path::Path;

use envc_error::Result;
use envc_gateway::WritablePaths;
use envc_schema::model::{Environment, HostPath, WorkspaceMode};

use crate::Tasks;
use crate::guest::on_host;

/// For a task that is about to start. Later tasks will know of its paths.
pub(crate) fn of_task(
    environment: &Environment,
    repository: &Path,
    tasks: &Tasks,
) -> Result<WritablePaths> {
    let own = sources(environment).map(|source| on_host(source, repository));
    let paths = WritablePaths { own: own.collect::<Result<_>>()?, ..of_earlier_tasks(tasks) };
    paths.remember().map(|()| paths)
}

/// A build needs no mount, and no task can have been given one that this machine cannot find.
pub fn of_build(environment: &Environment, repository: &Path, tasks: &Tasks) -> WritablePaths {
    let own = sources(environment).filter_map(|source| on_host(source, repository).ok());
    WritablePaths { own: own.collect(), ..of_earlier_tasks(tasks) }
}

fn of_earlier_tasks(tasks: &Tasks) -> WritablePaths {
    WritablePaths { own: Vec::new(), record: Some(tasks.root().join("writable")) }
}

fn sources(Environment { workspace, mounts, .. }: &Environment) -> impl Iterator<Item = &HostPath> {
    let bound = (workspace.mode.value == WorkspaceMode::Bind).then_some(&workspace.source.value);
    mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.source).chain(bound)
}
