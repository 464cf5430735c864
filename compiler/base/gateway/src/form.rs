//! Finds a `_method` field in a form, from which many servers take the request's method.

use percent_encoding::percent_decode;

/// No spelling of the name, and no header that gives it, needs more.
const LONGEST_KEPT: usize = 1024;

/// Reads a form as it streams by.
pub(crate) struct Form {
    is_multipart: bool,
    /// The name or the line so far. `None` within a value.
    current: Option<Vec<u8>>,
}

impl Form {
    /// `None` if the body is no form. Some servers take a body with no type for one.
    pub(crate) fn new(content_types: &[String]) -> Option<Self> {
        let kind = content_types.join(",").to_lowercase();
        let is_multipart = kind.contains("multipart/");
        (is_multipart || kind.contains("x-www-form-urlencoded") || kind.trim().is_empty())
            .then(|| Self { is_multipart, current: Some(Vec::new()) })
    }

    /// Whether such a field's name ends in this piece.
    pub(crate) fn finds_method(&mut self, piece: &[u8]) -> bool {
        piece.iter().any(|byte| self.ends_method(*byte))
    }

    fn ends_method(&mut self, byte: u8) -> bool {
        match (self.is_multipart, byte, &mut self.current) {
            (true, b'\n', _) => {
                return self.current.replace(Vec::new()).is_some_and(|line| names_method(&line));
            }
            (false, b'&' | b';', _) => self.current = Some(Vec::new()),
            (false, b'=', _) => return self.current.take().is_some_and(|name| is_method(&name)),
            (_, _, Some(text)) if text.len() < LONGEST_KEPT => {
                text.push(byte);
                if matches!(text.as_slice(), b" " | b"+" | b"%20") {
                    text.clear();
                }
            }
            _ => {}
        }
        false
    }
}

/// PHP reads a dot in a name as `_`, and skips leading spaces.
pub(crate) fn is_method(escaped_name: &[u8]) -> bool {
    let name = percent_decode(escaped_name).decode_utf8_lossy().replace('+', " ");
    name.trim().replace('.', "_").eq_ignore_ascii_case("_method")
}

fn names_method(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line).to_lowercase();
    let Some(rest) = line.strip_prefix("content-disposition") else { return false };
    let mut parameters = rest.split(';').filter_map(|parameter| parameter.split_once('='));
    // What was cut off could name it.
    line.len() >= LONGEST_KEPT
        || parameters.any(|(key, value)| {
            key.trim() == "name" && is_method(value.replace(['"', '\'', '\\'], "").as_bytes())
        })
}
