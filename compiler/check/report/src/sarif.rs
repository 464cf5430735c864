//! SARIF 2.1.0, with all that GitHub's code scanning asks for.

use std::collections::BTreeMap;

use envc_lints::{Finding, Rule, all_rules};
use envc_schema::{Fix, Repository, Span};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;
use crate::{PolicyInForce, Report, safe};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "%SRCROOT%";

/// The findings as one SARIF log.
pub fn sarif(report: &Report, repository: &Repository) -> String {
    let Report { findings, waived, policies, sources, .. } = *report;
    let named = |policy: &PolicyInForce| {
        let from_root = repository.relative(&policy.path);
        policy.named(from_root.unwrap_or_else(|| policy.path.display().to_string()))
    };
    let mut writer = Writer {
        masked: MaskedSources::new(sources),
        paths: RepositoryPaths::new(sources, repository),
        occurrences: BTreeMap::new(),
    };
    let mut log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "envc",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": all_rules().map(descriptor).collect::<Value>(),
            } },
            "invocations": [{ "executionSuccessful": !findings.iter().any(Finding::is_invalid_input) }],
            "properties": { "policies": Vec::from_iter(policies.iter().map(named)) },
            "columnKind": "unicodeCodePoints",
            // With no `uri`, the log is the same wherever the repository is checked out.
            "originalUriBaseIds": { ROOT: { "description": message("The repository's root.") } },
        }],
    });
    let result = |finding| {
        let mut result = writer.result(finding);
        // SARIF wants this on every result of a run, or on none.
        if !waived.is_empty() {
            result["suppressions"] = Value::from_iter(writer.suppression(finding));
        }
        result
    };
    log["runs"][0]["results"] = findings.iter().chain(waived).map(result).collect();
    format!("{log:#}\n")
}

/// There is no `security-severity`: GitHub would show that one score in place of each result's
/// level, which depends on the case and on the policy.
fn descriptor(rule: &Rule) -> Value {
    let Rule { id, severity, summary, why, details, fix, .. } = rule;
    json!({
        "id": id,
        "shortDescription": { "text": doubled(summary) },
        "fullDescription": { "text": doubled(why) },
        "help": {
            "text": doubled(&format!("{why}\n\n{details}\n\nFix: {fix}")),
            "markdown": format!(
                "{why}\n\n{details}\n\n**Fix:** {fix}\n\n`envc explain {id}` shows examples."
            ),
        },
        "defaultConfiguration": { "level": severity },
        "properties": { "tags": ["security"] },
    })
}

struct Writer<'a> {
    masked: MaskedSources<'a>,
    paths: RepositoryPaths<'a>,
    /// How many results so far had each hash.
    occurrences: BTreeMap<String, usize>,
}

impl Writer<'_> {
    fn result(&mut self, finding: &Finding) -> Value {
        let headline = self.masked.message(&finding.message, finding.span);
        let fingerprint = self.fingerprint(finding, &headline);
        let mut others = self.masked.other_places(finding);
        others.extend(finding.related.iter().map(|related| {
            let message = self.masked.message(&related.message, related.span);
            (related.span, format!("also {}: {message}", related.rule.id))
        }));

        let mut lines = vec![escaped(&headline)];
        lines.extend(self.masked.reason(finding).map(|it| format!("Reason: {}", escaped(&it))));
        lines.extend(
            self.masked.advice_line(finding).map(|advice| format!("Fix: {}", escaped(&advice))),
        );
        let mut related = Vec::new();
        for (id, (span, label)) in (1..).zip(&others) {
            // GitHub shows a related location only where the message links to it.
            lines.push(format!("[{}]({id})", escaped(label)));
            let mut location = self.labelled(*span, label);
            location["id"] = json!(id);
            related.push(location);
        }

        let mut result = json!({
            "ruleId": finding.rule.id,
            "ruleIndex": all_rules().position(|rule| rule.id == finding.rule.id),
            "level": finding.severity,
            "message": { "text": lines.join("\n") },
            "locations": [{ "physicalLocation": self.physical(finding.span) }],
            // GitHub reads only the second.
            "partialFingerprints": { "envc/v1": fingerprint, "primaryLocationLineHash": fingerprint },
        });
        if !related.is_empty() {
            result["relatedLocations"] = related.into();
        }
        if !finding.path.is_empty() {
            // The steps happen in the environment; the finding's line is what permits them all.
            let step = |step: &String| json!({ "location": self.labelled(finding.span, &safe::text(step)) });
            let steps: Value = finding.path.iter().map(step).collect();
            result["codeFlows"] = json!([{ "threadFlows": [{ "locations": steps }] }]);
        }
        if let Some(fix) = self.masked.printable(finding.fix.as_deref()) {
            result["fixes"] = json!([self.fix(fix)]);
        }
        result
    }

    fn suppression(&self, finding: &Finding) -> Option<Value> {
        let (span, reason) = self.masked.waiver(finding)?;
        Some(json!({
            "kind": if span.file == finding.span.file { "inSource" } else { "external" },
            "status": "accepted",
            "justification": reason,
            "location": { "physicalLocation": self.physical(span) },
        }))
    }

    /// Made of what a finding is about, never of where or how that is written. Secrets are masked
    /// first, since a hash would let a reader test guesses.
    fn fingerprint(&mut self, finding: &Finding, headline: &str) -> String {
        let [subjects, path] = [&finding.subjects, &finding.path]
            .map(|texts| texts.iter().map(|text| safe::text(text)).collect::<Vec<_>>());
        // Where there is a subject, a later envc may reword the message and keep the alert.
        let about = if subjects.is_empty() { json!(headline) } else { json!(subjects) };
        let uri = self.paths.uri(finding.span.file);
        let identity = json!([finding.rule.id, uri, finding.environments, about, path]);
        let hash = hex::encode(&Sha256::digest(identity.to_string())[..16]);
        let occurrence = self.occurrences.entry(hash.clone()).or_default();
        *occurrence += 1;
        format!("{hash}:{occurrence}")
    }

    fn fix(&self, fix: &Fix) -> Value {
        json!({
            "description": message(&format!("Write `{}`", safe::text(fix.replacement.trim()))),
            "artifactChanges": [{
                "artifactLocation": self.artifact(fix.span),
                "replacements": [{
                    "deletedRegion": self.region(fix.span),
                    "insertedContent": { "text": fix.replacement },
                }],
            }],
        })
    }

    fn labelled(&self, span: Span, label: &str) -> Value {
        json!({ "physicalLocation": self.physical(span), "message": message(label) })
    }

    fn physical(&self, span: Span) -> Value {
        json!({ "artifactLocation": self.artifact(span), "region": self.region(span) })
    }

    fn artifact(&self, span: Span) -> Value {
        let uri = self.paths.uri(span.file);
        if uri.starts_with("file:") {
            json!({ "uri": uri })
        } else {
            json!({ "uri": uri, "uriBaseId": ROOT })
        }
    }

    fn region(&self, span: Span) -> Value {
        let [(line, column), (end_line, end_column)] = self.masked.ends(span);
        json!({ "startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column })
    }
}

fn message(text: &str) -> Value {
    json!({ "text": escaped(text) })
}

/// Even in SARIF's plain text, `[a](b)` is a link.
fn escaped(text: &str) -> String {
    doubled(&text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]"))
}

/// `{0}` would be a placeholder.
fn doubled(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}
