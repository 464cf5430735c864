//! Makes users' text safe to print.

use std::ops::Range;

use envc_facts::secrets;

pub(crate) const MASK: &str = "********";
/// A message may quote a name of any length.
const MAX_BYTES: usize = 2_000;

/// `text` with its secrets masked and its invisible characters spelled out.
pub fn text(text: &str) -> String {
    let masks: Vec<_> = secrets::find(text).into_iter().map(|secret| secret.range).collect();
    let end = text.floor_char_boundary(MAX_BYTES);
    shown(text, 0..end, &masks) + if end < text.len() { "…" } else { "" }
}

/// Like [`text`], for a part of `text` whose secrets are at `masks`. Each becomes one [`MASK`].
pub(crate) fn shown(text: &str, part: Range<usize>, masks: &[Range<usize>]) -> String {
    let whole = &text[part.clone()];
    if masks.is_empty() && whole.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'[') {
        return whole.into();
    }
    let (mut shown, mut was_masked) = (String::with_capacity(whole.len()), false);
    for (at, character) in whole.char_indices() {
        let is_masked = masks.iter().any(|mask| mask.contains(&(part.start + at)));
        match character {
            _ if is_masked && was_masked => {}
            _ if is_masked => shown.push_str(MASK),
            '\t' => shown.push_str("    "),
            // GitHub's runner obeys `##[command]` anywhere in a line of a job's log.
            '[' if shown.ends_with("##") => shown.extend(character.escape_unicode()),
            _ if is_invisible(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
        was_masked = is_masked;
    }
    shown
}

fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{AD}' | '\u{61C}' | '\u{200B}'..='\u{200F}' | '\u{2028}'..='\u{202E}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{FEFF}' | '\u{E0000}'..='\u{E007F}')
}
