//! `envc doctor`.

use envc_error::{Error, Result};
use envc_runner::doctor;
use envc_schema::model::Resources;
use envc_schema::{Sources, Span};

use super::guest::RuntimeName;
use super::open_tasks;
use crate::pipeline::{Selection, machine, worker};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
#[command(mut_arg("file", |arg| arg.requires("probe")))]
#[command(mut_arg("environment", |arg| arg.requires("probe")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Start a throw-away task against canaries, and say which of the definition's promises held
    #[arg(long)]
    probe: bool,
    /// What starts that task [default: as for `envc run`]
    #[arg(long, value_enum, requires = "probe")]
    runtime: Option<RuntimeName>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    if arguments.probe {
        super::probe::run(&arguments.selection, arguments.runtime)
    } else {
        survey()
    }
}

/// Exits with 3 if this machine cannot build, or cannot run a task.
fn survey() -> Exit {
    let (mut report, mut is_sound) = (String::new(), true);
    let mut line = |name: &str, is_needed: bool, found: Result<String>| {
        is_sound &= found.is_ok() || !is_needed;
        let (mark, text, help) = match found {
            Ok(text) => ("ok", text, None),
            Err(error) => (if is_needed { "FAILED" } else { "absent" }, error.message, error.help),
        };
        report += &format!("{mark:>6}  {name:<10} {}\n", envc_report::printable(&text));
        report
            .extend(help.map(|help| format!("{:19}fix: {}\n", "", envc_report::printable(&help))));
    };

    let store = machine::open_store();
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

    let tasks = open_tasks();
    line(
        "state",
        true,
        tasks.clone().and_then(|_| machine::state_folder()).map(|path| path.display().to_string()),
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
    report +=
        "\nThe runtimes were only looked for. `--probe --runtime NAME` starts a task with one.\n";
    terminal::print(&report, if is_sound { Exit::Success } else { Exit::Outside })
}
