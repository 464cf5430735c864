//! Finds the passwords that common commands take under no telling name.

use std::ops::Range;

/// A program, and the flag that gives it a password.
const FLAGS: &[(&str, &str)] = &[
    ("curl", "-u"),
    ("curl", "--user"),
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mongo", "-p"),
    ("mongosh", "-p"),
    ("mysql", "-p"),
    ("mysqladmin", "-p"),
    ("mysqldump", "-p"),
    ("redis-cli", "-a"),
    ("sqlcmd", "-P"),
    ("sshpass", "-p"),
];

/// How far from a program's name its password is sought.
const MAX_COMMAND: usize = 400;

/// Where such passwords lie in `text`.
pub fn in_commands(text: &str) -> impl Iterator<Item = Range<usize>> {
    let found = crate::secrets::words(text).flat_map(move |word| {
        let name = &text[word.clone()];
        let flags = FLAGS.iter().filter(move |(program, _)| *program == name);
        let piped = (name == "chpasswd").then(|| piped_login(text, word.start)).flatten();
        flags.filter_map(move |(_, flag)| after_flag(text, word.end, name, flag)).chain(piped)
    });
    found.filter(|range| !range.is_empty() && !text[range.clone()].starts_with(['$', '-']))
}

fn after_flag(text: &str, from: usize, program: &str, flag: &str) -> Option<Range<usize>> {
    // Most mentions of a program have no such flag, and need not be parted into words.
    if !text[from..text.floor_char_boundary(from + MAX_COMMAND)].contains(flag) {
        return None;
    }
    let mut words = arguments(text, from);
    let word = words.find(|word| text[word.clone()].starts_with(flag))?;
    let value = match word.len() > flag.len() {
        true => word.start + flag.len()..word.end,
        // A bare `-p` makes these ask.
        false if program.starts_with("mysql") || program == "mariadb" => return None,
        false => words.next()?,
    };
    if program == "curl" { after_user(text, value) } else { Some(value) }
}

/// The words from `from` to the end of the command, whether a shell or a list parts them.
fn arguments(text: &str, from: usize) -> impl Iterator<Item = Range<usize>> {
    let rest = &text[from..text.floor_char_boundary(from + MAX_COMMAND)];
    let is_end = |at: usize| match rest.as_bytes()[at] {
        b'\n' => !rest[..at].trim_end().ends_with(['\\', ',']),
        b'&' | b'|' | b';' => rest[at + 1..].starts_with([' ', '&', '|']),
        _ => false,
    };
    let rest = &rest[..(0..rest.len()).find(|at| is_end(*at)).unwrap_or(rest.len())];
    let mut start = from;
    rest.split_inclusive([' ', '\t', '\n', ',']).filter_map(move |piece| {
        let is_wrapping = |c: char| c.is_whitespace() || "\"'\\,]".contains(c);
        let word = piece.trim_start_matches(is_wrapping);
        let at = start + piece.len() - word.len();
        start += piece.len();
        (!word.is_empty()).then(|| at..at + word.trim_end_matches(is_wrapping).len())
    })
}

/// In `echo user:password | chpasswd`, which ends at `end`.
fn piped_login(text: &str, end: usize) -> Option<Range<usize>> {
    let start = text.floor_char_boundary(end.saturating_sub(MAX_COMMAND));
    let echo = start + text[start..end].rfind("echo ")?;
    arguments(&text[..end], echo).find_map(|word| after_user(text, word))
}

fn after_user(text: &str, login: Range<usize>) -> Option<Range<usize>> {
    Some(login.start + text[login.clone()].find(':')? + 1..login.end)
}
