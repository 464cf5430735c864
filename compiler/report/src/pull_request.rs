//! Findings as a comment on a pull request.

use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Repository, Sources, Span};

use crate::markdown::{code, text};
use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;

/// GitHub refuses a comment of more than 65,536 characters. This leaves room for the ending.
const MAX_BYTES: usize = 60_000;
/// Later findings are folded away, as are notes.
const MAX_UNFOLDED: usize = 10;

/// `summary` over a list of the findings, as many as a comment can hold.
pub fn pull_request_comment(
    findings: &[Finding],
    sources: &Sources,
    repository: &Repository,
    summary: &str,
) -> String {
    let (masked, paths) = (MaskedSources::new(sources), RepositoryPaths::new(sources, repository));
    // By the first line, a workflow can find its earlier comment and update it.
    let mut out = format!("<!-- envc check -->\n### envc\n\n{}\n", text(summary.trim_end()));
    let mut length = out.len();
    let items = findings.iter().map(|finding| item(finding, &masked, &paths)).take_while(|item| {
        length += item.len();
        length <= MAX_BYTES
    });
    let items: Vec<_> = items.collect();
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
    if items.len() < findings.len() {
        let count = findings.len() - items.len();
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
    let mut lines =
        vec![format!("- **{severity}** `{rule}` at {}: {message}", place(finding.span))];
    if !finding.path.is_empty() {
        let steps: Vec<_> = finding.path.iter().map(|step| code(step)).collect();
        lines.push(format!("Path: {}", steps.join(" → ")));
    }
    for (span, label) in masked.other_places(finding) {
        lines.push(format!("See {}: {}", place(span), text(&label)));
    }
    lines.extend(masked.mend(finding).map(|mend| format!("Fix: {}", text(&mend))));
    if !finding.related.is_empty() {
        let rules: Vec<_> = finding.related.iter().map(|related| code(related.rule.id)).collect();
        lines.push(format!("Same cause: {}", rules.join(", ")));
    }
    lines.join("\n  - ") + "\n"
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use envc_schema::{MemoryFiles, Problem};

    use super::*;

    #[test]
    fn a_comment_stays_under_the_limit_and_counts_what_it_leaves_out() {
        let mut sources = Sources::default();
        let span = Span::new(sources.add(Path::new("/a"), String::new()), 0..0);
        let finding = Finding::invalid_input(Problem::new("a mistake ".repeat(20)), span);
        let repository = Repository { files: &MemoryFiles::default(), root: "/".into() };
        let comment = pull_request_comment(&vec![finding; 3_000], &sources, &repository, "");
        let left_out = 3_000 - comment.matches("invalid-input").count();
        assert!((50_000..65_536).contains(&comment.len()), "{}", comment.len());
        assert!(comment.contains(&format!("</details>\n\n{left_out} more")));
    }
}
