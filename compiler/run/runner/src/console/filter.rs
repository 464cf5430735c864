//! The list of what a guest may send to a terminal: text, and sequences that draw it.
//!
//! Only whole sequences and valid UTF-8 come out, so the terminal cannot parse the output in
//! another way than this did. A query is listed only if the guest cannot put text in its reply.

use std::collections::BTreeSet;

use anstyle_parse::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
const LONGEST_CONTROL_SEQUENCE: usize = 256;
const LONGEST_STRING: usize = 8 << 10;
const LINK_SCHEMES: [&str; 3] = ["http://", "https://", "mailto:"];
const END_LINK: &str = "\x1b]8;;\x1b\\";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

pub(crate) struct Filter {
    parser: Parser,
    judge: Judge,
}

#[derive(Default)]
struct Judge {
    /// Otherwise a reply or a mouse report would go to the user's shell.
    reads_replies: bool,
    allowed: Vec<u8>,
    /// The ASCII of the sequence under way, since the parser reads an absent number as 0.
    sequence: Vec<u8>,
    length: usize,
    /// The sequences that undo what the guest has set.
    undo: BTreeSet<String>,
    /// The mode that has switched to the alternate screen.
    alternate_screen: Option<u16>,
    /// How many keyboard modes the guest has pushed on the main screen, and on the alternate one.
    keyboard_modes: [u16; 2],
    has_asked: bool,
    status_requests: usize,
}

/// What a private mode does.
enum Mode {
    Draws { is_usually_on: bool },
    SwitchesScreen,
    ChangesKeys,
    SendsReports,
}

fn private_mode(number: u16) -> Option<Mode> {
    Some(match number {
        // Wrapping, and the cursor.
        7 | 25 => Mode::Draws { is_usually_on: true },
        // Reverse video, origin, blinking, reverse wrapping, margins, whole frames, graphemes.
        5 | 6 | 12 | 45 | 69 | 2026 | 2027 => Mode::Draws { is_usually_on: false },
        47 | 1047 | 1049 => Mode::SwitchesScreen,
        // Arrows, the keypad, the forms of mouse reports, the wheel, bracketed paste.
        1 | 66 | 1005 | 1006 | 1007 | 1015 | 1016 | 2004 => Mode::ChangesKeys,
        // The mouse, focus, the colour scheme, the window's size.
        9 | 1000 | 1002 | 1003 | 1004 | 2031 | 2048 => Mode::SendsReports,
        _ => return None,
    })
}

impl Filter {
    pub(crate) fn new(reads_replies: bool) -> Self {
        Self { parser: Parser::default(), judge: Judge { reads_replies, ..Judge::default() } }
    }

    /// What is allowed of `bytes`. A sequence that is not yet whole waits for the next call.
    pub(crate) fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        let Self { parser, judge } = self;
        for byte in bytes.iter().copied() {
            judge.length = judge.length.saturating_add(1);
            let is_too_long = judge.length > LONGEST_STRING;
            if is_too_long && byte >= b' ' && judge.sequence.starts_with(b"\x1b]") {
                // The parser would keep all of it.
                continue;
            }
            if !is_too_long && !judge.sequence.is_empty() && (b' '..=b'~').contains(&byte) {
                judge.sequence.push(byte);
            }
            parser.advance(judge, byte);
            if byte == ESCAPE {
                (judge.sequence, judge.length) = (vec![ESCAPE], 0);
            }
        }
        std::mem::take(&mut judge.allowed)
    }

    /// What puts the terminal back as it was.
    pub(crate) fn undoing(&self) -> Vec<u8> {
        let Judge { undo, alternate_screen, keyboard_modes: [main, alternate], .. } = &self.judge;
        let pop = |count: u16| if count > 0 { format!("\x1b[<{count}u") } else { String::new() };
        let leave = match alternate_screen {
            Some(mode) => format!("{}\x1b[?{mode}l", pop(*alternate)),
            None if *alternate > 0 => format!("\x1b[?1049h{}\x1b[?1049l", pop(*alternate)),
            None => String::new(),
        };
        String::from_iter([&leave, &pop(*main)].into_iter().chain(undo).map(String::as_str)).into()
    }

    /// How often the guest asked for the terminal's status. `None` if it asked for nothing at all,
    /// so that no reply or report can be on its way.
    pub(crate) fn status_requests(&self) -> Option<usize> {
        self.judge.has_asked.then_some(self.judge.status_requests)
    }
}

