//! Hides secrets in text that is about to be shown or stored.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::secret_lines;
use crate::withheld::Withheld;

const MASK: &str = "[secret]";
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Knows every secret that its gateway has seen, refreshed ones included.
#[derive(Clone, Default)]
pub struct Masker {
    /// In lower case, since host and header names are folded before anyone sees them.
    secrets: Arc<RwLock<BTreeSet<String>>>,
    /// The secrets that the guest does not have.
    pub(crate) withheld: Withheld,
}

impl Masker {
    pub fn mask(&self, text: &str) -> String {
        let folded = text.to_ascii_lowercase();
        // Marked first and replaced after, so that overlapping secrets leave nothing of each other.
        let mut is_hidden = vec![false; text.len()];
        for secret in self.secrets.read().unwrap_or_else(PoisonError::into_inner).iter() {
            for (start, _) in folded.match_indices(secret.as_str()) {
                is_hidden[start..start + secret.len()].fill(true);
            }
        }
        let mut masked = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            if !is_hidden[at] {
                masked.push(character);
            } else if at == 0 || !is_hidden[at - 1] {
                masked.push_str(MASK);
            }
        }
        masked
    }

    pub(crate) fn finds_secret(&self, bytes: &[u8]) -> bool {
        let text = String::from_utf8_lossy(bytes);
        self.mask(&text) != text || self.withheld.is_in(bytes)
    }

    pub(crate) fn learn(&self, secret: &str) {
        let secret = secret.trim();
        let encoded = utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
        let forms = [secret, &encoded].into_iter().flat_map(|form| secret_lines(form.as_bytes()));
        let mut secrets = self.secrets.write().unwrap_or_else(PoisonError::into_inner);
        secrets.extend(forms.map(|form| String::from_utf8_lossy(form).to_ascii_lowercase()));
    }

    /// Learns the token in a header such as `Bearer TOKEN`.
    pub(crate) fn learn_authorization(&self, header: &str) {
        let token = header.split_once(' ').map_or(header, |(_, token)| token);
        self.learn(token);
        self.withheld.add(token, header);
    }

    /// Returns the header value for basic authentication, and learns its secrets.
    pub(crate) fn basic(&self, user: &str, password: &str) -> String {
        let pair = format!("{user}:{password}");
        let encoded = BASE64_STANDARD.encode(&pair);
        // A user with no password is a token.
        for (secret, sent) in [
            (if password.is_empty() { user } else { password }, pair),
            (encoded.trim_end_matches('='), format!("Basic {encoded}")),
        ] {
            self.learn(secret);
            self.withheld.add(secret, &sent);
        }
        format!("Basic {encoded}")
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Masker").finish_non_exhaustive()
    }
}
