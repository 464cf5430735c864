//! Comments of the form `envc: waive RULE -- reason`.

use super::reader::{File, FileReader};
use crate::model::{Waiver, parse_date};
use crate::{Problem, Span, Spanned};

const FORM: &str =
    "write `envc: waive RULE -- reason`; `on=SUBJECT` and `until=DATE` may follow RULE";
const MAX_WAIVERS: usize = 1_000;

pub(super) fn read(
    file: &File,
    comments: &[Span],
    reader: &mut FileReader,
) -> Vec<Spanned<Waiver>> {
    let mut waivers = Vec::new();
    for comment in comments {
        let mut start = comment.start;
        for line in file.text[comment.range()].split_inclusive('\n') {
            let body = line.trim_start_matches(['#', '/', '*', ' ', '\t']);
            let at = start + line.len() - body.len();
            start += line.len();
            let body = body.trim_end().trim_end_matches("*/").trim_end();
            let Some(rest) = body.strip_prefix("envc:").map(str::trim_start) else { continue };
            let Some(rest) = rest.strip_prefix("waive") else { continue };
            let span = Span::new(file.id, at..at + body.len());
            if waivers.len() == MAX_WAIVERS {
                reader.refuse(span, "a file may hold at most 1,000 waivers", "waive in the policy");
                return waivers;
            }
            match waiver(rest.trim_start(), span, reader.loader.rules) {
                Ok(waiver) => waivers.push(span.with(waiver)),
                Err(problem) => reader.problems.push(problem),
            }
        }
    }
    waivers
}

/// `text` is what follows `waive`, to the end of `span`.
fn waiver(text: &str, span: Span, rules: &[&str]) -> Result<Waiver, Problem> {
    let (head, reason) = text.split_once(" --").unwrap_or((text, ""));
    let mut words = head.split_whitespace();
    let rule = words.next().filter(|rule| *rule != "--");
    let rule = rule.ok_or_else(|| Problem::at(span, "this waiver names no rule").help(FORM))?;
    if !rules.contains(&rule) {
        let start = span.end - text.len();
        let name = Span::new(span.file, start..start + rule.len());
        let problem = Problem::unknown(name, "rule", rule, rules);
        return Err(if problem.help.is_some() { problem } else { problem.help(FORM) });
    }
    let reason = reason.trim().to_owned();
    if reason.is_empty() {
        return Err(Problem::at(span, "this waiver gives no reason").help(FORM));
    }
    let mut waiver =
        Waiver { rule: rule.into(), reason, on: None, until: None, file: None, repository: None };
    for word in words {
        match word.split_once('=').map(|(key, value)| (key, value.trim_matches('"'))) {
            Some(("on", subject)) => waiver.on = Some(subject.into()),
            Some(("until", date)) => {
                let invalid = |help| Problem::at(span, "`until` is not a date").help(help);
                waiver.until = Some(parse_date(date).map_err(invalid)?);
            }
            _ => return Err(Problem::at(span, "a waiver names one rule").help(FORM)),
        }
    }
    Ok(waiver)
}
