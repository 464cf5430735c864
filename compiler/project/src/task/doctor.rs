//! What this machine supports.

use envc_error::{Error, Result};
use envc_pipeline::worker;
use envc_runner::doctor;
use envc_schema::model::Resources;
use envc_schema::{Sources, Span};

use crate::{Machine, Reporter};

pub struct Requirement {
    pub name: &'static str,
    /// Without it, this machine cannot build, or cannot run a task.
    pub is_needed: bool,
    pub found: Result<String>,
}

pub fn survey(machine: &Machine, reporter: &dyn Reporter) -> Vec<Requirement> {
    let mut all = Vec::new();
    let mut line = |name, is_needed, found| all.push(Requirement { name, is_needed, found });
    let store = machine.open_store();
    line(
        "store",
        true,
        store.as_ref().map(|store| store.root().display().to_string()).map_err(Error::clone),
    );
    if let Ok(store) = store {
        line("build", true, worker::probe(&store));
    }
    line("git", true, doctor::git());
    let runtimes = doctor::runtimes();
    let has_none = runtimes.iter().all(|(_, version)| version.is_err());
    runtimes.into_iter().for_each(|(name, version)| line(name, has_none, version));

    let tasks = super::open(machine, reporter);
    line(
        "state",
        true,
        tasks.clone().and_then(|_| machine.state_folder()).map(|path| path.display().to_string()),
    );
    if let Ok(tasks) = tasks {
        let none = || Resources {
            cpus: None,
            memory: None,
            processes: None,
            shm: None,
            disk: None,
            timeout: None,
        };
        let works = |resources, keeps, text: &str| {
            doctor::launch(&tasks, &resources, keeps).map(|()| text.to_owned())
        };
        let user = if envc_runner::is_real_root() { "a uid of its own" } else { "your uid" };
        let launch =
            works(none(), false, &format!("namespaces and an overlay work; the guest has {user}"));
        let can_launch = launch.is_ok();
        line("run", true, launch);
        if can_launch {
            let nowhere = Span::new(Sources::default().add("".as_ref(), String::new()), 0..0);
            line("keep", false, works(none(), true, "the state folder can hold a guest's changes"));
            for (name, resources) in [
                ("memory", Resources { memory: Some(nowhere.with(1 << 30)), ..none() }),
                ("cpus", Resources { cpus: Some(nowhere.with(1.0)), ..none() }),
                ("processes", Resources { processes: Some(nowhere.with(100)), ..none() }),
            ] {
                line(name, false, works(resources, false, "can be limited"));
            }
        }
    }
    all
}
