//! The secrets that the guest must never see, and their masking in a stream of bytes.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::search::{Matches, Secrets};
use crate::spelling::{SHORTEST_PART, encodings};

/// Replaces each byte of a secret, so that no length in a header, a frame or a file changes.
const MASK: u8 = b'*';
/// A shorter value occurs by chance, so masking it would damage downloads and give it away.
const SHORTEST_DISTINCT: usize = 8;
/// How many bytes of an unfinished line are held back, and for how long.
const LINE_TAIL: usize = 4096;
const PAUSE: Duration = Duration::from_millis(100);

/// Every value that the gateway has added to a request, earlier ones too.
#[derive(Clone, Default)]
pub(crate) struct Withheld(Arc<RwLock<Sets>>);

#[derive(Default)]
struct Sets {
    distinct: Secrets,
    all: Secrets,
}

/// Masks one stream. Bytes go in with `push`, and come out by the `take` methods.
#[derive(Default)]
pub(crate) struct MaskingStream {
    withheld: Withheld,
    masks_short_values: bool,
    waiting: Vec<u8>,
    /// How many of those belong to a secret whose start has gone out.
    covered: usize,
    /// When the unfinished line stops waiting. It runs from the first wait since anything went out.
    pause: Option<Instant>,
    /// All that waits may be the start of a secret.
    has_paused: bool,
}

impl Withheld {
    /// `sent` is the header value around `secret`. It tells a short secret from an ordinary word.
    pub(crate) fn add(&self, secret: &str, sent: &str) {
        let mut sets = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let secret = secret.trim();
        // A server may repeat only the token of `Token abc`, `user:abc` or `session=abc`.
        let parts = secret.split([' ', ':', '=', ';']).filter(|part| part.len() >= SHORTEST_PART);
        let around = (secret.len() < SHORTEST_DISTINCT).then_some(sent);
        sets.all.add(secret);
        for text in parts.chain(around).chain([secret]) {
            // Many servers read a header's bytes as Latin-1.
            let plain = [text.into(), text.bytes().map(char::from).collect()];
            for form in encodings(text.as_bytes()).into_iter().chain(plain) {
                if form.len() >= SHORTEST_DISTINCT {
                    sets.distinct.add(&form);
                    sets.all.add(&form);
                }
            }
        }
    }

    pub(crate) fn is_in(&self, bytes: &[u8]) -> bool {
        !self.search(bytes, true).whole.is_empty()
    }

    /// The most bytes that a secret can take.
    pub(crate) fn longest(&self) -> u64 {
        self.0.read().unwrap_or_else(PoisonError::into_inner).all.longest as u64
    }

    pub(crate) fn stream(&self, masks_short_values: bool) -> MaskingStream {
        MaskingStream { withheld: self.clone(), masks_short_values, ..MaskingStream::default() }
    }

    fn search(&self, bytes: &[u8], with_short_values: bool) -> Matches {
        let sets = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if with_short_values { &sets.all } else { &sets.distinct }.search(bytes)
    }
}

impl MaskingStream {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.waiting.extend_from_slice(bytes);
        self.has_paused = false;
    }

    /// What arrives next, or `None` if it is time for [`MaskingStream::take_safe`] first.
    pub(crate) async fn unless_paused<T>(&mut self, next: impl Future<Output = T>) -> Option<T> {
        if self.waiting.is_empty() || self.has_paused {
            self.pause = None;
            return Some(next.await);
        }
        timeout_at(*self.pause.get_or_insert_with(|| Instant::now() + PAUSE), next).await.ok()
    }

    /// Returns whole lines, while bytes keep coming. If only the start of a secret were held back,
    /// a guest that has its guesses echoed could learn the secret from the sizes of the pieces.
    pub(crate) fn take_lines(&mut self) -> Vec<u8> {
        let tail = self.waiting.iter().rev().take(LINE_TAIL);
        let lines = self.waiting.len() - tail.take_while(|byte| !byte.is_ascii_control()).count();
        self.take(|found| found.unfinished.min(lines))
    }

    /// After a [`PAUSE`]: all but what may be the start of a secret.
    pub(crate) fn take_safe(&mut self) -> Vec<u8> {
        self.has_paused = true;
        self.take(|found| found.unfinished)
    }

    /// At the end of a body or a message.
    pub(crate) fn take_all(&mut self) -> Vec<u8> {
        let length = self.waiting.len();
        self.take(|_| length)
    }

    fn take(&mut self, length: impl Fn(&Matches) -> usize) -> Vec<u8> {
        let found = self.withheld.search(&self.waiting, self.masks_short_values);
        let length = length(&found);
        let rest = self.waiting.split_off(length);
        let mut taken = std::mem::replace(&mut self.waiting, rest);
        taken[..self.covered.min(length)].fill(MASK);
        for secret in found.whole.iter().filter(|secret| secret.start < length) {
            taken[secret.start..secret.end.min(length)].fill(MASK);
            self.covered = self.covered.max(secret.end);
        }
        self.covered = self.covered.saturating_sub(length);
        self.pause = self.pause.filter(|_| taken.is_empty());
        taken
    }
}
