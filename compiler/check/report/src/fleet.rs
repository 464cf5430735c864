//! The report over many repositories. The page is made from the same data as the JSON.

mod page;
mod repository;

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
    /// That of the worst finding on a line that grants it.
    severity: Option<Severity>,
    repositories: BTreeSet<String>,
}

#[derive(Serialize)]
struct RuleCount {
    rule: &'static str,
    severity: Severity,
    repositories: BTreeSet<String>,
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
        let (mut targets, mut rules) = (BTreeMap::new(), BTreeMap::new());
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
                let target = targets.entry((each.kind, &each.name)).or_insert_with(|| Target {
                    kind: each.kind,
                    name: each.name.clone(),
                    severity: None,
                    repositories: BTreeSet::new(),
                });
                target.severity = target.severity.max(each.severity);
                target.repositories.insert(repository.name.clone());
            }
            for each in &repository.findings {
                let count = rules.entry(each.rule).or_insert_with(|| RuleCount {
                    rule: each.rule,
                    severity: each.severity,
                    repositories: BTreeSet::new(),
                });
                count.severity = count.severity.max(each.severity);
                count.repositories.insert(repository.name.clone());
            }
        }
        let mut reach = Vec::from_iter(targets.into_values());
        reach.sort_by_key(|it| std::cmp::Reverse((it.severity, it.repositories.len())));
        let mut rules = Vec::from_iter(rules.into_values());
        rules.sort_by_key(|it| std::cmp::Reverse((it.severity, it.repositories.len())));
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
