//! Which parts of a secret count as secret, and how programs may encode them.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

/// A shorter line or word of a secret file is punctuation or a field name.
pub(crate) const SHORTEST_PART: usize = 16;

/// The whole secret and each long line of it, except for the markers of a PEM file.
pub fn secret_lines(secret: &[u8]) -> BTreeSet<&[u8]> {
    let lines = secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let is_marker = |line: &[u8]| line.starts_with(b"-----") && line.len() <= 64;
    let lines = lines.filter(|line| line.len() >= SHORTEST_PART && !is_marker(line));
    lines.chain([secret.trim_ascii()]).filter(|part| !part.is_empty()).collect()
}

/// The words of a secret file that look like keys. Unlike its lines, these leave out settings such
/// as `region = us-east-1`, which ordinary files also contain.
pub fn secret_tokens(secret: &str) -> impl Iterator<Item = &str> {
    let file = if secret.contains(['\n', '"']) { secret } else { "" };
    file.split(|c: char| c.is_whitespace() || "\"'=:,\\".contains(c)).filter(|word| {
        word.len() >= SHORTEST_PART
            && !word.starts_with(['/', '-'])
            && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    })
}

/// The whole text in hexadecimal and in base64.
pub fn encodings(text: &[u8]) -> Vec<String> {
    let mut all = vec![text.iter().map(|byte| format!("{byte:02x}")).collect()];
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        all.push(engine.encode(text));
        // Inside a longer text, without the characters that also encode its neighbours.
        for before in 0..3 {
            let encoded = engine.encode([&b"  "[..before], text].concat());
            let own = (before * 8).div_ceil(6)..(before + text.len()) * 8 / 6;
            all.extend(encoded.get(own).map(String::from));
        }
    }
    all
}

/// One character in URLs, JSON and HTML, in lower case. Encoders differ in which characters they
/// escape, so each is matched on its own. A URL or JSON may be within another, too.
pub(crate) fn spellings(character: char) -> BTreeSet<String> {
    let mut all = BTreeSet::from([character.to_string()]);
    for each in [character, character.to_ascii_uppercase()] {
        let (text, number) = (each.to_string(), u32::from(each));
        for start in ["%", "%25"] {
            all.insert(text.bytes().map(|byte| format!("{start}{byte:02x}")).collect());
        }
        for start in [r"\u", r"\\u"] {
            all.insert(text.encode_utf16().map(|unit| format!("{start}{unit:04x}")).collect());
        }
        all.extend([format!("&#{number};"), format!("&#{number:03};"), format!("&#x{number:x};")]);
    }
    let own: &[&str] = match character {
        '/' => &[r"\/", r"\\/", r"\\\/"],
        '"' => &[r#"\""#, r#"\\\""#, "&quot;"],
        '\\' => &[r"\\", r"\\\\"],
        '\'' => &[r"\'", "&apos;"],
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        ' ' => &["+"],
        '+' => &[" "],
        _ => &[],
    };
    all.extend(own.iter().map(ToString::to_string));
    all
}
