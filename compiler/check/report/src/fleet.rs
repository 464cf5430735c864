//! The report over many repositories. The page is made from the same data as the JSON.

mod page;
mod repository;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use envc_schema::model::{Date, Severity};
pub use repository::RepositoryReport;
use repository::Status;
use serde::Serialize;

use crate::Owner;

const WAIVER_NOTICE_DAYS: i64 = 30;
const OLD_IMAGE_DAYS: i64 = 90;

#[derive(Serialize)]
pub struct Fleet {
    version: u32,
    date: String,
    waiver_notice_days: i64,
    old_image_days: i64,
    /// The worst first.
    repositories: Vec<RepositoryReport>,
    reach: Vec<Target>,
    /// The worst and most widespread first.
    rules: Vec<RuleCount>,
    policies: Vec<PolicyUse>,
}

/// Something that an agent can reach, and the repositories in which one can.
#[derive(Serialize)]
struct Target {
    kind: &'static str,
    name: String,
    /// By the findings on the lines that grant it.
    #[serde(flatten)]
    spread: Spread,
}

#[derive(Serialize)]
struct RuleCount {
    rule: &'static str,
    #[serde(flatten)]
    spread: Spread,
}

/// The repositories that have something, and how bad it is in them.
#[derive(Serialize)]
struct Spread {
    /// The worst in any of them.
    severity: Option<Severity>,
    repositories: BTreeSet<String>,
    /// Each repository once, under its own worst. The worst first.
    by_severity: Vec<Share>,
}

impl Spread {
    fn rank(&self) -> Reverse<(Option<Severity>, usize)> {
        Reverse((self.severity, self.by_severity.first().map_or(0, |it| it.repositories.len())))
    }
}

#[derive(Serialize)]
struct Share {
    severity: Option<Severity>,
    repositories: BTreeSet<String>,
}

/// The worst severity so far, by repository.
#[derive(Default)]
struct Worst(BTreeMap<String, Option<Severity>>);

impl Worst {
    fn add(&mut self, repository: &RepositoryReport, severity: Option<Severity>) {
        let known = self.0.entry(repository.name.clone()).or_default();
        *known = severity.max(*known);
    }

    fn spread(self) -> Spread {
        let mut shares = BTreeMap::<_, BTreeSet<String>>::new();
        for (name, severity) in &self.0 {
            shares.entry(*severity).or_default().insert(name.clone());
        }
        let shares = shares.into_iter().rev();
        Spread {
            severity: self.0.values().copied().max().flatten(),
            repositories: self.0.into_keys().collect(),
            by_severity: shares
                .map(|(severity, repositories)| Share { severity, repositories })
                .collect(),
        }
    }
}

#[derive(Serialize)]
struct PolicyUse {
    /// `None` for the repositories that no policy applies to.
    file: Option<String>,
    /// `None` for the repositories' own, which all differ.
    sha256: Option<String>,
    repositories: BTreeSet<String>,
}

impl Fleet {
    pub fn new(mut repositories: Vec<RepositoryReport>, today: Date) -> Self {
        repositories.sort_by(|a, b| (a.status, &a.name).cmp(&(b.status, &b.name)));
        let (mut targets, mut rules) = (BTreeMap::<_, Worst>::new(), BTreeMap::<_, Worst>::new());
        let mut policies = BTreeMap::<_, BTreeSet<String>>::new();
        for repository in &repositories {
            let files = repository.policies.iter().map(|it| {
                (Some(it.file.clone()), it.sha256.clone().filter(|_| it.owner != Owner::Repository))
            });
            let is_judged = !matches!(repository.status, Status::Unreadable | Status::Empty);
            for file in
                files.chain((is_judged && repository.policies.is_empty()).then_some((None, None)))
            {
                policies.entry(file).or_default().insert(repository.name.clone());
            }
            for each in repository.environments.iter().flat_map(|it| &it.reach) {
                targets.entry((each.kind, &each.name)).or_default().add(repository, each.severity);
            }
            for each in &repository.findings {
                rules.entry(each.rule).or_default().add(repository, Some(each.severity));
            }
        }
        let mut reach = Vec::from_iter(targets.into_iter().map(|((kind, name), worst)| Target {
            kind,
            name: String::clone(name),
            spread: worst.spread(),
        }));
        reach.sort_by_key(|it| it.spread.rank());
        let mut rules = Vec::from_iter(
            rules.into_iter().map(|(rule, worst)| RuleCount { rule, spread: worst.spread() }),
        );
        rules.sort_by_key(|it| it.spread.rank());
        Self {
            version: 1,
            date: today.to_string(),
            waiver_notice_days: WAIVER_NOTICE_DAYS,
            old_image_days: OLD_IMAGE_DAYS,
            repositories,
            reach,
            rules,
            policies: policies
                .into_iter()
                .map(|((file, sha256), repositories)| PolicyUse { file, sha256, repositories })
                .collect(),
        }
    }

    /// The names of the repositories that have no verdict.
    pub fn unreadable(&self) -> impl Iterator<Item = &str> {
        self.repositories.iter().filter(|it| it.status == Status::Unreadable).map(|it| &*it.name)
    }

    pub fn json(&self) -> String {
        let text = serde_json::to_string_pretty(self);
        text.expect("the report holds only strings, numbers and lists") + "\n"
    }
}
