//! What this machine supports.

use envc_error::{Error, Result};
use envc_pipeline::worker;
use envc_runner::doctor;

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
    let root = store.as_ref().map(|store| store.root().display().to_string());
    line("store", true, root.map_err(Error::clone));
    if let Ok(store) = store {
        line("build", true, worker::probe(&store));
    }
    line("git", true, doctor::git());
    line("log", true, envc_sandbox::way_of_watching().map(String::from));
    let runtimes = doctor::runtimes();
    let has_none = runtimes.iter().all(|(_, version)| version.is_err());
    runtimes.into_iter().for_each(|(name, version)| line(name, has_none, version));

    let tasks = super::open(machine, reporter);
    let folder = tasks.clone().and_then(|_| machine.state_folder());
    line("state", true, folder.map(|path| path.display().to_string()));
    if let Ok(tasks) = tasks {
        let works = |keeps, text: &str| doctor::launch(&tasks, keeps).map(|()| text.to_owned());
        let user = if envc_runner::is_real_root() { "a uid of its own" } else { "your uid" };
        let launch = works(false, &format!("namespaces and an overlay work; the guest has {user}"));
        let can_launch = launch.is_ok();
        line("run", true, launch);
        if can_launch {
            line("keep", false, works(true, "the state folder can hold a guest's changes"));
            doctor::limits(&tasks).into_iter().for_each(|(name, found)| line(name, false, found));
        }
    }
    all
}
