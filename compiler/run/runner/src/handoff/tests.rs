//! The clone and the hand-off, with real git and no guest: a shell in the clone stands for one.

mod branches;
mod checkouts;
mod kept;
mod refusals;
mod repositories;
mod running;
mod spares;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use envc_fixtures::run;
use envc_gateway::Gateway;
use envc_schema::{Loader, MemoryFiles, Repository, Sources};

use super::*;
use crate::host_plan::HostPlan;
use crate::prepare::{open, prepare};
use crate::{GuestImage, RUNTIMES, Task, TaskOptions, Tasks};

const ON_BRANCH: &str = "git log --format=%s main..agent/t; git diff --name-status main agent/t";
const BRANCHES: &str = "git branch --list 'agent/*'";

/// A home with a repository `shop`, and envc's state.
struct Machine {
    home: tempfile::TempDir,
    /// Of the environment.
    body: String,
    /// Where envc is started.
    repository: &'static str,
}

/// A task after its hand-off.
struct Finished {
    task: Task,
    stdout: String,
}

impl Machine {
    fn new(body: &str) -> Self {
        let machine =
            Self { home: tempfile::tempdir().unwrap(), body: body.into(), repository: "shop" };
        fs::create_dir(machine.path("shop")).unwrap();
        machine.output(
            "git config --global user.name Tester; git config --global user.email tester@envc.example
            git init -q -b main; mkdir src ci secret; echo one > src/a; echo two > src/b; echo test > ci/job
            echo treasure > secret/key; echo /target > .gitignore; touch envc.kdl; git add -A; git commit -qm first",
        );
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().canonicalize().unwrap().join(name)
    }

    fn shell(&self, folder: &Path, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(folder).env_clear().env("HOME", self.path("."));
        bash.env("PATH", std::env::var_os("PATH").unwrap());
        bash
    }

    /// Runs `script` in the user's checkout.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        run(&mut self.shell(&self.path(self.repository), script)).succeeds().stdout
    }

    /// `flags` is the task's name, and maybe `--dirty` or `--resume`.
    fn try_task(&self, flags: &str, script: &str) -> Result<Finished> {
        self.try_task_with(flags, script, |_| ())
    }

    /// The same, with something to do between the script and the task's end.
    fn try_task_with(
        &self,
        flags: &str,
        script: &str,
        act: impl FnOnce(&mut Task),
    ) -> Result<Finished> {
        let mut files = MemoryFiles::default();
        let text =
            format!("envc 1\nenvironment a {{\nimage {{ debian trixie }}\n{}\n}}", self.body);
        files.write("/shop/.git/HEAD", "");
        files.write("/shop/envc.kdl", text);
        let root = Repository::around(&files, Path::new("/shop"));
        let loader = Loader { repository: &root, rules: &[] };
        let loaded = loader.definition(Path::new("/shop/envc.kdl"), &mut Sources::new("/shop"));
        let (environment, repository) =
            (&loaded.unwrap().environments[0], &self.path(self.repository));
        let options = TaskOptions {
            judge: None,
            environment,
            definition: &repository.join("envc.kdl"),
            repository,
            inputs: Vec::new(),
            image: GuestImage::default(),
            registries: Vec::new(),
            variables: Vec::new(),
            files: Vec::new(),
            command: &[],
            name: flags.split(' ').next(),
            runtime: RUNTIMES[0],
            cluster: Default::default(),
            boot_timeout: Default::default(),
            dirty: flags.contains("--dirty"),
            resume: flags.contains("--resume"),
        };
        let gateway = Gateway::new(HostPlan::of(environment).gateway(Vec::new(), repository))?;
        let (mut task, lock, _) = open(&options, &Tasks::open(&self.path("state"))?)?;
        let prepared = prepare(&options, &mut task, &gateway).map(|(_, variables)| {
            let mut guest = self.shell(&task.work(), &(crate::preamble(environment) + script));
            run(guest.envs(variables).envs(gateway.variables())).succeeds().stdout
        });
        act(&mut task);
        crate::finish::finish(&mut task, None, Some(0), prepared.is_ok())?;
        // Another test's child may have a copy of it, until that child starts its program.
        lock.unlock().unwrap();
        Ok(Finished { stdout: prepared?, task })
    }

    /// Its work must reach a branch, if there is any.
    #[track_caller]
    fn task(&self, flags: &str, script: &str) -> Finished {
        let finished = self.try_task(flags, script).unwrap();
        assert_eq!(finished.outcome().refusals, [""; 0], "{script}");
        finished
    }

    /// The hand-off is refused with these phrases, and the clone is kept. Returns all that is said.
    #[track_caller]
    fn refuses(&self, flags: &str, script: &str, phrases: &[&str]) -> String {
        let finished = self.try_task(flags, script).unwrap();
        let Outcome { refusals, advice, .. } = finished.outcome();
        let said = format!("{}; {}", refusals.join("; "), advice.as_deref().unwrap_or_default());
        assert!(phrases.iter().all(|phrase| said.contains(phrase)), "{script}: {said}");
        assert!(!refusals.is_empty() && finished.is_kept(), "{script}");
        said
    }

    #[track_caller]
    fn does_not_start(&self, flags: &str, phrase: &str) {
        let message = self.try_task(flags, "true").err().unwrap().message;
        assert!(message.contains(phrase), "{message}");
    }
}

impl Finished {
    fn outcome(&self) -> &Outcome {
        &self.task.record.outcome
    }

    fn is_kept(&self) -> bool {
        self.task.work().exists()
    }

    #[track_caller]
    fn is_kept_for(&self, phrases: &[&str]) {
        let said = self.outcome().left_behind.join("; ");
        assert!(phrases.iter().all(|it| said.contains(it)), "{phrases:?} are not in: {said}");
        assert!(self.is_kept() && self.task.record.state == crate::State::Kept, "{said}");
    }
}
