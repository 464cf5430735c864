//! What a rule reports, and what comes out once policy and waivers are applied.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use envc_schema::grants::Actor;
use envc_schema::model::{Severity, Waiver};
use envc_schema::{FileId, Fix, Problem, Span, Spanned};

use crate::claim::Extent;
use crate::reach::{Edge, Step};
use crate::rules::{ANALYSIS_INCOMPLETE, INVALID_INPUT, POLICY_UNUSED, POLICY_VIOLATION, Rule};

/// One thing that is wrong with an environment.
#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    pub severity: Severity,
    pub message: String,
    pub span: Span,
    /// The steps from the agent to what it reaches. Empty if the finding is not about reach.
    pub path: Vec<String>,
    /// Why a policy has the rule that bears on it, in its owners' words.
    pub reason: Option<String>,
    /// What to do about it.
    pub help: Option<String>,
    pub fix: Option<Box<Fix>>,
    /// Another place that bears on it, such as the policy line that it breaks.
    pub see: Option<Box<Spanned<String>>>,
    /// What a waiver's `on` may name. The first is the narrowest.
    pub subjects: Vec<String>,
    /// Empty if the finding belongs to the file as a whole.
    pub environments: Vec<String>,
    /// On an earlier day there was no such finding.
    pub is_from_date: bool,
    /// A policy sets its rule's severity, so no other file lowers it.
    pub(crate) is_levelled: bool,
    /// Other findings with the same cause. None is worse than this one.
    pub related: Vec<Finding>,
    /// What lets it pass, if it is among the waived.
    pub waiver: Option<Box<Spanned<Waiver>>>,
    /// Nearly every devcontainer has it, and no policy gives its rule a level.
    pub(crate) is_ordinary: bool,
    /// The file that defines its environment, or else the one that it is in.
    pub owner: FileId,
    /// A policy insists on it, so no baseline hides it.
    pub is_firm: bool,
    /// How much its line grants, which its message may not say.
    pub(crate) extents: Vec<Extent>,
    /// The findings that were folded into this one and its related ones, each as it was.
    pub(crate) parts: Vec<Finding>,
}

impl Finding {
    /// A mistake in the input. `fallback` is its place if it has none.
    pub fn invalid_input(problem: Problem, fallback: Span) -> Self {
        Self {
            help: problem.help,
            fix: problem.fix,
            see: problem.see,
            ..Self::new(INVALID_INPUT, Hit::new(problem.span.unwrap_or(fallback), problem.message))
        }
    }

    /// Something that bears on the verdict and that was not read. A waiver's `on` names `subject`.
    pub fn not_checked(span: Span, subject: &str, message: &str, help: &str) -> Self {
        Self::new(ANALYSIS_INCOMPLETE, Hit::new(span, message).on(subject).help(help))
    }

    /// A policy file that limits nothing.
    pub fn unused_policy(span: Span, subject: &str, message: &str) -> Self {
        Self::new(POLICY_UNUSED, Hit::new(span, message).on(subject))
    }

    pub(crate) fn new(rule: &'static Rule, hit: Hit) -> Self {
        let start =
            hit.steps.first().map(|_| if hit.who == Actor::Agent { "agent" } else { "build" });
        let steps = hit.steps.iter().map(|(edge, node)| format!("{edge} {node}"));
        Self {
            rule,
            severity: hit.severity.unwrap_or(rule.severity),
            is_ordinary: false,
            owner: hit.span.file,
            is_firm: rule.id == POLICY_VIOLATION.id,
            extents: Vec::new(),
            parts: Vec::new(),
            message: hit.message,
            span: hit.span,
            path: start.map(String::from).into_iter().chain(steps).collect(),
            help: Some(hit.help.unwrap_or_else(|| rule.fix.into())),
            reason: None,
            fix: None,
            see: hit.see.map(Box::new),
            subjects: hit.subjects,
            environments: Vec::new(),
            is_from_date: hit.is_from_date,
            is_levelled: false,
            related: Vec::new(),
            waiver: None,
        }
    }

