//! What a change permits or withdraws, for people and programs.

mod comment;
mod mermaid;

use envc_lints::diff::{Change, Direction};
use envc_schema::Sources;
use serde::Serialize;

use crate::human::Human;
use crate::masked::MaskedSources;
use crate::summary::{NamedPolicy, policy_line};
use crate::{PolicyInForce, safe};
pub use comment::diff_markdown;

const DIRECTIONS: [Direction; 3] = [Direction::Widens, Direction::Narrows, Direction::Neutral];

fn word(direction: Direction) -> &'static str {
    match direction {
        Direction::Widens => "widens",
        Direction::Narrows => "narrows",
        Direction::Neutral => "neutral",
    }
}

/// The rules that bear on a change, each once, in the order of its findings.
fn rules(change: &Change) -> Vec<&'static str> {
    let mut ids = Vec::new();
    for finding in &change.findings {
        if !ids.contains(&finding.rule.id) {
            ids.push(finding.rule.id);
        }
    }
    ids
}

/// As in "2 widen, 1 narrows".
fn counts(changes: &[Change]) -> String {
    let count = |direction| {
        let count = changes.iter().filter(|change| change.direction == direction).count();
        let verb = match (direction, count) {
            (_, 0) => return None,
            (Direction::Neutral, 1) => "is neutral",
            (Direction::Neutral, _) => "are neutral",
            (_, 1) => word(direction),
            _ => word(direction).trim_end_matches('s'),
        };
        Some(format!("{count} {verb}"))
    };
    DIRECTIONS.into_iter().filter_map(count).collect::<Vec<_>>().join(", ")
}

impl Human<'_> {
    pub fn changes(&self, changes: &[Change], policies: &[PolicyInForce]) -> String {
        let mut out = String::new();
        for change in changes {
            let colour = ["1;31", "1;32", "2"][change.direction as usize];
            let tag = self.paint(&format!("{:>7}", word(change.direction)), colour);
            let message = self.masked.message(&change.message, change.span);
            out += &format!("{tag}  {message}\n         {}\n", self.masked.location(change.span));
            // A breach of policy does not say what the danger is, so the worst finding follows it.
            let (breaches, dangers): (Vec<_>, Vec<_>) =
                change.findings.iter().partition(|finding| !finding.rule.is_waivable());
            for worst in breaches.first().into_iter().chain(dangers.first()) {
                let path = worst.path.join(" → ");
                let way = if path.is_empty() { worst.rule.summary } else { &path };
                let (severity, rule) = (worst.severity, worst.rule.id);
                out += &format!("         {severity}[{rule}]: {}\n", safe::text(way));
            }
        }
        out.extend((!changes.is_empty()).then_some("\n"));
        out.extend(policy_line(policies, self.masked.sources).map(|line| line + "\n"));
        match changes.len() {
            0 => out + "No change to what any environment holds or may reach.\n",
            1 => format!(
                "{out}1 change: {}.\n",
                counts(changes).trim_start_matches("1 ").replace("is ", "")
            ),
            all => format!("{out}{all} changes: {}.\n", counts(changes)),
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    changes: Vec<Entry<'a>>,
    policies: Vec<NamedPolicy>,
}

#[derive(Serialize)]
struct Entry<'a> {
    direction: &'static str,
    message: String,
    file: &'a str,
    line: usize,
    environment: Option<&'a str>,
    rules: Vec<&'static str>,
}

pub fn diff_json<'a>(
    changes: &'a [Change],
    policies: &[PolicyInForce],
    sources: &'a Sources,
) -> String {
    let masked = MaskedSources::new(sources);
    let entry = |change: &'a Change| Entry {
        direction: word(change.direction),
        message: masked.message(&change.message, change.span),
        file: &sources.get(change.span.file).name,
        line: masked.position(change.span.file, change.span.start).0,
        environment: change.environment.as_deref(),
        rules: rules(change),
    };
    let report = serde_json::to_string_pretty(&Report {
        version: 1,
        changes: changes.iter().map(entry).collect(),
        policies: policies.iter().map(|it| it.named(sources.name(&it.path))).collect(),
    });
    report.expect("the report holds only strings, numbers and lists") + "\n"
}