impl Judge {
    fn write(&mut self, text: &str) {
        self.allowed.extend(text.as_bytes());
    }

    fn undo_with(&mut self, sequence: &str) -> bool {
        self.undo.insert(sequence.into());
        true
    }

    fn undo_if(&mut self, is_changed: bool, sequence: &str) -> bool {
        self.undo.remove(sequence);
        !is_changed || self.undo_with(sequence)
    }

    fn ask(&mut self) -> bool {
        self.has_asked |= self.reads_replies;
        self.reads_replies
    }

    fn allows_control(&mut self, marks: &[u8], action: u8, numbers: &[u16]) -> bool {
        let first = numbers.first().copied().unwrap_or(0);
        let screen = usize::from(self.alternate_screen.is_some());
        match (marks, action, numbers) {
            // Moving, inserting, erasing, scrolling and repeating.
            (b"", b'@'..=b'M' | b'P' | b'S' | b'X' | b'Z' | b'`' | b'a' | b'b', _)
            | (b"", b'd'..=b'f' | b's' | b'u', _)
            // With more numbers, this one tracks the mouse.
            | (b"", b'T', [_])
            | (b"?", b'J' | b'K', _)
            | (b"!", b'p', _) => true,
            // Restoring the cursor can bring a colour back, so this is never taken off the list.
            (b"", b'm', _) => numbers == [0] || self.undo_with("\x1b[0m"),
            (b"", b'r', _) => self.undo_with("\x1b7\x1b[r\x1b8"),
            (b"", b'g', _) => self.undo_with("\x1b[?5W"),
            (b"", b'h' | b'l', [4]) => self.undo_if(action == b'h', "\x1b[4l"),
            (b" ", b'q', [_]) => self.undo_if(first != 0, "\x1b[0 q"),

            (b"", b'n', [5]) => {
                self.status_requests += 1;
                self.ask()
            }
            // The cursor's place, the colour scheme, the terminal's kind, version, size and modes.
            (b"", b'n', [6])
            | (b"?", b'n', [6 | 996])
            | (b"" | b">", b'c', [0])
            | (b">", b'q', [0])
            | (b"", b't', [14 | 16 | 18])
            | (b"?", b'u', [0]) => self.ask(),
            (b"?$", b'p', [mode]) => private_mode(*mode).is_some() && self.ask(),

            // xterm's and kitty's ways to tell more keys apart. kitty also reports releases.
            (b">", b'm', [4] | [4, _]) => self.reads_replies && self.undo_with("\x1b[>4m"),
            (b"=", b'u', _) => self.ask() && self.undo_with("\x1b[=0u"),
            (b">", b'u', [_]) if self.reads_replies => {
                self.keyboard_modes[screen] = self.keyboard_modes[screen].saturating_add(1);
                self.ask()
            }
            (b"<", b'u', [_]) if self.reads_replies => {
                let pushed = &mut self.keyboard_modes[screen];
                *pushed = pushed.saturating_sub(first.max(1));
                true
            }
            _ => false,
        }
    }

    fn allows_mode(&mut self, number: u16, is_on: bool) -> bool {
        let is_usually_on = match private_mode(number) {
            Some(Mode::Draws { is_usually_on }) => is_usually_on,
            Some(Mode::SwitchesScreen) => {
                self.alternate_screen = is_on.then_some(number);
                return true;
            }
            Some(Mode::ChangesKeys) if self.reads_replies => false,
            Some(Mode::SendsReports) if self.reads_replies => {
                self.has_asked |= is_on;
                false
            }
            _ => return false,
        };
        let undo = format!("\x1b[?{number}{}", if is_usually_on { 'h' } else { 'l' });
        self.undo_if(is_on != is_usually_on, &undo)
    }

