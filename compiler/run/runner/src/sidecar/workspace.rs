//! The private clone and the hand-off, against a copy of the repository that the sidecar keeps.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use envc_error::{Context, Error, Result};
use envc_schema::model::Environment;
use serde::{Deserialize, Serialize};

use crate::git::Git;
use crate::handoff::setup;
use crate::host_plan::HostPlan;
use crate::record::{Outcome, Plan, VERSION};
use crate::workspace::{Origin, PrivateClone};
use crate::{disk, handoff};

const SAVED: &str = "state/task.json";
const COPY: &str = "state/origin";

#[derive(Serialize, Deserialize)]
pub struct Workspace {
    version: u32,
    pub(super) clone: PrivateClone,
    pub(super) plan: Plan,
    pub outcome: Outcome,
}

impl Workspace {
    /// The one that an earlier container made.
    fn saved() -> Result<Option<Self>> {
        let bytes = disk::present(fs::read(SAVED)).could_not("read the task's state")?;
        let Some(bytes) = bytes else { return Ok(None) };
        let saved = serde_json::from_slice::<Self>(&bytes).ok().filter(|it| it.version == VERSION);
        saved.map(Some).ok_or_else(|| {
            Error::outside("the task's state is damaged, or from a newer envc")
                .help("copy the work out of the agent's container, and remove the volumes")
        })
    }

    /// Clones `source`, which may end in `#REVISION`, unless that has been done. The agent can read
    /// the `exposed` secrets.
    pub fn open(
        source: &str,
        environment: &Environment,
        task: &str,
        exposed: &[Vec<u8>],
    ) -> Result<Self> {
        let rules = HostPlan::of(environment).rules;
        let mut workspace = match Self::saved()? {
            Some(saved) if !rules.show_the_same(&saved.plan.rules) => {
                return Err(Error::input(
                    "`only` or `hide` has changed since this task's clone was made",
                )
                .help("take its branch back, and remove the volumes"));
            }
            Some(saved) => Self { plan: Plan { rules, ..saved.plan }, ..saved },
            None => {
                let branch = environment.handoff.branch_of(task);
                let prefix = environment.workspace.source.parts.join("/");
                Self::make(source, &prefix, Plan { rules, branch, ..Plan::default() })?
            }
        };
        exposed.iter().for_each(|secret| workspace.plan.secrets.learn(secret));
        workspace.save()
    }

    fn make(source: &str, prefix: &str, plan: Plan) -> Result<Self> {
        let here = std::env::current_dir().could_not("find the working folder")?;
        let (copy, work) = (here.join(COPY), here.join("work"));
        clear(&work, &copy)?;
        let (address, revision) = source.split_once('#').unwrap_or((source, "HEAD"));
        let git_folder = format!("{COPY}/.git");
        let copying = ["clone", "--quiet", "--bare", "--no-hardlinks", "--", address, &git_folder];
        remote(&here, address, &copying)?;
        // A folder knows its worktrees' heads, and all its objects have been copied.
        let asked = if Path::new(address).is_dir() { address } else { &git_folder };
        let commit = format!("{revision}^{{commit}}");
        let find = ["rev-parse", "--verify", "--end-of-options", &commit];
        let base = Git::user(&here).with("GIT_DIR", asked).line(&find).map_err(|_| {
            Error::input(format!("the repository has no commit `{revision}`"))
                .help("commit what the agent should see")
        })?;
        let git = Git::user(&here).with("GIT_DIR", &git_folder);
        git.line(&["config", "core.bare", "false"])?;
        git.line(&["update-ref", "--no-deref", "HEAD", &base])?;
        let folder = copy.join(prefix);
        fs::create_dir_all(&folder).could_not("make the clone")?;
        let planned =
            PrivateClone::planned(Origin::find(&folder)?, base, work, here.join("state/git"));
        let clone = planned.make(&plan.branch, &plan.rules.matcher()?, Path::new(""), false)?;
        setup::request_listing(&clone, setup::Earlier::Nothing).could_not("make the clone")?;
        Self { version: VERSION, clone, plan, outcome: Outcome::default() }.save()
    }

    /// Holds the agent's work against the rules of its last start. What passes becomes a branch of
    /// the copy.
    pub fn hand_off() -> Result<Self> {
        let absent = Error::input("this task has never been started")
            .help("if it had a `-p NAME`, give that here too");
        Self::saved()?.ok_or(absent)?.settle(handoff::hand_off)
    }

    pub(super) fn settle(
        mut self,
        check: impl FnOnce(&PrivateClone, &Plan, &mut Outcome) -> Result<()>,
    ) -> Result<Self> {
        self.outcome = Outcome { branch: self.outcome.branch.take(), ..Outcome::default() };
        if let Err(error) = check(&self.clone, &self.plan, &mut self.outcome) {
            self.outcome.refuse(error);
        }
        self.outcome.mask(&self.plan.secrets);
        self.save()
    }

    /// The branch, if the last hand-off made or moved it.
    fn new_branch(&self) -> Option<String> {
        let (name, _) = self.outcome.commits.and(self.outcome.branch.as_ref())?;
        Some(format!("refs/heads/{name}"))
    }

    /// Writes that branch as a git bundle.
    pub fn bundle(&self, to: impl Into<Stdio>) -> Result<()> {
        let Some(branch) = self.new_branch() else { return Ok(()) };
        let arguments =
            ["bundle", "create", "--quiet", "-", &branch, &format!("^{}", self.clone.base)];
        Git::user(&self.clone.origin.root).write(&arguments, "", to)
    }

    /// Never by force.
    pub(super) fn push(&self, source: &str) -> Result<()> {
        let Some(branch) = self.new_branch() else { return Ok(()) };
        let address = source.split('#').next().unwrap_or(source);
        remote(&self.clone.origin.root, address, &["push", "--quiet", "origin", &branch])
    }

    fn save(self) -> Result<Self> {
        let write = || envc_store::replace(Path::new(SAVED), &serde_json::to_vec_pretty(&self)?);
        write().could_not("save the task's state").map(|()| self)
    }
}

/// Of what an interrupted clone has left. Files without that sign are someone's work.
fn clear(work: &Path, copy: &Path) -> Result<()> {
    let names = disk::names(work).could_not("read the workspace")?;
    let entries: Vec<PathBuf> = names.iter().map(|name| work.join(name)).collect();
    if !entries.is_empty() && !copy.exists() {
        return Err(Error::input("the workspace has files, but the task's state is gone")
            .help("copy the work out of its volume, and remove that too"));
    }
    let mut all = entries.into_iter().chain([copy.with_file_name("git"), copy.into()]);
    let cleared = all.try_for_each(|path| disk::remove(&path));
    cleared.and_then(|()| fs::create_dir_all(copy)).could_not("make the clone")
}

/// Runs git where it may reach `address`, whose login no error repeats.
fn remote(folder: &Path, address: &str, arguments: &[&str]) -> Result<()> {
    let git = Git::user(folder).with("GIT_ALLOW_PROTOCOL", "file:http:https");
    git.with("GIT_TERMINAL_PROMPT", "0").line(arguments).map(drop).map_err(|mut error| {
        let login = address.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        for secret in
            login.iter().flat_map(|(login, _)| login.split(':')).filter(|it| !it.is_empty())
        {
            error.details.iter_mut().for_each(|line| *line = line.replace(secret, "********"));
        }
        error
    })
}
