//! The holder's copy of a task's screen, from which a terminal that attaches is drawn.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::modes::{Modes, Query};
use super::wire::Size;
use crate::console::filter::Filter;

/// Lines that have scrolled off the top.
const HISTORY: usize = 1000;
/// The emulator cannot wrap a wide character on a smaller screen, and a larger one costs memory.
const SMALLEST: u16 = 2;
const LARGEST: u16 = 1000;

pub(super) struct Screen {
    filter: Filter,
    parser: anstyle_parse::Parser,
    modes: Modes,
    emulator: vt100::Parser,
    size: Size,
}

impl Screen {
    pub(super) fn new(size: Size) -> Self {
        let (parser, modes) = Default::default();
        Self { filter: Filter::new(true), parser, modes, emulator: emulator(size), size }
    }

    pub(super) fn title(&self) -> Option<String> {
        self.modes.title.clone()
    }

    pub(super) fn size(&self) -> Size {
        self.size
    }

    /// Gives what a client is to show, in whole sequences so that it can attach between any two
    /// calls, and the replies that a terminal would send to it.
    pub(super) fn draw(&mut self, output: &[u8]) -> (Vec<u8>, String) {
        let (shown, mut replies, mut drawn) = (self.filter.pass(output), String::new(), 0);
        for (at, byte) in shown.iter().enumerate() {
            self.parser.advance(&mut self.modes, *byte);
            if let Some(query) = self.modes.query.take() {
                self.emulate(&shown[drawn..=at]);
                drawn = at + 1;
                replies += &self.reply(query);
            }
        }
        self.emulate(&shown[drawn..]);
        (shown, replies)
    }

    /// The bytes are the guest's. If they break the emulator, that costs the copy and not the task.
    fn emulate(&mut self, bytes: &[u8]) {
        if catch_unwind(AssertUnwindSafe(|| self.emulator.process(bytes))).is_err() {
            self.emulator = emulator(self.size);
        }
    }

    fn reply(&self, query: Query) -> String {
        let screen = self.emulator.screen();
        let ((rows, columns), (row, column)) = (screen.size(), screen.cursor_position());
        match query {
            Query::Status => "\x1b[0n".into(),
            Query::Cursor { is_private } => {
                let mark = if is_private { "?" } else { "" };
                format!("\x1b[{mark}{};{}R", row + 1, columns.min(column + 1))
            }
            // A VT220 with colour, which any terminal that attaches can stand in for.
            Query::Kind => "\x1b[?62;22c".into(),
            Query::Version => "\x1b[>1;0;0c".into(),
            Query::Size => format!("\x1b[8;{rows};{columns}t"),
            Query::Mode(mode) => format!("\x1b[?{mode};0$y"),
        }
    }

    pub(super) fn resize(&mut self, size: Size) {
        if std::mem::replace(&mut self.size, size) == size {
            return;
        }
        let (rows, columns) = bounded(size);
        self.modes.region = None;
        // The emulator would cut the last lines off, where a terminal scrolls the first away.
        let (row, column) = self.emulator.screen().cursor_position();
        let excess = (row + 1).saturating_sub(rows);
        let scroll = if excess > 0 { format!("\x1b[{excess}S") } else { String::new() };
        self.emulate(format!("\x1b[r{scroll}\x1b[{};{}H", row - excess + 1, column + 1).as_bytes());
        self.emulator.screen_mut().set_size(rows, columns);
    }

    /// What makes a terminal of this size look the same. What that showed is scrolled away.
    pub(super) fn picture(&self) -> Vec<u8> {
        let paint = || {
            let mut main = self.main_screen();
            let mut picture = history(&mut main).concat();
            picture.extend("\n".repeat(usize::from(main.size().0) - 1).bytes());
            picture.extend(main.contents_formatted());
            picture
        };
        let mut picture = or_nothing(paint);
        picture.extend(self.modes.switching().bytes());
        if self.modes.is_on_alternate_screen() {
            picture.extend(or_nothing(|| self.emulator.screen().contents_formatted()));
        }
        picture.extend(self.modes.setting().bytes());
        picture
    }

    /// The main screen and its history as lines, for a terminal of any size.
    pub(super) fn transcript(&self) -> String {
        let write = || {
            let mut main = self.main_screen();
            let mut lines = history(&mut main);
            let rows = Vec::from_iter(main.rows(0, main.size().1));
            let used = rows.iter().rposition(|row| !row.is_empty()).map_or(0, |last| last + 1);
            lines.extend(top_lines(&main, used));
            lines.concat()
        };
        String::from_utf8_lossy(&or_nothing(write)).into()
    }

    fn main_screen(&self) -> vt100::Screen {
        let mut copy = emulator(self.size);
        *copy.screen_mut() = self.emulator.screen().clone();
        if copy.screen().alternate_screen() {
            copy.process(b"\x1b[?1049l");
        }
        copy.screen().clone()
    }
}

