//! One repository's part of the report. All of its text has passed through `safe`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use envc_lints::{Finding, Form, Overview, Reached, ReachedKind};
use envc_schema::Span;
use envc_schema::model::{Date, Severity};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{OLD_IMAGE_DAYS, WAIVER_NOTICE_DAYS};
use crate::masked::MaskedSources;
use crate::{Owner, PolicyInForce, Reason, Report, passed_over, safe};

#[derive(Serialize)]
pub struct RepositoryReport {
    pub(super) name: String,
    pub(super) status: Status,
    /// What was not read, and why.
    unread: Option<String>,
    pub(super) policies: Vec<Policy>,
    pub(super) environments: Vec<Environment>,
    pub(super) findings: Vec<Found>,
    /// Those that clear a finding.
    waivers: Vec<Waiver>,
}

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Unreadable,
    Errors,
    /// Something that bears on the verdict was not read.
    Incomplete,
    Warnings,
    /// It has nothing to check, which says nothing of how agents are run in it.
    Empty,
    Clean,
}

#[derive(Serialize)]
pub(super) struct Policy {
    pub file: String,
    pub owner: Owner,
    /// Of its text, which tells one release from another. `None` if it could not be read.
    pub sha256: Option<String>,
}

#[derive(Serialize)]
struct Place {
    file: String,
    line: usize,
}

#[derive(Serialize)]
pub(super) struct Environment {
    name: String,
    kind: &'static str,
    #[serde(flatten)]
    place: Place,
    /// Only a KDL definition has one.
    image: Option<Image>,
    pub reach: Vec<Reach>,
}

#[derive(Serialize)]
struct Image {
    date: Option<String>,
    age_days: Option<i64>,
    old: bool,
}

#[derive(Serialize)]
pub(super) struct Reach {
    pub kind: &'static str,
    pub name: String,
    how: String,
    leads_to: Vec<String>,
    pub severity: Option<Severity>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize)]
pub(super) struct Found {
    pub rule: &'static str,
    pub severity: Severity,
    message: String,
    reason: Option<String>,
    help: Option<String>,
    environments: Vec<String>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Waiver {
    rule: &'static str,
    reason: String,
    until: Option<String>,
    days_left: Option<i64>,
    ends_soon: bool,
    #[serde(flatten)]
    place: Place,
}

impl RepositoryReport {
    pub fn unreadable(name: &str, why: &str) -> Self {
        let (policies, environments, findings, waivers) = Default::default();
        let (name, unread) = (safe::text(name), Some(safe::text(why)));
        Self { name, status: Status::Unreadable, unread, policies, environments, findings, waivers }
    }

    /// The spans of `environments` must be in the sources of `report`.
    pub fn new(
        name: &str,
        root: &Path,
        report: &Report,
        environments: &[Overview],
        today: Date,
    ) -> Self {
        // That there is nothing to check is told as a mistake in the folder itself.
        let is_about_nothing = |it: &Finding| {
            it.is_invalid_input() && report.sources.get(it.span.file).path.as_path() == root
        };
        let findings = report.findings.iter().filter(|it| !is_about_nothing(it));
        let findings = Vec::from_iter(findings.flat_map(Finding::with_related));
        let reader = Reader { root, masked: MaskedSources::new(report.sources), findings, today };
        let mut seen = BTreeSet::new();
        let waivers = report
            .waived
            .iter()
            .filter(|it| it.waiver.as_ref().is_some_and(|waiver| seen.insert(waiver.span.place())));
        Self {
            name: safe::text(name),
            status: status(&reader.findings, report, environments),
            unread: passed_over(report.passed_over, report.sources),
            policies: report.policies.iter().map(|it| reader.policy(it)).collect(),
            environments: environments.iter().map(|it| reader.environment(it)).collect(),
            findings: reader.findings.iter().map(|it| reader.found(it)).collect(),
            waivers: waivers.filter_map(|it| reader.waiver(it)).collect(),
        }
    }
}

fn status(findings: &[&Finding], report: &Report, environments: &[Overview]) -> Status {
    let has = |severity| findings.iter().any(|it| it.severity == severity);
    let is_gap =
        |why: &Reason| matches!(why, Reason::Unreadable | Reason::Linked | Reason::OverLimit);
    if findings.iter().any(|it| it.is_invalid_input()) {
        Status::Unreadable
    } else if has(Severity::Error) {
        Status::Errors
    } else if findings.iter().any(|it| it.rule.id == "analysis-incomplete")
        || report.passed_over.keys().any(is_gap)
    {
        Status::Incomplete
    } else if has(Severity::Warning) {
        Status::Warnings
    } else if environments.is_empty() {
        Status::Empty
    } else {
        Status::Clean
    }
}

struct Reader<'a> {
    root: &'a Path,
    masked: MaskedSources<'a>,
    findings: Vec<&'a Finding>,
    today: Date,
}

