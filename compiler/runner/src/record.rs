//! `task.json`: what is known of a task, and all that finishing it takes if envc is killed.

use std::path::PathBuf;

use envc_error::Error;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::workspace::{PrivateClone, Rules};

pub(crate) const VERSION: u32 = 1;
/// How a refusal begins that is about no commit of the task's.
pub(crate) const UNCOMMITTED: &str = "an uncommitted edit";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub(crate) version: u32,
    pub name: String,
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
    /// Why the hand-off was refused.
    pub refusals: Vec<String>,
    /// What else is in the clone that the branch could not take.
    pub left_behind: Vec<String>,
    pub collected: Vec<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// `None` for a bind, and until the clone is whole.
    pub clone: Option<PrivateClone>,
    pub rules: Rules,
    pub branch: String,
    pub collect: Vec<String>,
    /// From the guest's root.
    pub keep: Vec<PathBuf>,
    pub cgroups: Vec<PathBuf>,
}

/// What `envc exec` needs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Running {
    pub launcher: u32,
    /// The runtime with its global options.
    pub runtime: Vec<String>,
    /// What comes before any command in the guest.
    pub wrapper: Vec<String>,
}

impl Outcome {
    /// A hand-off that fails is one that is refused, so that its work is kept.
    pub(crate) fn refuse(&mut self, error: Error) {
        self.refusals = [error.message].into_iter().chain(error.details).collect();
    }

    /// What mends the refusals, in the kept clone. Those about commits come first.
    pub fn mend(&self) -> Option<&'static str> {
        Some(if self.refusals.first()?.starts_with(UNCOMMITTED) {
            "undo the edit: `git checkout HEAD -- FILE`, or `rm` a new file"
        } else {
            "a later commit cannot undo this; take it out of the history, as with `git reset`"
        })
    }

    /// Whether the clone holds nothing that is not on the branch.
    pub fn is_whole(&self) -> bool {
        self.refusals.is_empty() && self.left_behind.is_empty()
    }
}
