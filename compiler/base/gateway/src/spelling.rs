//! The ways in which a server may write a secret when it repeats it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

/// The text as a whole in hexadecimal and in base64.
pub fn encodings(text: &[u8]) -> Vec<String> {
    let mut all = vec![text.iter().map(|byte| format!("{byte:02x}")).collect()];
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        all.push(engine.encode(text));
        // Within a longer text, less the characters that its neighbours have a part in.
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
