//! A regular expression that approves commands, as the globs that rules judge.
//!
//! The globs are approximate: each is taken from the start of a command, a class of
//! characters becomes `*`, and a look-around is dropped.

use std::iter::Peekable;
use std::str::Chars;

use super::SettingsBuilder;
use crate::Span;

const MAX_BYTES: usize = 2_000;
const MAX_DEPTH: usize = 8;
const MAX_GLOBS: usize = 256;
/// Marks where `$` and `\b` stood, until a glob is complete.
const END: char = '\0';
const BOUNDARY: char = '\u{1}';

pub(super) fn allow(builder: &mut SettingsBuilder, span: Span, regex: &str) {
    let globs = (regex.len() <= MAX_BYTES).then(|| choices(&mut regex.chars().peekable(), 0));
    let Some(globs) = globs.flatten() else {
        let message = "this pattern is too intricate for envc to tell what it approves".into();
        builder.unread(span, "pattern", message, "split it into simpler patterns");
        return;
    };
    for glob in globs {
        builder.allow_command(span, &finish(&glob));
    }
}

fn finish(glob: &str) -> String {
    let glob = match glob.split_once(END) {
        Some((whole, _)) => whole.to_owned(),
        // A lone word is taken for a whole program's name.
        None if glob.ends_with(BOUNDARY) || !glob.contains([' ', '/', '*']) => format!("{glob} *"),
        None => format!("{glob}*"),
    };
    let mut letters = Vec::from_iter(glob.replace(&format!("{BOUNDARY}*"), " *").chars());
    letters.retain(|next| *next != BOUNDARY);
    letters.dedup_by(|next, last| next == last && matches!(*next, '*' | ' '));
    letters.into_iter().collect()
}

/// Reads to the end of a group or of the text.
fn choices(rest: &mut Peekable<Chars>, depth: usize) -> Option<Vec<String>> {
    let (mut done, mut open) = (Vec::new(), vec![String::new()]);
    while let Some(next) = rest.next() {
        let mut atom = match next {
            ')' => break,
            '^' => continue,
            '|' => {
                done.append(&mut open);
                open.push(String::new());
                continue;
            }
            '(' if depth < MAX_DEPTH => group(rest, depth)?,
            '(' => return None,
            '[' => {
                while let Some(inner) = rest.next().filter(|inner| *inner != ']') {
                    if inner == '\\' {
                        rest.next();
                    }
                }
                vec!["*".to_owned()]
            }
            '\\' => vec![String::from(match rest.next()? {
                's' => ' ',
                'b' => BOUNDARY,
                'd' => '0',
                'S' | 'w' | 'W' | 'D' => '*',
                other => other,
            })],
            // A lone dot is nearly always meant as one, as in a file's name.
            '.' if matches!(rest.peek(), Some('*' | '+' | '{')) => vec!["*".to_owned()],
            '$' => vec![String::from(END)],
            other => vec![String::from(other)],
        };
        if let Some(count) = rest.next_if(|next| matches!(*next, '?' | '*' | '+' | '{')) {
            if count == '{' {
                rest.find(|next| *next == '}')?;
            }
            rest.next_if_eq(&'?');
            if matches!(count, '?' | '*') && atom != ["*"] {
                atom.push(String::new());
            }
        }
        if done.len() + open.len() * atom.len() > MAX_GLOBS {
            return None;
        }
        let ends = &atom;
        open = Vec::from_iter(
            open.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}"))),
        );
    }
    done.append(&mut open);
    Some(done)
}

fn group(rest: &mut Peekable<Chars>, depth: usize) -> Option<Vec<String>> {
    let is_look_around = rest.next_if_eq(&'?').is_some() && rest.next()? != ':';
    let inner = choices(rest, depth + 1)?;
    Some(if is_look_around { vec![String::new()] } else { inner })
}
