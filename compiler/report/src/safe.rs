//! Makes users' text fit to print.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use envc_facts::secrets;
use envc_schema::{FileId, Fix, Sources, Span};

const MASK: &str = "********";
/// A message may quote a name of any length.
const MAX_BYTES: usize = 2_000;

/// `text` with its secrets masked and its invisible characters spelled out.
pub fn text(text: &str) -> String {
    let masks: Vec<_> = secrets::find(text).into_iter().map(|secret| secret.range).collect();
    let end = text.floor_char_boundary(MAX_BYTES);
    shown(text, 0..end, &masks) + if end < text.len() { "…" } else { "" }
}

/// The same for a part of `text`, given where its secrets are. Each becomes one [`MASK`].
pub(crate) fn shown(text: &str, part: Range<usize>, masks: &[Range<usize>]) -> String {
    let (mut shown, mut was_masked) = (String::new(), false);
    for (at, character) in text[part.clone()].char_indices() {
        let is_masked = masks.iter().any(|mask| mask.contains(&(part.start + at)));
        match character {
            _ if is_masked && was_masked => {}
            _ if is_masked => shown.push_str(MASK),
            '\t' => shown.push_str("    "),
            _ if is_invisible(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
        was_masked = is_masked;
    }
    shown
}

fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{AD}' | '\u{61C}' | '\u{200B}'..='\u{200F}' | '\u{2028}'..='\u{202E}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{FEFF}' | '\u{E0000}'..='\u{E007F}')
}

/// Source files, with the places of their secrets.
pub(crate) struct MaskedSources<'a> {
    pub sources: &'a Sources,
    masks: RefCell<BTreeMap<FileId, Vec<Range<usize>>>>,
}

impl<'a> MaskedSources<'a> {
    pub(crate) fn new(sources: &'a Sources) -> Self {
        Self { sources, masks: RefCell::default() }
    }

    /// The secrets that overlap `span`. They are sought in the whole file, as one may span lines.
    pub(crate) fn masks(&self, span: Span) -> Vec<Range<usize>> {
        let mut known = self.masks.borrow_mut();
        let all = known
            .entry(span.file)
            .or_insert_with(|| secrets::to_mask(&self.sources.get(span.file).text));
        all.iter().filter(|mask| mask.start < span.end && span.start < mask.end).cloned().collect()
    }

    /// A message about `span`, which may quote what is written there.
    pub(crate) fn message(&self, message: &str, span: Span) -> String {
        let source = &self.sources.get(span.file).text;
        let mut message = message.to_owned();
        for mask in self.masks(span) {
            let secret = &source[mask.start.max(span.start)..mask.end.min(span.end)];
            message = message.replace(&format!("`{secret}`"), &format!("`{MASK}`"));
        }
        text(&message)
    }

    /// A fix's replacement repeats the text that it replaces, so one over a secret is not shown.
    pub(crate) fn printable<'f>(&self, fix: Option<&'f Fix>) -> Option<&'f Fix> {
        fix.filter(|fix| self.masks(fix.span).is_empty())
    }

    pub(crate) fn location(&self, span: Span) -> String {
        let source = self.sources.get(span.file);
        let (line, column) = source.position(span.start);
        format!("{}:{line}:{column}", text(&source.name))
    }
}
