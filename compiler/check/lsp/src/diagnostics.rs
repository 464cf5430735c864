//! Findings as diagnostics, and their fixes as code actions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use envc_lints::Finding;
use envc_report::Notice;
use envc_schema::model::Severity;
use envc_schema::{Sources, Span};
use serde_json::{Value, json};

use crate::documents::Documents;
use crate::position::Range;

/// What the editor shows now, by URI.
#[derive(Default)]
pub(crate) struct Published(BTreeMap<String, Shown>);

#[derive(Default)]
struct Shown {
    path: PathBuf,
    diagnostics: Vec<Value>,
    fixes: Vec<(Range, Value)>,
}

impl Published {
    /// Gives the notifications that bring the editor up to date.
    pub(crate) fn replace(
        &mut self,
        findings: &[Finding],
        sources: &Sources,
        documents: &Documents,
    ) -> Vec<Value> {
        let mut shown = BTreeMap::<String, Shown>::new();
        for path in documents.paths() {
            let empty = Shown { path: path.into(), ..Shown::default() };
            shown.extend(documents.uri(path).map(|uri| (uri, empty)));
        }
        let places = Places { sources, documents };
        for notice in envc_report::notices(findings, sources) {
            let span = notice.finding.span;
            let Some((uri, range)) =
                [span].into_iter().chain(sources.uses(span)).find_map(|span| places.of(span))
            else {
                continue;
            };
            let (file, diagnostic) =
                (shown.entry(uri).or_default(), places.diagnostic(&notice, range));
            file.fixes.extend(places.action(&notice, &diagnostic).map(|action| (range, action)));
            file.diagnostics.push(diagnostic);
        }

        let earlier = std::mem::replace(&mut self.0, shown);
        let cleared = earlier.keys().filter(|uri| !self.0.contains_key(*uri));
        let cleared = cleared.map(|uri| json!({ "uri": uri, "diagnostics": [] }));
        let current = self.0.iter().map(|(uri, Shown { path, diagnostics, .. })| {
            let mut params = json!({ "uri": uri, "diagnostics": diagnostics });
            if let Some(document) = documents.get(path) {
                params["version"] = document.version.clone();
            }
            params
        });
        cleared.chain(current).collect()
    }

    /// Those on the lines that are asked about.
    pub(crate) fn fixes(&self, params: &Value, documents: &Documents) -> serde_json::Result<Value> {
        let asked: Range = serde_json::from_value(params["range"].clone())?;
        let shown = documents.named(params).and_then(|(_, document)| self.0.get(&document.uri));
        let near = shown.into_iter().flat_map(|shown| &shown.fixes).filter(|(range, _)| {
            range.start.line <= asked.end.line && asked.start.line <= range.end.line
        });
        Ok(near.map(|(_, action)| action.clone()).collect())
    }
}

struct Places<'a> {
    sources: &'a Sources,
    documents: &'a Documents,
}

impl Places<'_> {
    fn of(&self, span: Span) -> Option<(String, Range)> {
        let source = self.sources.get(span.file);
        let mut range = Range::of(&source.text, span.range());
        // The source has lost its byte order mark, which the editor may count.
        let text = self.documents.get(&source.path).map_or("", |document| &document.text);
        for position in [&mut range.start, &mut range.end] {
            position.character += usize::from(position.line == 0 && text.starts_with('\u{FEFF}'));
        }
        Some((self.documents.uri(&source.path)?, range))
    }

    fn diagnostic(&self, notice: &Notice, range: Range) -> Value {
        let related = notice.other_places.iter().filter_map(|(span, label)| {
            let (uri, range) = self.of(*span)?;
            Some(json!({ "location": { "uri": uri, "range": range }, "message": label }))
        });
        let severity = match notice.finding.severity {
            Severity::Error => 1,
            Severity::Warning => 2,
            Severity::Note => 3,
        };
        let lines = [std::slice::from_ref(&notice.message), &notice.details].concat();
        json!({
            "range": range,
            "severity": severity,
            "code": notice.finding.rule.id,
            "source": "envc",
            "message": lines.join("\n"),
            "relatedInformation": Vec::from_iter(related),
        })
    }

    fn action(&self, notice: &Notice, diagnostic: &Value) -> Option<Value> {
        let fix = notice.fix?;
        let (uri, range) = self.of(fix.span)?;
        let text = &self.documents.get(&self.sources.get(fix.span.file).path)?.text;
        let new = fix.replacement.replace('\n', if text.contains("\r\n") { "\r\n" } else { "\n" });
        Some(json!({
            "title": format!("Write `{}`", envc_report::printable(fix.replacement.trim())),
            "kind": "quickfix",
            "isPreferred": true,
            "diagnostics": [diagnostic],
            "edit": { "changes": { uri: [{ "range": range, "newText": new }] } },
        }))
    }
}
