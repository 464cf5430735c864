//! Completion and hover, from the grammar and the rules.

use envc_schema::assist::{self, Role, Suggestion};
use serde_json::{Value, json};

use crate::position::Range;

pub(crate) fn complete(text: &str, offset: usize, is_policy: bool) -> Value {
    let (replaced, suggestions) =
        assist::complete(text, offset, is_policy, &envc_lints::rule_ids());
    let range = Range::of(text, replaced);
    let item = |Suggestion { text, role, about }| {
        // The protocol's Keyword, Property and Value.
        let kind = match role {
            Role::Node => 14,
            Role::Property => 10,
            Role::Value => 12,
        };
        let mut item =
            json!({ "label": text, "kind": kind, "textEdit": { "range": range, "newText": text } });
        if let Some(about) = about.or_else(|| about_rule(&text)) {
            item["documentation"] = markdown(&about);
        }
        item
    };
    suggestions.into_iter().map(item).collect()
}

pub(crate) fn hover(text: &str, offset: usize, is_policy: bool) -> Value {
    let found = assist::describe(text, offset, is_policy).map(|(word, about)| {
        let about = about_rule(&text[word.clone()]).unwrap_or(about);
        json!({ "contents": markdown(&about), "range": Range::of(text, word) })
    });
    found.unwrap_or_default()
}

fn about_rule(word: &str) -> Option<String> {
    let rule = envc_lints::rule(word.trim_matches('"'))?;
    Some(format!("{}. Severity: {}.\n\n{}", rule.summary, rule.severity, rule.why))
}

fn markdown(text: &str) -> Value {
    json!({ "kind": "markdown", "value": text })
}