    fn allows_string(&mut self, fields: &[&str]) -> bool {
        let is_index = |text: &&str| text.bytes().all(|it| it.is_ascii_digit()) && text.len() <= 3;
        match fields {
            ["0" | "1" | "2", _, ..] => {
                if self.undo.insert(RESTORE_TITLE.into()) {
                    self.write(SAVE_TITLE);
                }
                true
            }
            ["8", _, ""] => self.undo_if(false, END_LINK),
            // Another scheme would start a program, or open a file of the host's.
            ["8", _, address, ..] => {
                LINK_SCHEMES.iter().any(|scheme| address.starts_with(scheme))
                    && self.undo_with(END_LINK)
            }
            ["4", index, colour] => is_index(index) && self.allows_colour(colour, "104"),
            // The text, the background and the cursor.
            [which @ ("10" | "11" | "12"), colour] => {
                self.allows_colour(colour, &format!("1{which}"))
            }
            ["104" | "110" | "111" | "112", indices @ ..] => indices.iter().all(is_index),
            _ => false,
        }
    }

    /// Only in digits, since a terminal might give a name back as it was written.
    fn allows_colour(&mut self, colour: &str, reset: &str) -> bool {
        match colour.strip_prefix("rgb:").or(colour.strip_prefix('#')) {
            Some(digits) => {
                digits.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'/')
                    && self.undo_with(&format!("\x1b]{reset}\x1b\\"))
            }
            None => colour == "?" && self.ask(),
        }
    }
}

impl Perform for Judge {
    fn print(&mut self, character: char) {
        self.sequence.clear();
        if !character.is_control() {
            self.write(character.encode_utf8(&mut [0; 4]));
        }
    }

