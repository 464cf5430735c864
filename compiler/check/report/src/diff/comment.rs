//! A pull request comment: the verdict, what widens, a picture, and the rest folded away.

use envc_lints::diff::{Change, Diff, Direction};
use envc_schema::Sources;
use envc_schema::model::Severity;

use super::{counts, mermaid, rules};
use crate::masked::MaskedSources;
use crate::summary::policy_line;
use crate::{PolicyInForce, markdown};

/// Bytes for each of the three lists. With the picture, they stay under GitHub's 65,536.
const LIST_BUDGET: usize = 16_000;
const RULES_SHOWN: usize = 2;

pub fn diff_markdown(diff: &Diff, policies: &[PolicyInForce], sources: &Sources) -> String {
    let masked = MaskedSources::new(sources);
    let of = |direction| {
        Vec::from_iter(diff.changes.iter().filter(move |change| change.direction == direction))
    };
    let (widening, narrowing, neutral) =
        (of(Direction::Widens), of(Direction::Narrows), of(Direction::Neutral));
    let verdict = match (widening.is_empty(), narrowing.is_empty()) {
        (false, _) => "⚠️ envc: this change widens what the agent can reach",
        (true, false) => "✅ envc: this change only narrows what the agent can reach",
        (true, true) => "✅ envc: no change to what the agent can reach",
    };
    let mut out = format!("<!-- envc diff -->\n### {verdict}\n");
    if diff.changes.len() > 1 {
        out += &format!("\nOf {} changes, {}.\n", diff.changes.len(), counts(&diff.changes));
    }

    let message = |change: &Change| markdown::text(&masked.message(&change.message, change.span));
    let place = |change: &Change| {
        let location = masked.location(change.span);
        markdown::code(location.rsplit_once(':').map_or(&location, |(up_to_line, _)| up_to_line))
    };
    if !widening.is_empty() {
        out += "\n| | Newly permitted | Danger | Where |\n|---|---|---|---|\n";
        let row = |change: &Change| {
            let cells = [mark(change).into(), message(change), danger(change), place(change)];
            format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
        };
        out += &within_budget(&widening, row);
    }
    out += &mermaid::picture(&diff.pictures);
    for (title, changes) in [("Withdrawn", narrowing), ("Other changes", neutral)] {
        if !changes.is_empty() {
            let open = if widening.is_empty() && title == "Withdrawn" { " open" } else { "" };
            let item = |change: &Change| format!("- {} ({})\n", message(change), place(change));
            let (count, list) = (changes.len(), within_budget(&changes, item));
            let summary = format!("<summary>{title} ({count})</summary>");
            out += &format!("\n<details{open}>{summary}\n\n{list}\n</details>\n");
        }
    }
    out.extend(policy_line(policies, sources).map(|line| format!("\n{}\n", markdown::text(&line))));
    out
}

fn mark(change: &Change) -> &'static str {
    match change.findings.first().map(|finding| finding.severity) {
        Some(Severity::Error) => "🔴",
        Some(Severity::Warning) => "🟠",
        _ => "➕",
    }
}

fn danger(change: &Change) -> String {
    let Some(worst) = change.findings.first() else { return String::new() };
    let all = rules(change);
    let shown: Vec<_> = all.iter().take(RULES_SHOWN).map(|id| format!("`{id}`")).collect();
    let more = all.len().saturating_sub(RULES_SHOWN);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("{} ({}{more})", worst.rule.summary, shown.join(", "))
}

fn within_budget(changes: &[&Change], line: impl Fn(&Change) -> String) -> String {
    let mut out = String::new();
    for (shown, change) in changes.iter().enumerate() {
        let line = line(change);
        if out.len() + line.len() > LIST_BUDGET {
            let more = changes.len() - shown;
            return format!("{out}\n**And {more} more.** `envc diff` lists them all.\n");
        }
        out += &line;
    }
    out
}
