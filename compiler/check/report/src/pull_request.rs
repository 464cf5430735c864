//! Findings as a comment on a pull request.

use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Repository, Span};

use crate::Report;
use crate::markdown::{code, text};
use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;

/// GitHub refuses a comment of more than 65,536 characters. This leaves room for the ending.
const MAX_BYTES: usize = 60_000;
/// Later findings are folded away, as are notes.
const MAX_UNFOLDED: usize = 10;

/// The summary over lists of the findings and of those waived, as many as a comment can hold.
pub fn pull_request_comment(report: &Report, repository: &Repository) -> String {
    let Report { findings, waived, sources, .. } = *report;
    let (masked, paths) = (MaskedSources::new(sources), RepositoryPaths::new(sources, repository));
    // By the first line, a workflow can find its earlier comment and update it.
    let mut out = "<!-- envc check -->\n### envc\n".to_owned();
    out.extend(report.summary().lines().rev().map(|line| format!("\n{}\n", text(line))));
    let mut length = out.len();
    let all = findings.iter().chain(waived).map(|finding| item(finding, &masked, &paths));
    let all = Vec::from_iter(all.take_while(|item| {
        length += item.len();
        length <= MAX_BYTES
    }));
    let (items, waived_items) = all.split_at(findings.len().min(all.len()));
    let pressing = findings.iter().take_while(|finding| finding.severity > Severity::Note).count();
    let (unfolded, folded) = items.split_at(pressing.min(MAX_UNFOLDED).min(items.len()));
    if !unfolded.is_empty() {
        out += &format!("\n{}", unfolded.concat());
    }
    if !folded.is_empty() {
        let (count, list) = (folded.len(), folded.concat());
        let label = if unfolded.is_empty() { "Show them".into() } else { format!("{count} more") };
        out += &format!("\n<details><summary>{label}</summary>\n\n{list}\n</details>\n");
    }
    if !waived_items.is_empty() {
        let (count, list) = (waived_items.len(), waived_items.concat());
        out += &format!("\n<details><summary>{count} waived</summary>\n\n{list}\n</details>\n");
    }
    let count = findings.len() + waived.len() - all.len();
    if count > 0 {
        out +=
            &format!("\n{count} more would not fit in a comment. `envc check` lists them all.\n");
    }
    out
}

fn item(finding: &Finding, masked: &MaskedSources, paths: &RepositoryPaths) -> String {
    let place = |span: Span| {
        code(&format!("{}:{}", paths.name(span.file), masked.position(span.file, span.start).0))
    };
    let message = text(&masked.message(&finding.message, finding.span));
    let (severity, rule) = (finding.severity, finding.rule.id);
    if let Some((waiver, reason)) = masked.waiver(finding) {
        let (at, by, reason) = (place(finding.span), place(waiver), text(&reason));
        return format!("- `{rule}` at {at}: {message}\n  - Waived at {by}: {reason}\n");
    }
    let mut lines =
        vec![format!("- **{severity}** `{rule}` at {}: {message}", place(finding.span))];
    if !finding.path.is_empty() {
        let steps: Vec<_> = finding.path.iter().map(|step| code(step)).collect();
        lines.push(format!("Path: {}", steps.join(" → ")));
    }
    for (span, label) in masked.other_places(finding) {
        lines.push(format!("See {}: {}", place(span), text(&label)));
    }
    lines.extend(masked.reason(finding).map(|reason| format!("Reason: {}", text(&reason))));
    lines.extend(masked.advice_line(finding).map(|advice| format!("Fix: {}", text(&advice))));
    if !finding.related.is_empty() {
        let rules: Vec<_> = finding.related.iter().map(|related| code(related.rule.id)).collect();
        lines.push(format!("Same cause: {}", rules.join(", ")));
    }
    lines.join("\n  - ") + "\n"
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use envc_schema::{MemoryFiles, Problem, Sources};

    use super::*;

    #[test]
    fn a_comment_stays_under_the_limit_and_counts_what_it_leaves_out() {
        let mut sources = Sources::default();
        let span = Span::new(sources.add(Path::new("/a"), String::new()), 0..0);
        let finding = Finding::invalid_input(Problem::new("a mistake ".repeat(20)), span);
        let repository = Repository { files: &MemoryFiles::default(), root: "/".into() };
        let (findings, sources) = (&vec![finding; 3_000], &sources);
        let passed_over = &crate::PassedOver::new();
        let report =
            Report { findings, waived: &[], files: &[], passed_over, policies: &[], sources };
        let comment = pull_request_comment(&report, &repository);
        let left_out = 3_000 - comment.matches("invalid-input").count();
        assert!((50_000..65_536).contains(&comment.len()), "{}", comment.len());
        assert!(comment.contains(&format!("</details>\n\n{left_out} more")));
    }
}
