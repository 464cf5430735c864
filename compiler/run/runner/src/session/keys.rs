//! Finds the key that detaches in what the user types, whichever keyboard mode the guest has set.

/// Agents, shells and editors leave it alone, since a terminal would turn it into SIGQUIT.
pub const DETACH_KEY: &str = "Ctrl-\\";

const PLAIN: u8 = 0x1c;
const ESCAPE: u8 = 0x1b;
const BACKSLASH: &str = "92";
const CONTROL: u16 = 4;
/// Caps Lock and Num Lock, which kitty reports among the modifiers.
const LOCKS: u16 = 64 | 128;
const LONGEST_SEQUENCE: usize = 48;

#[derive(Default)]
pub(super) struct Keys {
    /// The one under way. It is not held back, since Escape alone must reach the guest at once.
    sequence: Vec<u8>,
    is_pasting: bool,
}

impl Keys {
    /// If the key is in `typed`, how many bytes come before it.
    pub(super) fn find(&mut self, typed: &[u8]) -> Option<usize> {
        for (at, byte) in typed.iter().copied().enumerate() {
            match byte {
                PLAIN if !self.is_pasting => return Some(at),
                ESCAPE => self.sequence = vec![ESCAPE],
                _ if self.sequence.is_empty() => {}
                b'[' | b'0'..=b';' if self.sequence.len() < LONGEST_SEQUENCE => {
                    self.sequence.push(byte);
                }
                _ => {
                    let sequence = std::mem::take(&mut self.sequence);
                    let Some(numbers) = sequence.strip_prefix(b"\x1b[") else { continue };
                    match (str::from_utf8(numbers).unwrap_or_default(), byte) {
                        ("200", b'~') => self.is_pasting = true,
                        ("201", b'~') => self.is_pasting = false,
                        (numbers, _) if !self.is_pasting && is_the_key(numbers, byte) => {
                            return Some(at.saturating_sub(sequence.len()));
                        }
                        _ => {}
                    }
                }
            }
        }
        None
    }
}

fn is_the_key(numbers: &str, action: u8) -> bool {
    let (keys, modifiers) = match (&Vec::from_iter(numbers.split(';'))[..], action) {
        // xterm's form, and kitty's.
        (&["27", modifiers, keys], b'~') | (&[keys, modifiers, ..], b'u') => (keys, modifiers),
        _ => return false,
    };
    // kitty may add the shifted key, and the one that has this place on a US keyboard.
    let is_backslash = keys.split(':').step_by(2).any(|key| key == BACKSLASH);
    let (modifiers, event) = modifiers.split_once(':').unwrap_or((modifiers, "1"));
    let held = modifiers.parse::<u16>().map(|number| number.saturating_sub(1) & !LOCKS);
    is_backslash && held == Ok(CONTROL) && event == "1"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_in_each_mode_and_across_reads() {
        for key in ["\x1c", "\x1b[27;5;92~", "\x1b[92;5u", "\x1b[92;133:1u", "\x1b[1098::92;5u"] {
            let typed = format!("a\x1b[A{key}b");
            assert_eq!(Keys::default().find(typed.as_bytes()), Some(4), "{key:?}");
            let mut keys = Keys::default();
            assert!(typed.as_bytes().chunks(1).any(|byte| keys.find(byte).is_some()), "{key:?}");
        }
    }

    #[test]
    fn other_keys_releases_and_pasted_text_are_the_guests() {
        let mut keys = Keys::default();
        let typed = "\\\x1b[92u\x1b[92;7u\x1b[92;5:3u\x1b[93;5u\x1b[27;2;92~[92;5u\
            \x1b[200~\x1c\x1b[92;5u\x1b[201~";
        assert_eq!(keys.find(typed.as_bytes()), None);
        assert_eq!(keys.find(b"\x1c"), Some(0));
    }
}
