//! Why a command could not do its work, with the lines of the user's files that show it.

use std::fmt;
use std::sync::Arc;

use envc_error::{Blame, Error};
use envc_lints::Finding;
use envc_report::Human;
use envc_schema::model::Severity;
use envc_schema::{Problem, Sources, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The definition is valid, and a rule or the target refuses it.
    Refused,
    /// The user's files or arguments are wrong.
    Input,
    /// The network, the disk or a runtime failed.
    Outside,
}

pub struct Failure {
    pub kind: FailureKind,
    pub problems: Vec<Problem>,
    /// Supporting lines, such as a script's output.
    pub details: Vec<String>,
    pub findings: Vec<Finding>,
    /// The files that the spans are in.
    pub sources: Option<Arc<Sources>>,
}

impl Failure {
    pub fn new(kind: FailureKind, problems: Vec<Problem>) -> Self {
        Self { kind, problems, details: Vec::new(), findings: Vec::new(), sources: None }
    }

    pub fn of_findings(kind: FailureKind, findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::new(kind, Vec::new()) }
    }

    pub fn at(Error { blame, message, details, help, .. }: Error, span: Option<Span>) -> Self {
        let kind = match blame {
            Blame::Input => FailureKind::Input,
            Blame::Outside => FailureKind::Outside,
        };
        Self { details, ..Self::new(kind, vec![Problem { span, help, ..Problem::new(message) }]) }
    }

    /// With its lines, and with secrets masked. `human` must have this failure's sources.
    pub fn render(&self, human: &Human) -> String {
        let problem = |problem| human.problem(Severity::Error, problem, &self.details);
        let findings = (!self.findings.is_empty()).then(|| human.findings(&self.findings));
        Vec::from_iter(findings.into_iter().chain(self.problems.iter().map(problem))).join("\n")
    }

    /// Names the files that its spans are in, unless that is known already.
    pub fn within(self, sources: impl Into<Arc<Sources>>) -> Self {
        Self { sources: self.sources.or_else(|| Some(sources.into())), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::at(error, None)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(FailureKind::Input, vec![problem])
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let none = Sources::default();
        let human = Human::new(self.sources.as_deref().unwrap_or(&none), false);
        f.write_str(&self.render(&human))
    }
}

/// Leaves out the sources, which may hold secrets.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Failure {}
