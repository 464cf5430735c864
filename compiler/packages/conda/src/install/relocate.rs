//! Changes the folder that a file was built in to the prefix.

use memchr::memmem;
use rattler_conda_types::package::FileMode;

use super::PREFIX;

/// `None` if the prefix does not fit.
pub(super) fn relocate(mut bytes: Vec<u8>, placeholder: &str, mode: FileMode) -> Option<Vec<u8>> {
    let shortest = if mode == FileMode::Binary { PREFIX.len() } else { 1 };
    if placeholder.len() < shortest {
        return None;
    }
    // UTF-8, and the wide strings of little-endian processors.
    for width in if placeholder.is_ascii() { &[1, 2, 4][..] } else { &[1] } {
        let widen = |text: &str| -> Vec<u8> {
            text.bytes().flat_map(|byte| [byte, 0, 0, 0].into_iter().take(*width)).collect()
        };
        let (from, to) = (widen(placeholder), widen(PREFIX));
        match mode {
            FileMode::Text => bytes = replace(&bytes, &from, &to),
            FileMode::Binary => replace_in_strings(&mut bytes, &from, &to, *width),
        }
    }
    Some(bytes)
}

fn replace(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (mut changed, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(bytes, from) {
        changed.extend_from_slice(&bytes[done..at]);
        changed.extend_from_slice(to);
        done = at + from.len();
    }
    changed.extend_from_slice(&bytes[done..]);
    changed
}

/// Pads each C string at its end, so that no offset in the file moves.
fn replace_in_strings(bytes: &mut [u8], from: &[u8], to: &[u8], width: usize) {
    let (finder, mut rest) = (memmem::Finder::new(from), bytes);
    while let Some(start) = finder.find(rest) {
        let after = rest[start + from.len()..].chunks_exact(width);
        let tail = after.take_while(|unit| unit.iter().any(|byte| *byte != 0)).count() * width;
        let string;
        (string, rest) = rest[start..].split_at_mut(from.len() + tail);
        let changed = replace(string, from, to);
        string.fill(0);
        string[..changed.len()].copy_from_slice(&changed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "/old/prefix/x";

    #[test]
    fn a_binary_keeps_its_length_and_its_other_strings_their_places() {
        let before = format!("\x7fELF\0-L{OLD}/lib:{OLD}/lib64\0next\0{OLD}");
        let after =
            "\x7fELF\0-L/opt/conda/lib:/opt/conda/lib64\0\0\0\0\0\0\0next\0/opt/conda\0\0\0";
        for width in [1, 2, 4] {
            let widen = |text: &str| -> Vec<u8> {
                text.chars().flat_map(|c| (c as u32).to_le_bytes()[..width].to_vec()).collect()
            };
            assert_eq!(relocate(widen(&before), OLD, FileMode::Binary).unwrap(), widen(after));
        }
    }

    #[test]
    fn only_text_can_grow() {
        let grown = relocate("#!/old/bin/sh /old".into(), "/old", FileMode::Text);
        assert_eq!(grown.unwrap(), b"#!/opt/conda/bin/sh /opt/conda");
        assert_eq!(relocate("/old\0".into(), "/old", FileMode::Binary), None);
        assert_eq!(relocate("text".into(), "", FileMode::Text), None);
    }
}
