//! A range could hold part of a secret. So the server is asked for a margin on both sides, and the
//! guest gets its own range once all of that is masked.

use std::ops::Range;

/// What the guest asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ByteRange {
    /// The first byte and perhaps the last.
    From(u64, Option<u64>),
    /// So many bytes at the end.
    Last(u64),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    /// The guest's bytes within the body, and its `Content-Range`.
    Within(Range<u64>, String),
    /// The guest's range is past the end. This is the `Content-Range` that says so.
    Outside(String),
}

impl ByteRange {
    /// One range of bytes.
    pub(crate) fn parse(header: &str) -> Option<Self> {
        match header.strip_prefix("bytes=")?.trim().split_once('-')? {
            ("", count) => Some(Self::Last(count.parse().ok()?)),
            (first, "") => Some(Self::From(first.parse().ok()?, None)),
            (first, last) => {
                let (first, last) = (first.parse().ok()?, last.parse().ok()?);
                (first <= last).then_some(Self::From(first, Some(last)))
            }
        }
    }

    pub(crate) fn widened(self, margin: u64) -> String {
        match self {
            Self::From(first, last) => {
                let last = last.map(|last| last.saturating_add(margin).to_string());
                format!("bytes={}-{}", first.saturating_sub(margin), last.unwrap_or_default())
            }
            Self::Last(count) => format!("bytes=-{}", count.saturating_add(margin)),
        }
    }

    /// `None` if what the server sent, by its `Content-Range`, lacks the margins.
    pub(crate) fn part_of(self, sent: &str, margin: u64) -> Option<Part> {
        let (span, size) = sent.strip_prefix("bytes ")?.split_once('/')?;
        let (start, end) = span.split_once('-')?;
        let (start, end) = (start.parse::<u64>().ok()?, end.parse::<u64>().ok()?.checked_add(1)?);
        let total: Option<u64> = if size == "*" { None } else { Some(size.parse().ok()?) };
        let (first, last) = match self {
            Self::From(first, last) => (first, last),
            Self::Last(count) => (total?.saturating_sub(count), None),
        };
        if total.is_some_and(|total| first >= total) {
            return Some(Part::Outside(format!("bytes */{size}")));
        }
        let safe_end = if total == Some(end) { end } else { end.saturating_sub(margin) };
        let end = last.map_or(safe_end, |last| safe_end.min(last.saturating_add(1)));
        (start <= first.saturating_sub(margin) && first < end).then(|| {
            Part::Within(first - start..end - start, format!("bytes {first}-{}/{size}", end - 1))
        })
    }
}