    /// Itself, and then the others with the same cause.
    pub fn with_related(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.related)
    }

    /// What it was folded from. None of them is worse than what now stands for it.
    pub(crate) fn unfolded(&self) -> Vec<Self> {
        if self.parts.is_empty() {
            return vec![self.clone()];
        }
        let parts = self.with_related().flat_map(|whole| {
            let eased =
                move |it: &Self| Self { severity: it.severity.min(whole.severity), ..it.clone() };
            whole.parts.iter().map(eased)
        });
        parts.collect()
    }

    pub fn is_invalid_input(&self) -> bool {
        self.rule.id == INVALID_INPUT.id
    }

    /// Whether this holds an error in `environment` that would be one on any day.
    pub fn stops_build(&self, environment: &str) -> bool {
        let applies = self.environments.is_empty()
            || self.environments.iter().any(|name| name == environment);
        let mut all = self.with_related();
        applies && all.any(|finding| finding.severity == Severity::Error && !finding.is_from_date)
    }

    /// Puts the worst first, and lists once what several environments or files have in common.
    pub fn arrange(mut findings: Vec<Self>) -> Vec<Self> {
        findings.sort_by_key(|finding| (Reverse(finding.severity), finding.span.place()));
        let (mut kept, mut known) = (Vec::<Self>::new(), BTreeMap::new());
        for finding in findings {
            let all = finding.with_related();
            let gist: Vec<_> = all.map(Self::gist).collect();
            let waiver = finding.waiver.as_ref().map(|waiver| waiver.span.place());
            let index = *known.entry((finding.span.place(), waiver, gist)).or_insert(kept.len());
            match kept.get_mut(index) {
                Some(same) => {
                    if !same.parts.is_empty() {
                        same.parts.extend(finding.unfolded());
                    }
                    same.environments.extend(finding.environments);
                }
                None => kept.push(finding),
            }
        }
        for finding in &mut kept {
            finding.environments.sort();
            finding.environments.dedup();
        }
        kept
    }

    /// What it says, wherever it says it.
    pub(crate) fn gist(&self) -> Gist {
        let Self { message, path, reason, .. } = self;
        (
            self.rule.id,
            self.severity,
            self.is_from_date,
            message.clone(),
            path.clone(),
            reason.clone(),
        )
    }
}

pub(crate) type Gist = (&'static str, Severity, bool, String, Vec<String>, Option<String>);

/// Tells causes apart that have one span, as all of a container's defaults do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// What is written there.
    Line,
    Network,
    User,
    Audit,
    Editor,
    /// What the image is made from, and what was not read.
    Inputs,
    Pivot,
}

/// What a rule reports. Hits with one span and topic have one cause.
#[derive(Clone)]
pub(crate) struct Hit {
    pub span: Span,
    pub message: String,
    /// The rule's own, if absent.
    pub severity: Option<Severity>,
    pub help: Option<String>,
    pub see: Option<Spanned<String>>,
    pub subjects: Vec<String>,
    pub topic: Topic,
    /// It is true only of another target, so it does no more than keep its waiver in use.
    pub is_latent: bool,
    pub is_from_date: bool,
    pub who: Actor,
    pub steps: Vec<Step>,
}

impl Hit {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
            severity: None,
            help: None,
            see: None,
            subjects: Vec::new(),
            topic: Topic::Line,
            is_latent: false,
            is_from_date: false,
            who: Actor::Agent,
            steps: Vec::new(),
        }
    }

    pub(crate) fn severity(self, severity: Severity) -> Self {
        Self { severity: Some(severity), ..self }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn see(self, span: Span, label: &str) -> Self {
        Self { see: Some(span.with(label.into())), ..self }
    }

    /// Adds a name by which a waiver's `on` can pick this hit.
    pub(crate) fn on(mut self, subject: impl ToString) -> Self {
        self.subjects.push(subject.to_string());
        self
    }

    pub(crate) fn about(self, topic: Topic) -> Self {
        Self { topic, ..self }
    }

    /// Starts the path somewhere other than at the agent.
    pub(crate) fn by(self, who: Actor) -> Self {
        Self { who, ..self }
    }

    /// Adds a step to the path.
    pub(crate) fn then(mut self, edge: Edge, node: impl Into<String>) -> Self {
        self.steps.push((edge, node.into()));
        self
    }

    /// Adds the steps by which what is written at `guest` comes to be run by `program`.
    pub(crate) fn run_on_host(self, guest: &str, program: &str) -> Self {
        self.then(Edge::Writes, guest).then(Edge::RunBy, format!("{program} on the host"))
    }
}
