//! Splits a script, a Makefile or a justfile into simple commands.
//!
//! [`crate::shell`] says what a script runs. A launcher needs what that leaves out: the place and
//! the quotes of each word, arrays, and the variables of `make` and `just` in the midst of shell.

use std::ops::Range;

/// Each quote or here-document that never ends costs a pass over the rest of the text.
const MAX_FAULTS: usize = 16;
const MAX_NESTING: usize = 4;

pub(super) type Place = Range<usize>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Shell,
    Make,
    Just,
}

pub(super) struct Word {
    pub place: Place,
    /// What is between the brackets of `name=(…)`.
    pub items: Option<Vec<Place>>,
}

pub(super) enum Statement {
    Command(Vec<Word>),
    /// A variable of `make` or `just`.
    Definition {
        name: Place,
        appends: bool,
        value: Place,
    },
}

#[derive(Default)]
pub(super) struct Statements {
    pub all: Vec<Statement>,
    pub comments: Vec<Place>,
    /// Where something starts that never ends.
    pub faults: Vec<usize>,
}

impl Statements {
    pub(super) fn parse(text: &str, dialect: Dialect) -> Self {
        let mut parsed = Self::default();
        if dialect == Dialect::Shell {
            parsed.shell(text, 0, 0);
            return parsed;
        }
        let mut start = 0;
        while start < text.len() {
            // Each line of a Makefile has a shell of its own, but a recipe of `just` may be a script.
            let is_joined = |at: usize| {
                text[..at].ends_with('\\')
                    || (dialect == Dialect::Just && text[at + 1..].starts_with([' ', '\t', '\n']))
            };
            let mut ends = text[start..].match_indices('\n').map(|(at, _)| start + at);
            let end = ends.find(|at| !is_joined(*at)).unwrap_or(text.len());
            match definition(&text[..end], start, dialect) {
                Some(definition) => parsed.all.push(definition),
                None => parsed.shell(&text[..end], start, 0),
            }
            start = end + 1;
        }
        parsed
    }

    /// Reads `text` from `at` to its end.
    fn shell(&mut self, text: &str, mut at: usize, depth: usize) {
        let (mut words, mut in_array, mut is_target) = (Vec::<Word>::new(), false, false);
        let mut after_document = None;
        while let Some(&byte) = text.as_bytes().get(at).filter(|_| self.faults.len() < MAX_FAULTS) {
            let rest = &text[at..];
            at += match byte {
                b' ' | b'\t' | b'\r' => 1,
                b'\\' if rest.starts_with("\\\n") => 2,
                b'#' => {
                    let length = rest.find('\n').unwrap_or(rest.len());
                    self.comments.push(at..at + length);
                    length
                }
                b'<' | b'>' => {
                    if after_document.is_none() && starts_document(rest) {
                        after_document = document_length(rest).map(|length| at + length);
                        self.faults.extend(after_document.is_none().then_some(at));
                    }
                    // The number of a file descriptor is no argument.
                    let is_number = |it: &Word| text[it.place.clone()].parse::<u8>().is_ok();
                    if words.last().is_some_and(|last| last.place.end == at && is_number(last)) {
                        words.pop();
                    }
                    is_target = true;
                    rest.len() - rest.trim_start_matches(['<', '>', '&']).len()
                }
                b'(' if text[..at].ends_with('=') && !words.is_empty() => {
                    in_array = true;
                    if let Some(name) = words.last_mut() {
                        name.items = Some(Vec::new());
                    }
                    1
                }
                _ if in_array && is_separator(byte) => {
                    in_array = byte != b')';
                    1
                }
                _ if is_separator(byte) => {
                    self.end(&mut words);
                    is_target = false;
                    let next = after_document.take_if(|_| byte == b'\n');
                    next.map_or(1, |next| next.saturating_sub(at).max(1))
                }
                _ => {
                    let length = length(rest, false).unwrap_or_else(|| {
                        self.faults.push(at);
                        rest.find('\n').unwrap_or(rest.len())
                    });
                    let place = at..at + length;
                    self.substitutions(text, &place, depth);
                    match words.last_mut().and_then(|last| last.items.as_mut()) {
                        _ if std::mem::take(&mut is_target) => {}
                        Some(items) if in_array => items.push(place),
                        _ => words.push(Word { place, items: None }),
                    }
                    length
                }
            };
        }
        self.end(&mut words);
    }

    /// Reads the commands in a word such as `id=$(docker run …)`.
    fn substitutions(&mut self, text: &str, word: &Place, depth: usize) {
        let mut at = word.start;
        while depth < MAX_NESTING
            && let Some(start) = text[at..word.end].find("$(").map(|found| at + found)
            && let Some(length) = length(&text[start..word.end], true)
        {
            at = start + length;
            if [" run", " create"].iter().any(|verb| text[start..at].contains(verb)) {
                self.shell(&text[..at - 1], start + 2, depth + 1);
            }
        }
    }

