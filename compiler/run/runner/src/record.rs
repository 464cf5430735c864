//! `task.json`: what is known of a task, and all that finishing it takes if envc is killed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use envc_error::Error;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::handoff::Fingerprints;
use crate::handoff::ignored::Ignored;
use crate::handoff::summary::Summary;
use crate::tasks::owner::Owner;
use crate::workspace::{PrivateClone, Rules};

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub(crate) version: u32,
    pub name: String,
    #[serde(default)]
    pub(crate) repository: Option<Owner>,
    pub definition: PathBuf,
    pub environment: String,
    pub started: Timestamp,
    pub state: State,
    pub outcome: Outcome,
    /// The guest paths below which reads are recorded, the workspace first.
    pub watched: Vec<PathBuf>,
    /// The hash of the log's last line, once it is closed.
    pub(crate) log_end: Option<String>,
    pub(crate) plan: Plan,
    pub(crate) running: Option<Running>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Finished,
    /// The clone holds work that is on no branch.
    Kept,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if envc was killed.
    pub exit: Option<i32>,
    /// The branch that has the work, and its commit.
    pub branch: Option<(String, String)>,
    /// How many are new on it. `None` if this run did not move it.
    pub commits: Option<usize>,
    /// Of the task's work, when it was last handed off.
    #[serde(default)]
    pub summary: Option<Summary>,
    #[serde(default)]
    pub refused_connections: usize,
    /// Why the hand-off was refused.
    pub refusals: Vec<String>,
    /// What to do about that.
    #[serde(default)]
    pub advice: Option<String>,
    /// The git directory that took the branch, if it is not where it was.
    #[serde(default)]
    pub moved_to: Option<String>,
    /// What else is in the clone that the branch could not take.
    pub left_behind: Vec<String>,
    #[serde(default)]
    pub ignored: Vec<Ignored>,
    /// Changes that `setup` made and the agent never touched.
    #[serde(default)]
    pub from_setup: BTreeSet<String>,
    pub collected: Vec<PathBuf>,
    /// The Git LFS files whose content the user's store did not have, when the clone was made.
    #[serde(skip)]
    pub pointers: Vec<PathBuf>,
    /// Whether the task would have had the history, if that were not in a partial clone.
    #[serde(skip)]
    pub lacks_history: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// `None` for a bind, and until the clone is whole.
    pub clone: Option<PrivateClone>,
    #[serde(default)]
    pub is_bound: bool,
    pub rules: Rules,
    pub branch: String,
    pub collect: Vec<String>,
    /// From the guest's root.
    pub keep: Vec<PathBuf>,
    /// Of mounts and exposed files, from the workspace's root.
    #[serde(default)]
    pub mount_points: BTreeSet<PathBuf>,
    /// Of each secret that a guest of this clone could read.
    #[serde(default)]
    pub secrets: Fingerprints,
    /// Until the guest has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logins: Vec<crate::logins::LoginFile>,
    /// Where the logins of its latest run are stored.
    #[serde(default)]
    pub had_logins: Vec<PathBuf>,
    pub cgroups: Vec<PathBuf>,
    /// The machine's, when the guest started. Another one has stopped the guest in mid-write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// For a clone whose newest files may be incomplete. Only a hash proves anything whole.
    #[serde(skip)]
    pub takes_only_commits: bool,
}

/// What `envc exec` needs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Running {
    pub launcher: u32,
    /// The runtime with its global options.
    pub runtime: Vec<String>,
    /// The options of its `exec`.
    #[serde(default)]
    pub options: Vec<String>,
    /// What comes before any command in the guest.
    pub wrapper: Vec<String>,
}

impl Outcome {
    /// A hand-off that fails is one that is refused, so that its work is kept.
    pub(crate) fn refuse(&mut self, error: Error) {
        self.refusals = [error.message].into_iter().chain(error.details).collect();
        self.advice = error.help;
    }

    /// The guest chose the names in these texts.
    pub(crate) fn mask(&mut self, secrets: &Fingerprints) {
        let names = self.ignored.iter_mut().map(|place| &mut place.name);
        let lists = [&mut self.refusals, &mut self.left_behind];
        lists.into_iter().flatten().chain(names).for_each(|text| *text = secrets.mask(text));
        let flagged = self.summary.iter_mut().flat_map(|summary| &mut summary.runs_on_host);
        flagged.for_each(|(_, path)| *path = secrets.mask(path));
        self.from_setup = self.from_setup.iter().map(|name| secrets.mask(name)).collect();
    }

    /// For the log.
    pub(crate) fn in_brief(&self) -> String {
        if !self.refusals.is_empty() {
            return self.refusals.join("; ");
        }
        self.commits.map_or("no changes".into(), |count| format!("new commits: {count}"))
    }

    /// Whether the clone holds nothing that is not on the branch.
    pub fn is_whole(&self) -> bool {
        self.refusals.is_empty() && self.left_behind.is_empty()
    }
}