fn or_nothing(paint: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    catch_unwind(AssertUnwindSafe(paint)).unwrap_or_default()
}

fn bounded(size: Size) -> (u16, u16) {
    (size.rows.clamp(SMALLEST, LARGEST), size.columns.clamp(SMALLEST, LARGEST))
}

fn emulator(size: Size) -> vt100::Parser {
    let (rows, columns) = bounded(size);
    vt100::Parser::new(rows, columns, HISTORY)
}

fn history(screen: &mut vt100::Screen) -> Vec<Vec<u8>> {
    screen.set_scrollback(HISTORY);
    let mut lines = Vec::new();
    for back in (1..=screen.scrollback()).rev() {
        screen.set_scrollback(back);
        lines.extend(top_lines(screen, 1));
    }
    screen.set_scrollback(0);
    lines
}

/// As text and styles only. The emulator's own form moves the cursor, for one place on a screen.
fn top_lines(screen: &vt100::Screen, count: usize) -> Vec<Vec<u8>> {
    let line = |row: u16| {
        let cells = Vec::from_iter((0..LARGEST).map_while(|column| screen.cell(row, column)));
        let used = cells.iter().rposition(|cell| cell.has_contents()).map_or(0, |last| last + 1);
        let (mut line, mut last) = (String::new(), PLAIN.to_owned());
        for cell in cells[..used].iter().filter(|cell| !cell.is_wide_continuation()) {
            let style = style(cell);
            if style != last {
                line += &style;
                last = style;
            }
            line += if cell.has_contents() { cell.contents() } else { " " };
        }
        line += if last == PLAIN { "" } else { PLAIN };
        line += if screen.row_wrapped(row) { "" } else { "\r\n" };
        line.into_bytes()
    };
    (0..LARGEST).take(count).map(line).collect()
}

const PLAIN: &str = "\x1b[0m";

fn style(cell: &vt100::Cell) -> String {
    let colour = |colour: vt100::Color, base: u8| match colour {
        vt100::Color::Default => String::new(),
        vt100::Color::Idx(index @ ..8) => format!(";{}", base + index),
        vt100::Color::Idx(index) => format!(";{};5;{index}", base + 8),
        vt100::Color::Rgb(red, green, blue) => format!(";{};2;{red};{green};{blue}", base + 8),
    };
    let effects = [
        (cell.bold(), ";1"),
        (cell.dim(), ";2"),
        (cell.italic(), ";3"),
        (cell.underline(), ";4"),
        (cell.inverse(), ";7"),
    ];
    let effects = String::from_iter(effects.into_iter().filter(|it| it.0).map(|it| it.1));
    format!("\x1b[0{effects}{}{}m", colour(cell.fgcolor(), 30), colour(cell.bgcolor(), 40))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Size = Size { rows: 3, columns: 10, pixels: [0, 0] };

    #[test]
    fn a_picture_restores_both_screens_and_the_modes_and_asks_nothing() {
        let mut screen = Screen::new(SMALL);
        screen.draw(b"1\r\n2\r\n3\r\n4\x1b]2;a;b\x07\x1b]52;c;?\x07\x1b[6n\x1b[>1u\x1b[?1049h");
        screen.draw(b"\x1b[>3u\x1b[>5u\x1b[<u\x1b[?2004h\x1b[>4;2m\x1b[2;3Hfull");
        let picture = String::from_utf8(screen.picture()).unwrap();
        for part in ["\x1b[>1u\x1b[?1049h\x1b[>3u", "\x1b[?2004h", "\x1b[>4;2m", "\x1b]2;a;b\x07"] {
            assert!(picture.contains(part), "no {part:?} in {picture:?}");
        }
        assert!(!picture.contains("52;") && !picture.contains(">5u"), "{picture:?}");

        let mut other = Screen::new(SMALL);
        assert_eq!(other.draw(picture.as_bytes()).1, "");
        assert_eq!(other.emulator.screen().contents(), "\n  full");
        assert_eq!(other.transcript(), "1\r\n2\r\n3\r\n4\r\n");
    }

    #[test]
    fn each_query_is_answered_as_of_its_place_in_the_output() {
        let (_, replies) = Screen::new(SMALL).draw(b"ab\x1b[6n\r\nc\x1b[6n\x1b[?u\x1b[c\x1b[5n");
        assert_eq!(replies, "\x1b[1;3R\x1b[2;2R\x1b[?62;22c\x1b[0n");
    }

    #[test]
    fn a_smaller_terminal_keeps_the_last_lines() {
        let mut screen = Screen::new(SMALL);
        screen.draw(b"1\r\n\x1b[31m2\x1b[m\r\n3");
        screen.resize(Size { rows: 2, ..SMALL });
        assert_eq!(screen.emulator.screen().contents(), "2\n3");
        assert_eq!(screen.transcript(), "1\r\n\x1b[0;31m2\x1b[0m\r\n3\r\n");
    }
}