    fn execute(&mut self, byte: u8) {
        // From the bell to the return, and the shifts between character sets.
        if matches!(byte, 0x07..=0x0d | 0x0f) || byte == 0x0e && self.undo_with("\x0f") {
            self.allowed.push(byte);
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], is_cut: bool, action: u8) {
        let sequence = std::mem::take(&mut self.sequence);
        let is_allowed = match (marks, action) {
            _ if is_cut => false,
            (b"", b'7' | b'8' | b'D' | b'E' | b'H' | b'M' | b'c') | (b"(" | b")", b'B') => true,
            (b"", b'=' | b'>') => self.reads_replies && self.undo_if(action == b'=', "\x1b>"),
            // Line drawing.
            (b"(", b'0') => self.undo_with("\x1b(B"),
            (b")", b'0') => self.undo_with("\x1b)B"),
            _ => false,
        };
        if is_allowed && self.length <= LONGEST_CONTROL_SEQUENCE {
            self.allowed.extend(sequence);
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, marks: &[u8], is_cut: bool, action: u8) {
        let sequence = std::mem::take(&mut self.sequence);
        let is_colour = marks.is_empty() && action == b'm';
        if is_cut
            || self.length > LONGEST_CONTROL_SEQUENCE
            || sequence.contains(&b':') && !is_colour
        {
            return;
        }
        let mut numbers = Vec::from_iter(parameters.iter().flatten().copied());
        if let (b"?", b'h' | b'l') = (marks, action) {
            numbers.retain(|number| self.allows_mode(*number, action == b'h'));
            if !numbers.is_empty() {
                let list = Vec::from_iter(numbers.iter().map(u16::to_string)).join(";");
                self.write(&format!("\x1b[?{list}{}", char::from(action)));
            }
        } else if self.allows_control(marks, action, &numbers) {
            self.allowed.extend(sequence);
        }
    }

    fn osc_dispatch(&mut self, fields: &[&[u8]], ends_with_bell: bool) {
        self.sequence.clear();
        let Ok(text) = String::from_utf8(fields.join(&b';')) else { return };
        if self.length <= LONGEST_STRING
            && !text.contains(char::is_control)
            && self.allows_string(&Vec::from_iter(text.split(';')))
        {
            self.write(&format!("\x1b]{text}{}", if ends_with_bell { "\x07" } else { "\x1b\\" }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same must come out wherever the writes end.
    fn passed(reads_replies: bool, bytes: &[u8]) -> String {
        let (whole, mut filter) =
            (Filter::new(reads_replies).pass(bytes), Filter::new(reads_replies));
        assert_eq!(Vec::from_iter(bytes.chunks(1).flat_map(|byte| filter.pass(byte))), whole);
        String::from_utf8(whole).unwrap()
    }

    const DRAWING: &str = "é✳\t\x07\x08\r\n\x1b[m\x1b[1;38;2;1;2;3m\x1b[4:3m\x1b[38:2::1:2:3m\x1b[;5H\
        \x1b[2J\x1b[?1049h\x1b[?25l\x1b[2;9r\x1b7\x1bM\x1b(0q\x1b(B\x1b[5 q\x1b[?2026h\
        \x1b]8;id=1;https://docs.example/a;b\x1b\\link\x1b]8;;\x07\x1b]11;#102030\x07";
    const ASKING: &str = "\x1b[6n\x1b[c\x1b[>c\x1b[>q\x1b[18t\x1b[?u\x1b[?2026$p\x1b]11;?\x1b\\\
        \x1b[?1002;1006h\x1b[?1004h\x1b[?2004h\x1b[?1h\x1b=\x1b[>1u\x1b[>4;2m";

    #[test]
    fn drawing_passes_unchanged_and_asking_only_if_the_guest_reads_the_reply() {
        assert_eq!(passed(false, DRAWING.as_bytes()), DRAWING);
        assert_eq!(passed(true, ASKING.as_bytes()), ASKING);
        assert_eq!(passed(false, ASKING.as_bytes()), "");
        assert_eq!(passed(true, b"\x1b[?1001;25;38h"), "\x1b[?25h");
    }

    #[test]
    fn what_is_not_listed_is_dropped() {
        let long = format!("\x1b]2;{}\x07\x1b[{}1m", "a".repeat(9000), "0".repeat(300));
        for sequence in [
            // The clipboard.
            &b"\x1b]52;c;aGk=\x07\x1b]52;c;?\x1b\\\x1b]052;c;?\x07\x1b]5\n2;c;?\x07"[..],
            b"\x1b]5522;type=read;\x1b\\\x1b[?5522h",
            // Replies with text in them.
            b"\x1b[21t\x1b[20t\x1b[021;0t\x1b[18;21t\x1b[18:21t\x1b[2\x001t\x1b[65557t\x05\x1bZ",
            b"\x1bP$qm\x1b\\\x1bP+q544e\x1b\\\x1b]50;?\x07\x1b]4;a b;?\x07\x1b]10;ls\x07\x1b[?77$p",
            b"\x1b[1;1;1;1;9;9*y\x1b[1;2;3;4;5T\x1b_Gi=1,a=q;\x1b\\",
            // Files, printing and programs.
            b"\x1b]1337;File=name=YQ==:YQ==\x07\x1b]5113;ac=send\x1b\\\x1bP@kitty-cmd{}\x1b\\\x18",
            b"\x1b[5i\x1b]7;file:///a\x07\x1b]9;7;a\x07\x1b]8;;file:///a\x07\x1b]8;;ssh://a\x07",
            // Through tmux and screen.
            b"\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\\x1bP\x1b]52;c;?\x07\x1b\\\x1bP1000p\x1b\\\x1b]83;a\x07",
            // The window, the keys and the encoding.
            b"\x1b[8;1;1t\x1b[2h\x1bP0;1|17/6c73\x1b\\\x1b%@\x1b G\x1b[?2l",
            // C1 controls, alone and in a string.
            b"\x90\x9b\x9d\x9c\xc2\x90\xc2\x9b\xc2\x9d\x1b]2;\xc2\x9c\xc2\x9b21t\x07\x1b]2;\x9c\x07",
            long.as_bytes(),
        ] {
            let text = passed(true, &[b"<", sequence, b">"].concat());
            assert_eq!(text, "<>", "{}", sequence.escape_ascii());
        }
    }

    #[test]
    fn no_control_comes_of_broken_text() {
        let text = passed(true, b"\xe0\x80\x9b]52\xc3\x1b[21t\xc0\x9b\x1b\x18[21t");
        assert!(!text.contains(char::is_control), "{text:?}");
    }

    #[test]
    fn what_is_left_on_is_undone() {
        let undoing = |text: &str| {
            let mut filter = Filter::new(true);
            filter.pass(text.as_bytes());
            (String::from_utf8(filter.undoing()).unwrap(), filter.status_requests())
        };
        assert_eq!(undoing("a\x1b[?2004h\x1b[?25l\x1b[?25h\x1b[?2004l"), (String::new(), None));
        assert_eq!(
            undoing("\x1b[>1u\x1b[?1049h\x1b[>1u\x1b[>3u\x1b[?1003h\x1b[8m\x1b[5n\x1b]2;a\x07"),
            ("\x1b[<2u\x1b[?1049l\x1b[<1u\x1b[0m\x1b[23;0t\x1b[?1003l".into(), Some(1))
        );
    }
}
