//! The one source line that a message quotes, in the form that miette draws.

use std::fmt;

use envc_schema::Span;
use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use crate::safe::{self, MaskedSources};

/// How much of a long line is kept before the start of the span, and after it.
const BYTES_BEFORE: usize = 80;
const BYTES_AFTER: usize = 160;

#[derive(Debug)]
pub(crate) struct Excerpt {
    name: String,
    /// In the file, from 1.
    position: (usize, usize),
    text: String,
    underlined: SourceSpan,
}

impl Excerpt {
    /// `None` if there is no text at `span`.
    pub(crate) fn new(span: Span, masked: &MaskedSources) -> Option<Self> {
        let source = masked.sources.get(span.file);
        let text = &source.text;
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let from = line_start.max(text.floor_char_boundary(start.saturating_sub(BYTES_BEFORE)));
        let to = line_end.min(text.floor_char_boundary(start + BYTES_AFTER));
        let masks = masked.masks(Span::new(span.file, from..to));
        let cut = |is_cut| if is_cut { "…" } else { "" };
        let up_to =
            |end| format!("{}{}", cut(from > line_start), safe::shown(text, from..end, &masks));
        let end = text.floor_char_boundary(span.end).clamp(start, to);
        (from < to).then(|| Self {
            name: safe::text(&source.name),
            position: source.position(start),
            text: up_to(to) + cut(to < line_end),
            underlined: (up_to(start).len()..up_to(end).len()).into(),
        })
    }
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let (line, column) = self.position;
        let (name, whole) = (self.name.clone(), (0..self.text.len()).into());
        Ok(Box::new(MietteSpanContents::new_named(
            name,
            self.text.as_bytes(),
            whole,
            line - 1,
            column - 1,
            1,
        )))
    }
}

/// A headline over an excerpt.
#[derive(Debug)]
pub(crate) struct Headline {
    pub message: String,
    pub severity: miette::Severity,
    pub excerpt: Option<Excerpt>,
}

impl fmt::Display for Headline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Headline {}

impl miette::Diagnostic for Headline {
    fn severity(&self) -> Option<miette::Severity> {
        Some(self.severity)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.excerpt.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::new_primary_with_span(None, self.excerpt.as_ref()?.underlined);
        Some(Box::new(std::iter::once(label)))
    }
}