impl Reader<'_> {
    fn file(&self, path: &Path) -> String {
        safe::text(&path.strip_prefix(self.root).unwrap_or(path).display().to_string())
    }

    fn place(&self, span: Span) -> Place {
        let (line, _) = self.masked.position(span.file, span.start);
        Place { file: self.file(&self.masked.sources.get(span.file).path), line }
    }

    fn policy(&self, policy: &PolicyInForce) -> Policy {
        let text = self.masked.sources.text_of(&policy.path);
        let sha256 = text.map(|text| hex::encode(Sha256::digest(text.as_bytes())));
        Policy { file: self.file(&policy.path), owner: policy.owner, sha256 }
    }

    fn found(&self, finding: &Finding) -> Found {
        Found {
            rule: finding.rule.id,
            severity: finding.severity,
            message: self.masked.message(&finding.message, finding.span),
            reason: self.masked.reason(finding),
            help: self.masked.advice_line(finding),
            environments: finding.environments.iter().map(|name| safe::text(name)).collect(),
            place: self.place(finding.span),
        }
    }

    fn waiver(&self, finding: &Finding) -> Option<Waiver> {
        let waiver = finding.waiver.as_ref()?;
        let days_left = waiver.until.map(|until| days(self.today, until));
        Some(Waiver {
            rule: finding.rule.id,
            reason: self.masked.message(&waiver.reason, waiver.span),
            until: waiver.until.map(|until| until.to_string()),
            days_left,
            ends_soon: days_left.is_some_and(|left| left <= WAIVER_NOTICE_DAYS),
            place: self.place(waiver.span),
        })
    }

    fn environment(&self, overview: &Overview) -> Environment {
        let mut own = self.findings.clone();
        own.retain(|it| it.environments.contains(&overview.name));
        let severity = |each: &Reached| {
            let there = own.iter().filter(|it| it.span.place() == each.cause.place());
            there.map(|it| it.severity).max()
        };
        let mut all = Vec::from_iter(overview.reach.iter().map(|each| (severity(each), each)));
        all.sort_by_key(|(severity, each)| (Reverse(*severity), each.kind));
        let mut seen = BTreeSet::new();
        all.retain(|&(_, each)| seen.insert((each.kind, &each.name, &each.how)));

        let age_days = overview.packages_from.map(|date| days(date, self.today));
        // Another file may have an environment of the same name.
        let is_here = |span: Span| span.file == overview.span.file || span != span.place();
        let is_stale = own.iter().any(|it| it.rule.id == "image-stale" && is_here(it.span));
        let image = Image {
            date: overview.packages_from.map(|date| date.to_string()),
            age_days,
            old: age_days.is_some_and(|age| is_stale || age > OLD_IMAGE_DAYS),
        };
        Environment {
            name: safe::text(&overview.name),
            kind: match overview.form {
                Form::Definition => "definition",
                Form::Container => "container",
                Form::Unconfined => "unconfined",
            },
            place: self.place(overview.span),
            image: (overview.form == Form::Definition).then_some(image),
            reach: all.into_iter().map(|(severity, each)| self.reach(each, severity)).collect(),
        }
    }

    fn reach(&self, each: &Reached, severity: Option<Severity>) -> Reach {
        Reach {
            kind: match each.kind {
                ReachedKind::Host => "host",
                ReachedKind::Credential => "credential",
                ReachedKind::Mount => "mount",
                ReachedKind::Privilege => "privilege",
            },
            name: safe::text(&each.name),
            how: safe::text(&each.how),
            leads_to: each.leads_to.iter().map(|end| safe::text(end)).collect(),
            severity,
            place: self.place(each.cause),
        }
    }
}

fn days(from: Date, to: Date) -> i64 {
    from.duration_until(to).as_hours() / 24
}
