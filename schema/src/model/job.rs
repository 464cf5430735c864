//! A CI job that runs an agent: whose text gets in, and what the agent then has to act with.

use crate::{Span, Spanned};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub agents: Vec<JobAgent>,
}

/// One step or command that starts an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct JobAgent {
    /// The product's name, at the place that starts it.
    pub name: Spanned<&'static str>,
    /// The easiest way in for an outsider's text, if there is any.
    pub opening: Option<Opening>,
    pub tools: JobTools,
    /// The commands that it may run, with `*` for any text. One of them may run anything.
    pub commands: Vec<String>,
    /// The strongest token of the job, if any may write.
    pub token: Option<JobToken>,
}

/// How an outsider's text gets to an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub event: Spanned<String>,
    /// A noun phrase: "an issue".
    pub text: &'static str,
    pub starter: Starter,
    /// The input that turns off the action's own check of the actor's rights.
    pub bypass: Option<Span>,
}

/// Who can have the agent read that text, from the safest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Starter {
    /// Somebody with rights must start the run.
    Maintainer,
    /// It depends on what the file does not show, such as who adds a label or what a script checks.
    Unsure,
    /// Anyone, by way of something else: an app of their own, a webhook or a merge request.
    Indirect,
    Anyone,
}

/// What an agent can do besides reading and answering, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobTools {
    None,
    /// Whatever other files allow, such as the repository's settings.
    Unknown,
    /// Edits, named commands, MCP tools, or commands in a sandbox with no network.
    Limited,
    AnyCommand,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobToken {
    /// A noun phrase: "a token with `contents: write`".
    pub name: String,
    pub writes: TokenWrites,
}

/// What a token can change, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenWrites {
    /// Issues, comments, labels and checks.
    Conversation,
    /// Its rights are set outside the file.
    Unknown,
    /// Code, packages, deployments or other runs.
    Code,
}
