//! Request paths in one spelling, so that the gateway and the server read the same path.

use percent_encoding::{percent_decode, percent_encode_byte};

/// Servers and the proxies before them may each decode once.
const MOST_DECODINGS: usize = 4;

/// Folds escapes, backslashes, `//` and dot segments.
///
/// A path that servers read in different ways even then has no normal form.
pub(crate) fn normalise(path: &str) -> Option<String> {
    let spelled = respell(path.strip_prefix('/')?);
    let mut segments = Vec::new();
    for segment in spelled.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    if matches!(spelled.rsplit('/').next(), Some("" | "." | "..")) {
        segments.push("");
    }
    let normal = format!("/{}", segments.join("/"));
    has_one_reading(&normal).then_some(normal)
}

/// Decodes what needs no escape and escapes what needs one. Also for patterns.
pub(crate) fn respell(path: &str) -> String {
    let is_unreserved = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let (mut rest, mut spelled) = (path.as_bytes(), String::new());
    while let Some(&first) = rest.first() {
        let escaped = rest.get(..3).map(|three| percent_decode(three).collect::<Vec<_>>());
        let (byte, length) = match escaped.as_deref() {
            Some(&[byte]) => (byte, 3),
            _ => (if first == b'\\' { b'/' } else { first }, 1),
        };
        if is_unreserved(byte) || (length == 1 && b"/!$&'()*+,;=:@".contains(&byte)) {
            spelled.push(byte.into());
        } else {
            spelled.push_str(percent_encode_byte(byte));
        }
        rest = &rest[length..];
    }
    spelled
}

/// An escaped slash alone is fine: npm and GitLab put one in names.
fn has_one_reading(path: &str) -> bool {
    let mut decoded = path.as_bytes().to_vec();
    for _ in 0..MOST_DECODINGS {
        decoded = percent_decode(&decoded).collect();
    }
    let is_settled = percent_decode(&decoded).eq(decoded.iter().copied());
    let Ok(text) = String::from_utf8(decoded) else { return false };
    let is_dots =
        |segment: &str| segment.contains('.') && segment.trim_matches(['.', ' ']).is_empty();
    is_settled
        && !text.contains(|c: char| c.is_control() || ";?#".contains(c))
        && !text.contains("%u")
        && !text.split(['/', '\\']).any(is_dots)
}
