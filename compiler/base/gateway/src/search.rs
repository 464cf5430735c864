//! Finds secrets in bytes, however each character is spelled, and where the bytes may end within
//! one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::spelling::spellings;

/// Marks of a pair of bytes: it may be anywhere in a secret, and it may start one.
const INSIDE: u8 = 1;
const FIRST: u8 = 2;
/// Padding repeats one byte, whose pair may be in a secret. So much of that is skipped at once.
const RUN: usize = 256;

/// Case is ignored in ASCII.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    /// Sorted, so that those with the same start are matched together.
    texts: Vec<Vec<char>>,
    spellings: BTreeMap<char, BTreeSet<String>>,
    /// The marks of each pair. One pair with none lets the search skip a secret's length.
    pairs: Vec<u8>,
    shortest: usize,
    /// The most bytes that a secret can take.
    pub longest: usize,
}

pub(crate) struct Matches {
    pub whole: Vec<Range<usize>>,
    /// Where a secret starts that further bytes could complete. The end, if none does.
    pub unfinished: usize,
}

impl Secrets {
    pub(crate) fn add(&mut self, text: &str) {
        let text: Vec<_> = text.to_ascii_lowercase().chars().collect();
        let (Err(place), Some(&first)) = (self.texts.binary_search(&text), text.first()) else {
            return;
        };
        self.pairs.resize(1 << 16, 0);
        let mut mark = |a: u8, b: u8, mark: u8| self.pairs[pair(a, b)] |= mark;
        for character in &text {
            self.spellings.entry(*character).or_insert_with(|| {
                let all = spellings(*character);
                let inner = all.iter().flat_map(|spelling| spelling.as_bytes().windows(2));
                inner.for_each(|two| mark(two[0], two[1], INSIDE));
                all
            });
        }
        let spelled = |character: char| self.spellings[&character].iter().map(String::as_bytes);
        for spelling in spelled(first).filter(|spelling| spelling.len() > 1) {
            mark(spelling[0], spelling[1], FIRST);
        }
        for two in BTreeSet::from_iter(text.windows(2)) {
            let marks = if two[0] == first { INSIDE | FIRST } else { INSIDE };
            let mut starts = Vec::from_iter(spelled(two[1]).map(|spelling| spelling[0]));
            starts.dedup();
            for end in spelled(two[0]).map(|spelling| spelling[spelling.len() - 1]) {
                starts.iter().for_each(|start| mark(end, *start, marks));
            }
        }
        let widest = text.iter().filter_map(|each| spelled(*each).map(<[u8]>::len).max());
        self.longest = self.longest.max(widest.sum());
        if self.texts.is_empty() || text.len() < self.shortest {
            self.shortest = text.len();
        }
        self.texts.insert(place, text);
    }

    pub(crate) fn search(&self, bytes: &[u8]) -> Matches {
        let mut found = Matches { whole: Vec::new(), unfinished: bytes.len() };
        if self.texts.is_empty() {
            return found;
        }
        let (pairs, length) = (self.pairs.as_slice(), bytes.len());
        // Each pair from `start` up to the byte `checked` may be in a secret.
        let (mut start, mut checked) = (0, 0);
        while start < length {
            let last = (start + self.shortest).min(length) - 1;
            let (mut at, known) = (last, checked.max(start));
            while at > known && pairs[pair(bytes[at - 1], bytes[at])] & INSIDE != 0 {
                at -= 1;
            }
            checked = last;
            if at > known {
                start = at;
                continue;
            }
            if last == start || pairs[pair(bytes[start], bytes[start + 1])] & FIRST != 0 {
                self.match_at(bytes, start, &mut found);
            } else if bytes.get(start..=start + RUN).is_some_and(|run| run[..RUN] == run[1..]) {
                start += RUN - 1;
            }
            start += 1;
        }
        found
    }

    fn match_at(&self, bytes: &[u8], start: usize, found: &mut Matches) {
        // The next byte, how many characters came before it, and the texts that start with those.
        let mut readings = BTreeSet::from([(start, 0, 0, self.texts.len())]);
        while let Some((at, depth, mut from, to)) = readings.pop_first() {
            if self.texts[from].len() == depth {
                found.whole.push(start..at);
                from += 1;
            }
            let rest = &bytes[at..];
            while from < to {
                let character = self.texts[from][depth];
                let until = from + self.texts[from..to].partition_point(|t| t[depth] == character);
                for spelling in self.spellings[&character].iter().map(String::as_bytes) {
                    let common = spelling.len().min(rest.len());
                    if !rest[..common].eq_ignore_ascii_case(&spelling[..common]) {
                        continue;
                    }
                    if common == spelling.len() {
                        readings.insert((at + common, depth + 1, from, until));
                    } else {
                        found.unfinished = found.unfinished.min(start);
                    }
                }
                from = until;
            }
        }
    }
}

/// Folds case, and some other bytes with it, which only makes more pairs look possible.
#[inline(always)]
fn pair(first: u8, second: u8) -> usize {
    ((first | 0x20) as usize) << 8 | (second | 0x20) as usize
}
