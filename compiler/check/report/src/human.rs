//! The human-readable report.

use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Fix, Problem, Sources, Span, Spanned};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, ThemeStyles};

use crate::excerpt::Excerpt;
use crate::masked::MaskedSources;
use crate::{Report, safe};

const WIDTH: usize = 100;
const INDENT: &str = "        ";

/// Renders findings and errors as text.
pub struct Human<'a> {
    pub(crate) masked: MaskedSources<'a>,
    colour: bool,
}

impl<'a> Human<'a> {
    pub fn new(sources: &'a Sources, colour: bool) -> Self {
        Self { masked: MaskedSources::new(sources), colour }
    }

    /// The findings, those that were waived, and the summary.
    pub fn report(&self, report: &Report) -> String {
        let mut out = self.findings(report.findings);
        for finding in report.waived {
            let tag = self.paint(&format!("waived[{}]:", finding.rule.id), "2");
            out += &format!("{tag} {}\n", self.masked.message(&finding.message, finding.span));
            self.field(&mut out, "at", [self.masked.location(finding.span)]);
            self.field(&mut out, "in", environment_list(&finding.environments));
            if let Some((span, reason)) = self.masked.waiver(finding) {
                let waiver = format!("{}: {reason}", self.masked.location(span));
                self.field(&mut out, "by", waiver.split(' '));
            }
            out += "\n";
        }
        out + &report.summary()
    }

    /// Each finding, with an empty line after it.
    pub fn findings(&self, findings: &[Finding]) -> String {
        let mut out = String::new();
        for (finding, repeats) in crate::repeats::gather(findings) {
            out += &self.finding(finding);
            for (index, Finding { message, span, .. }) in repeats.into_iter().enumerate() {
                let place = self.masked.location(*span);
                let line = format!("{place}: {}", self.masked.message(message, *span));
                self.field(&mut out, if index == 0 { "again" } else { "" }, [line]);
            }
            out += "\n";
        }
        out
    }

    /// An error or warning that is not a rule's finding, with its details.
    pub fn problem(&self, severity: Severity, problem: &Problem, details: &[String]) -> String {
        let mut out =
            self.headline(&severity.to_string(), severity, &problem.message, problem.span);
        self.places(&mut out, problem.span, problem.see.as_deref());
        details.iter().for_each(|line| self.field(&mut out, "", [line]));
        self.advice(&mut out, problem.help.as_deref(), problem.fix.as_deref());
        out
    }

    fn finding(&self, finding: &Finding) -> String {
        let Finding { rule, severity, message, span, .. } = finding;
        let mut out =
            self.headline(&format!("{severity}[{}]", rule.id), *severity, message, Some(*span));
        self.places(&mut out, Some(*span), finding.see.as_deref());
        self.field(&mut out, "in", environment_list(&finding.environments));
        if !finding.is_invalid_input() {
            self.field(&mut out, "why", rule.why.split(' '));
        }
        let arrows = std::iter::once("").chain(std::iter::repeat("→ "));
        let steps = arrows.zip(&finding.path).map(|(arrow, step)| format!("{arrow}{step}"));
        self.field(&mut out, "path", steps);
        if let Some(reason) = self.masked.reason(finding) {
            self.field(&mut out, "reason", reason.split(' '));
        }
        self.advice(&mut out, finding.help.as_deref(), finding.fix.as_deref());
        for (index, related) in finding.related.iter().enumerate() {
            let tag = format!("{}[{}]:", related.severity, related.rule.id);
            let message = self.masked.message(&related.message, related.span);
            let lines = wrap(std::iter::once(tag.as_str()).chain(message.split(' ')));
            let text = lines.join(&format!("\n{INDENT}  "));
            let text = text.replacen(&tag, &self.paint(&tag, colour_of(related.severity)), 1);
            out += &format!("{}{text}\n", self.label(if index == 0 { "also" } else { "" }));
        }
        out
    }

