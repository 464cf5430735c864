//! The one source line that a message quotes, in the form that miette draws.

use envc_schema::Span;
use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use crate::masked::MaskedSources;
use crate::safe;

/// How much of a long line is kept before the start of the span, and after it.
const BYTES_BEFORE: usize = 80;
const BYTES_AFTER: usize = 160;

#[derive(Debug)]
pub(crate) struct Excerpt {
    name: String,
    /// In the file, from 1.
    position: (usize, usize),
    text: String,
    pub underlined: SourceSpan,
}

impl Excerpt {
    /// `None` if there is no text at `span`.
    pub(crate) fn new(span: Span, masked: &MaskedSources) -> Option<Self> {
        let source = masked.sources.get(span.file);
        let text = &source.text;
        let start = text.floor_char_boundary(span.start);
        let earliest = text.floor_char_boundary(start.saturating_sub(BYTES_BEFORE));
        let latest = text.floor_char_boundary(start + BYTES_AFTER);
        let from = text[earliest..start].rfind('\n').map_or(earliest, |at| earliest + at + 1);
        let to = text[start..latest].find('\n').map_or(latest, |length| start + length);
        let is_cut_before = from > 0 && !text[..from].ends_with('\n');
        let is_cut_after = to < text.len() && !text[to..].starts_with('\n');
        let masks = masked.masks(Span::new(span.file, from..to));
        let cut = |is_cut| if is_cut { "…" } else { "" };
        let up_to = |end| format!("{}{}", cut(is_cut_before), safe::shown(text, from..end, &masks));
        let end = text.floor_char_boundary(span.end).clamp(start, to);
        (from < to).then(|| Self {
            name: safe::text(&source.name),
            position: masked.position(span.file, start),
            text: up_to(to) + cut(is_cut_after),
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
        let text = self.text.as_bytes();
        Ok(Box::new(MietteSpanContents::new_named(name, text, whole, line - 1, column - 1, 1)))
    }
}
