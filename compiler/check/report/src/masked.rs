//! Source files as reports see them: with secrets hidden, and places found without a search.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use envc_facts::secrets;
use envc_lints::Finding;
use envc_schema::{FileId, Fix, Sources, Span};

use crate::safe::{self, MASK};

/// The bytes between two known positions. Lines would not do: a file may be one long line.
const STRIDE: usize = 256;

/// A line and a column, both from 1, the column in characters.
type Position = (usize, usize);

pub(crate) struct MaskedSources<'a> {
    pub sources: &'a Sources,
    indexes: RefCell<BTreeMap<FileId, Rc<Index>>>,
}

/// What one pass over a file tells about all of its findings.
struct Index {
    /// The position at each multiple of [`STRIDE`].
    positions: Vec<Position>,
    /// In order of their starts, each with the furthest end up to it.
    masks: Vec<(Range<usize>, usize)>,
}

impl Index {
    fn new(text: &str) -> Self {
        let mut positions = vec![(1, 1)];
        for chunk in text.as_bytes().chunks(STRIDE) {
            positions.push(advance(positions[positions.len() - 1], chunk));
        }
        let mut masks = secrets::to_mask(text);
        masks.sort_by_key(|mask| mask.start);
        let mut furthest = 0;
        let masks = masks.into_iter().map(|mask| {
            furthest = mask.end.max(furthest);
            (mask, furthest)
        });
        Self { positions, masks: masks.collect() }
    }
}

fn advance(from: Position, bytes: &[u8]) -> Position {
    bytes.iter().fold(from, |(line, column), byte| match byte {
        b'\n' => (line + 1, 1),
        // The later bytes of a character.
        0x80..=0xBF => (line, column),
        _ => (line, column + 1),
    })
}

impl<'a> MaskedSources<'a> {
    pub(crate) fn new(sources: &'a Sources) -> Self {
        Self { sources, indexes: RefCell::default() }
    }

    fn index(&self, file: FileId) -> Rc<Index> {
        let make = || Index::new(&self.sources.get(file).text).into();
        self.indexes.borrow_mut().entry(file).or_insert_with(make).clone()
    }

    pub(crate) fn position(&self, file: FileId, offset: usize) -> Position {
        let text = &self.sources.get(file).text;
        let offset = text.floor_char_boundary(offset);
        let known = offset / STRIDE;
        advance(self.index(file).positions[known], &text.as_bytes()[known * STRIDE..offset])
    }

    /// Where `span` starts, and the position just after it.
    pub(crate) fn ends(&self, span: Span) -> [Position; 2] {
        [span.start, span.end].map(|offset| self.position(span.file, offset))
    }

    pub(crate) fn location(&self, span: Span) -> String {
        let (line, column) = self.position(span.file, span.start);
        format!("{}:{line}:{column}", safe::text(&self.sources.get(span.file).name))
    }

    /// The secrets that overlap `span`. They are sought in the whole file, as one may span lines.
    pub(crate) fn masks(&self, span: Span) -> Vec<Range<usize>> {
        let all = &self.index(span.file).masks;
        let first = all.partition_point(|(_, furthest)| *furthest <= span.start);
        let near =
            all[first..].iter().map(|(mask, _)| mask).take_while(|mask| mask.start < span.end);
        near.filter(|mask| span.start < mask.end).cloned().collect()
    }

    /// A message about `span`, which may quote what is written there.
    pub(crate) fn message(&self, message: &str, span: Span) -> String {
        let source = &self.sources.get(span.file).text;
        let mut message = message.to_owned();
        for mask in self.masks(span) {
            let secret = &source[mask.start.max(span.start)..mask.end.min(span.end)];
            message = message.replace(&format!("`{secret}`"), &format!("`{MASK}`"));
        }
        safe::text(&message)
    }

    /// A fix's replacement repeats the text that it replaces, so one over a secret is not shown.
    pub(crate) fn printable<'f>(&self, fix: Option<&'f Fix>) -> Option<&'f Fix> {
        fix.filter(|fix| self.masks(fix.span).is_empty())
    }

    /// What to do, line by line.
    pub(crate) fn advice(&self, help: Option<&str>, fix: Option<&Fix>) -> Vec<String> {
        let replacement = match self.printable(fix) {
            Some(fix) => Some(format!("write `{}`", fix.replacement)),
            None => fix.map(|_| "write the value as one string in double quotes".into()),
        };
        help.or(replacement.as_deref()).unwrap_or_default().lines().map(safe::text).collect()
    }

    /// Where the waiver of a waived finding is, and its reason with its last day.
    pub(crate) fn waiver(&self, finding: &Finding) -> Option<(Span, String)> {
        let waiver = finding.waiver.as_ref()?;
        let mut reason = self.message(&waiver.reason, waiver.span);
        reason.extend(waiver.until.map(|until| format!(" (until {until})")));
        Some((waiver.span, reason))
    }

    /// Why the policy has its rule, on one line.
    pub(crate) fn reason(&self, finding: &Finding) -> Option<String> {
        let lines = finding.reason.as_ref()?.lines().map(safe::text);
        Some(Vec::from_iter(lines).join(" "))
    }

    /// What to do about `finding`, on one line.
    pub(crate) fn advice_line(&self, finding: &Finding) -> Option<String> {
        let lines = self.advice(finding.help.as_deref(), finding.fix.as_deref());
        (!lines.is_empty()).then(|| lines.join(" "))
    }

    /// The other places that bear on `finding`, each with what it is.
    pub(crate) fn other_places(&self, finding: &Finding) -> Vec<(Span, String)> {
        let uses = self.sources.uses(finding.span);
        let uses =
            uses.map(|used| (used, format!("brought in by `use {}`", self.sources.text(used))));
        let see = finding.see.iter().map(|see| (see.span, see.value.clone()));
        uses.chain(see).map(|(span, label)| (span, self.message(&label, span))).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn positions_agree_with_a_plain_count() {
        let mut sources = Sources::default();
        let text = format!("{}\n\n{}", "aé→😀".repeat(60), "line é\n".repeat(80));
        let file = sources.add(Path::new("/a"), text.clone());
        let masked = MaskedSources::new(&sources);
        for offset in 0..text.len() + 2 {
            assert_eq!(masked.position(file, offset), sources.get(file).position(offset));
        }
    }
}