    fn headline(&self, tag: &str, severity: Severity, message: &str, span: Option<Span>) -> String {
        let (level, styles) = match severity {
            Severity::Error => (miette::Severity::Error, ThemeStyles::ansi().error),
            Severity::Warning => (miette::Severity::Warning, ThemeStyles::ansi().warning),
            Severity::Note => (miette::Severity::Advice, ThemeStyles::ansi().advice),
        };
        let mut theme = GraphicalTheme::unicode_nocolor();
        if self.colour {
            theme.styles = ThemeStyles { highlights: vec![styles], ..ThemeStyles::ansi() };
        }
        // The rule stands where miette would draw its symbol.
        let symbols = &mut theme.characters;
        for symbol in [&mut symbols.error, &mut symbols.warning, &mut symbols.advice] {
            *symbol = format!("{tag}:");
        }
        let excerpt = span.and_then(|span| Excerpt::new(span, &self.masked));
        let place = span.filter(|_| excerpt.is_none());
        let message = match span {
            Some(span) => self.masked.message(message, span),
            None => message.lines().map(safe::text).collect::<Vec<_>>().join("\n"),
        };
        let mut out = String::new();
        let handler =
            GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(0);
        let label =
            excerpt.iter().map(|it| LabeledSpan::new_primary_with_span(None, it.underlined));
        let mut report = miette::Report::new(
            MietteDiagnostic::new(message).with_severity(level).and_labels(label),
        );
        if let Some(excerpt) = excerpt {
            report = report.with_source_code(excerpt);
        }
        // Writing to a string cannot fail.
        _ = handler.render_report(&mut out, report.as_ref());
        let mut out = out.trim().to_owned() + "\n";
        self.field(&mut out, "at", place.map(|span| self.masked.location(span)));
        out
    }

    /// The other lines that bear on a message.
    fn places(&self, out: &mut String, span: Option<Span>, see: Option<&Spanned<String>>) {
        let sources = self.masked.sources;
        for used in span.into_iter().flat_map(|span| sources.uses(span)) {
            let line = format!("`use {}` at {}", sources.text(used), self.masked.location(used));
            self.field(out, "via", [line]);
        }
        let see = see.map(|see| format!("{}: {}", self.masked.location(see.span), see.value));
        self.field(out, "see", see);
    }

    fn advice(&self, out: &mut String, help: Option<&str>, fix: Option<&Fix>) {
        for line in self.masked.advice(help, fix) {
            self.field(out, "fix", line.split(' '));
        }
    }

    /// A labelled paragraph, or nothing if there are no pieces.
    fn field(
        &self,
        out: &mut String,
        label: &str,
        pieces: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        for (index, line) in wrap(pieces).iter().enumerate() {
            let label = self.label(if index == 0 { label } else { "" });
            out.extend([label.as_str(), line.as_str(), "\n"]);
        }
    }

    fn label(&self, label: &str) -> String {
        if label.is_empty() {
            INDENT.into()
        } else {
            self.paint(&format!("{label:>6}:"), "1") + " "
        }
    }

    pub(crate) fn paint(&self, text: &str, code: &str) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }
}

/// Lines that break only between `pieces`.
fn wrap(pieces: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut width = 0;
    for piece in pieces.into_iter().map(|piece| safe::text(piece.as_ref())) {
        let length = piece.chars().count();
        let fits = INDENT.len() + width + length < WIDTH;
        match lines.last_mut() {
            // At the start of a line in a job's log, `::` would begin a workflow command.
            Some(line) if fits || piece.trim_start().starts_with("::") => {
                line.extend([" ", piece.as_str()]);
                width += 1 + length;
            }
            _ => {
                lines.push(piece);
                width = length;
            }
        }
    }
    lines
}

/// The environments or services that have a finding in common, if there are several.
fn environment_list(names: &[String]) -> Option<String> {
    const MOST: usize = 5;
    match names.len() {
        0 | 1 => None,
        2..=MOST => Some(names.join(", ")),
        count => Some(format!("{} and {} more", names[..MOST].join(", "), count - MOST)),
    }
}

fn colour_of(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "31",
        Severity::Warning => "33",
        Severity::Note => "36",
    }
}
