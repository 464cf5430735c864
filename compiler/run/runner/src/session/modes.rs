//! What a program has set in its terminal beside the text, and what it asks the terminal.

use std::collections::BTreeMap;

use anstyle_parse::{Params, Perform};

/// kitty keeps no more either.
const MOST_KEYBOARD_MODES: usize = 8;
const LONGEST_TITLE: usize = 256;
/// A terminal that got this mode with no end would show nothing more.
const WHOLE_FRAMES: u16 = 2026;

/// It is given only what the filter has passed, which bounds these lists.
#[derive(Default)]
pub(super) struct Modes {
    pub title: Option<String>,
    /// The one that the last byte has completed.
    pub query: Option<Query>,
    /// The first and last rows that scroll.
    pub region: Option<[u16; 2]>,
    /// In the order of their last changes, since one mouse mode replaces another.
    private: Vec<(u16, bool)>,
    alternate_screen: Option<u16>,
    /// kitty's stacks, for the main screen and the alternate one. The first of each was not pushed.
    keyboard: [Vec<u16>; 2],
    /// The last sequence of each other kind.
    others: BTreeMap<&'static str, String>,
}

/// Those that programs wait for. Before any other, they ask for the terminal's kind as well.
#[derive(Clone, Copy)]
pub(super) enum Query {
    Status,
    Cursor { is_private: bool },
    Kind,
    Version,
    Size,
    Mode(u16),
}

impl Modes {
    pub(super) fn is_on_alternate_screen(&self) -> bool {
        self.alternate_screen.is_some()
    }

    /// What takes a terminal that shows the main screen to the one in use, with its keyboard mode.
    pub(super) fn switching(&self) -> String {
        let keyboard = |stack: &[u16]| {
            let steps = stack.iter().enumerate().map(|step| match step {
                (0, 0) => String::new(),
                (0, flags) => format!("\x1b[={flags}u"),
                (_, flags) => format!("\x1b[>{flags}u"),
            });
            String::from_iter(steps)
        };
        let [main, alternate] = &self.keyboard;
        let switch = |mode| format!("\x1b[?{mode}h{}", keyboard(alternate));
        keyboard(main) + &self.alternate_screen.map(switch).unwrap_or_default()
    }

    /// What sets all the rest, and leaves the cursor where it is.
    pub(super) fn setting(&self) -> String {
        let private = self.private.iter();
        let private =
            private.map(|(mode, is_on)| format!("\x1b[?{mode}{}", if *is_on { 'h' } else { 'l' }));
        let region = self.region.map(|[top, bottom]| format!("\x1b7\x1b[{top};{bottom}r\x1b8"));
        let title = self.title.as_ref().map(|title| format!("\x1b]2;{title}\x07"));
        private.chain(self.others.values().cloned()).chain(region).chain(title).collect()
    }

    fn set_private(&mut self, mode: u16, is_on: bool) {
        match mode {
            47 | 1047 | 1049 => self.alternate_screen = is_on.then_some(mode),
            // Setting the origin moves the cursor.
            6 | WHOLE_FRAMES => {}
            _ => {
                self.private.retain(|(other, _)| *other != mode);
                self.private.push((mode, is_on));
            }
        }
    }

    fn change_keyboard(&mut self, mark: u8, number: u16, how: Option<u16>) {
        let stack = &mut self.keyboard[usize::from(self.alternate_screen.is_some())];
        if stack.is_empty() {
            stack.push(0);
        }
        let top = stack.len() - 1;
        match (mark, how) {
            (b'>', _) => stack.push(number),
            (b'<', _) => stack.truncate(stack.len().saturating_sub(number.max(1).into())),
            (_, Some(2)) => stack[top] |= number,
            (_, Some(3)) => stack[top] &= !number,
            _ => stack[top] = number,
        }
        if stack.len() > MOST_KEYBOARD_MODES {
            stack.remove(1);
        }
    }
}

impl Perform for Modes {
    fn csi_dispatch(&mut self, parameters: &Params, marks: &[u8], _: bool, action: u8) {
        let numbers = Vec::from_iter(parameters.iter().flatten().copied());
        match (marks, action, &numbers[..]) {
            (b"?", b'h' | b'l', modes) => {
                modes.iter().for_each(|mode| self.set_private(*mode, action == b'h'));
            }
            (&[mark @ (b'>' | b'<' | b'=')], b'u', [number, rest @ ..]) => {
                self.change_keyboard(mark, *number, rest.first().copied());
            }
            (b">", b'm', [4]) => _ = self.others.remove("keys"),
            (b">", b'm', [4, level]) => _ = self.others.insert("keys", format!("\x1b[>4;{level}m")),
            (b" ", b'q', [shape]) => _ = self.others.insert("cursor", format!("\x1b[{shape} q")),
            (b"", b'r', [top, bottom]) => self.region = Some([*top, *bottom]),
            (b"", b'r', _) => self.region = None,

            (b"", b'n', [5]) => self.query = Some(Query::Status),
            (_, b'n', [6]) => self.query = Some(Query::Cursor { is_private: !marks.is_empty() }),
            (b"", b'c', _) => self.query = Some(Query::Kind),
            (b">", b'c', _) => self.query = Some(Query::Version),
            (b"", b't', [18]) => self.query = Some(Query::Size),
            (b"?$", b'p', [mode]) => self.query = Some(Query::Mode(*mode)),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, action: u8) {
        match (marks, action) {
            (b"", b'=') => _ = self.others.insert("keypad", "\x1b=".into()),
            (b"", b'>') => _ = self.others.remove("keypad"),
            (b"", b'c') => *self = Self { title: self.title.take(), ..Self::default() },
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, fields: &[&[u8]], _: bool) {
        if let [b"0" | b"2", words @ ..] = fields {
            let text = words.join(&b';');
            let title =
                String::from_iter(String::from_utf8_lossy(&text).chars().take(LONGEST_TITLE));
            self.title = Some(title).filter(|title| !title.is_empty());
        }
    }
}
