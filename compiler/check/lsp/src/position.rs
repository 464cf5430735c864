//! Places as the protocol counts them: lines, and UTF-16 units, from 0.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub line: usize,
    pub character: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Range {
    pub start: Position,
    pub end: Position,
}

impl Position {
    fn of(text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let (line, start) = line_starts(before).enumerate().last().unwrap_or_default();
        Self { line, character: before[start..].encode_utf16().count() }
    }

    /// Past the end of a line or of the text, it is that end.
    pub(crate) fn offset(self, text: &str) -> usize {
        let start = line_starts(text).nth(self.line).unwrap_or(text.len());
        let mut units = 0;
        let is_reached = |c: char| {
            units += c.len_utf16();
            units > self.character || c == '\r' || c == '\n'
        };
        text[start..].find(is_reached).map_or(text.len(), |at| start + at)
    }
}

impl Range {
    pub(crate) fn of(text: &str, bytes: std::ops::Range<usize>) -> Self {
        Self { start: Position::of(text, bytes.start), end: Position::of(text, bytes.end) }
    }
}

fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let ends = text.match_indices(['\r', '\n']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
    [0].into_iter().chain(ends.map(|(at, _)| at + 1))
}
