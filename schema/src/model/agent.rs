//! What an agent's own settings, or a CI job, let that agent do.

use super::{HostPath, Job, Unread};
use crate::{Fix, Spanned};

/// One file of an agent's settings, or one CI job. It describes no guest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentSettings {
    pub settings: Vec<Spanned<Setting>>,
    /// Present if the agent runs in CI, where the machine is thrown away and nobody can be asked.
    pub job: Option<Job>,
    /// It holds only while a skill or a command is in use.
    pub is_on_demand: bool,
}

/// One thing that is written there. Readers say what it means, and rules say how bad it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    ApprovalsOff(Approved),
    /// Commands that run with no prompt, with `*` for any text: `git status`, `npm run *`.
    AllowCommand(String),
    /// The agent reaches any host with no prompt, through what this names: "`WebFetch`".
    OpenNetwork(String),
    /// A host or a URL, perhaps with wildcards, that is reached with no prompt.
    Reaches {
        /// It can hold a login, so no message may quote it.
        address: String,
        /// In words that follow "can".
        can: String,
    },
    /// A shell line that runs unasked. `what` is a noun phrase: "a `Stop` hook".
    Runs {
        what: String,
        line: String,
    },
    /// An MCP server that is started as a program, with its arguments.
    Server {
        name: String,
        words: Vec<String>,
    },
    /// An MCP server at an address. No message may quote `url`, which can hold a login.
    RemoteServer {
        name: String,
        url: String,
        /// The same with no login and no query.
        shown: String,
    },
    /// Code that is fetched and run. `what` is a noun: "plugin".
    Fetches {
        what: &'static str,
        name: String,
        is_pinned: bool,
    },
    /// A folder or a file that is added to the agent's reach.
    Folder {
        path: HostPath,
        writable: bool,
    },
    SandboxOff,
    /// What is let out of the sandbox, in words that follow "can".
    SandboxException(String),
    /// A variable, header or key with its value written out. No message may quote the value.
    Literal {
        name: String,
        value: String,
    },
    /// A variable of the host, or a secret of CI, and who gets it: "the MCP server `tracker`".
    Passes {
        name: String,
        to: String,
    },
    /// A restriction that the agent does not read. `fix` is its certain replacement.
    Ineffective {
        subject: String,
        message: String,
        help: String,
        fix: Option<Fix>,
    },
    /// A restriction that holds, in words that follow "now" and "no longer": "denies `Read(.env)`".
    Restriction(String),
    /// Something that no rule judges, in words that follow "can".
    Other(String),
    Unread(Unread),
}

/// What is approved beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approved {
    /// Every command or every tool, with no sandbox known to be around it.
    Commands,
    /// Every command, but inside the agent's own sandbox.
    SandboxedCommands,
    /// Every MCP server that the repository lists, now or later.
    ProjectServers,
}

impl Approved {
    /// In words that follow "can".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Commands => "run any command without asking",
            Self::SandboxedCommands => "run any command in its sandbox without asking",
            Self::ProjectServers => "start any MCP server that the repository lists without asking",
        }
    }
}