    fn end(&mut self, words: &mut Vec<Word>) {
        if !words.is_empty() {
            self.all.push(Statement::Command(std::mem::take(words)));
        }
    }
}

/// The line from `start` to the end of `text`, if it defines a variable.
fn definition(text: &str, start: usize, dialect: Dialect) -> Option<Statement> {
    let line = text[start..].trim_start();
    let is_indented = text[start..].starts_with('\t');
    let line = ["export ", "override "].iter().find_map(|it| line.strip_prefix(it)).unwrap_or(line);
    let after = line.trim_start_matches(is_in_name);
    let name = text.len() - line.len()..text.len() - after.len();
    // In a recipe, `name=value` is the shell's.
    if name.is_empty() || (is_indented && !after.starts_with(' ')) {
        return None;
    }
    let operators: &[&str] =
        if dialect == Dialect::Just { &[":="] } else { &["=", ":=", "::=", "?=", "+="] };
    let after = after.trim_start_matches([' ', '\t']);
    let value = operators.iter().find_map(|operator| after.strip_prefix(operator))?;
    let start = text.len() - value.len();
    let length = value.find(" #").unwrap_or(value.len());
    Some(Statement::Definition {
        name,
        appends: after.starts_with('+'),
        value: start..start + length,
    })
}

pub(super) fn is_in_name(next: char) -> bool {
    next.is_ascii_alphanumeric() || next == '_' || next == '-'
}

fn is_separator(byte: u8) -> bool {
    b" \t\r\n;&|()<>".contains(&byte)
}

/// The places of the words in `text`, whatever separates them.
pub(super) fn words(text: &str) -> Vec<Place> {
    let (mut words, mut at) = (Vec::new(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        if is_separator(byte) || text[at..].starts_with("\\\n") {
            at += 1;
            continue;
        }
        let end = length(&text[at..], false).map_or(text.len(), |length| at + length);
        words.push(at..end);
        at = end;
    }
    words
}

/// The length of the word that `text` starts with, or else of its first group, such as `$(…)`.
/// `None` if a quote or a bracket is never closed.
pub(super) fn length(text: &str, is_group: bool) -> Option<usize> {
    let (bytes, mut open, mut at) = (text.as_bytes(), Vec::<u8>::new(), 0);
    let mut has_documents = true;
    while let Some(&byte) = bytes.get(at) {
        match (open.last().copied(), byte, bytes.get(at + 1).copied()) {
            (Some(closer), ..) if closer == byte => _ = open.pop(),
            (Some(b'\''), ..) => {}
            (_, b'\\', _) => at += 1,
            (_, b'$', Some(bracket @ (b'(' | b'{'))) => {
                open.push(if bracket == b'(' { b')' } else { b'}' });
                at += 1;
            }
            (_, b'`', _) => open.push(byte),
            (Some(b'"'), ..) => {}
            (Some(b'}'), b'\'', _) if open.ends_with(b"\"}") => {}
            (_, b'"' | b'\'', _) => open.push(byte),
            (Some(b')'), b'(', _) => open.push(b')'),
            (Some(b')'), b'#', _) if bytes[at - 1].is_ascii_whitespace() => {
                at += text[at..].find('\n').unwrap_or(0);
            }
            (Some(b')'), b'<', _) if has_documents && starts_document(&text[at..]) => {
                let length = document_length(&text[at..]);
                has_documents = length.is_some();
                at += length.unwrap_or(1) - 1;
            }
            (None, b'{', Some(b'{')) => {
                open.extend(b"}}");
                at += 1;
            }
            (None, ..) if is_separator(byte) => return Some(at),
            _ => {}
        }
        at += 1;
        if is_group && open.is_empty() {
            break;
        }
    }
    open.is_empty().then_some(text.ceil_char_boundary(at.min(text.len())))
}

fn starts_document(text: &str) -> bool {
    let tag =
        text.strip_prefix("<<").map(|rest| rest.trim_start_matches(['-', ' ', '\\', '\'', '"']));
    tag.is_some_and(|tag| {
        tag.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    })
}

/// From `<<` to the end of the line that ends the here-document.
fn document_length(text: &str) -> Option<usize> {
    let tag = text.trim_start_matches(['<', '-', ' ', '\\', '\'', '"']);
    let tag = tag.split(|next| !is_in_name(next)).next()?;
    let mut length = 0;
    text.split_inclusive('\n').find_map(|line| {
        length += line.len();
        (line.trim() == tag).then_some(length)
    })
}
