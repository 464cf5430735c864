//! Finds the passwords that common commands take under no telling name.
//!
//! The text is a whole file of any format, which may be broken, so a command in it is read both as
//! shell and as the items of a list or the words of a sentence.

use std::ops::Range;

use envc_schema::shell::Script;

/// Programs, and the flag that gives them a password.
const FLAGS: &[(&[&str], &str)] = &[
    (&["curl"], "-u"),
    (&["curl"], "--user"),
    (&["login", "mongo", "mongosh", "sshpass"], "-p"),
    (&["mariadb", "mysql", "mysqladmin", "mysqldump"], "-p"),
    (&["redis-cli"], "-a"),
    (&["sqlcmd"], "-P"),
];

/// How far from a program's name its password is sought.
const MAX_COMMAND: usize = 400;

/// How many commands of one file are also given to the shell parser.
const MAX_PARSED: usize = 256;

/// Where such passwords lie in `text`.
pub fn in_commands(text: &str) -> impl Iterator<Item = Range<usize>> {
    let window = |start: usize| &text[start..text.floor_char_boundary(start + MAX_COMMAND)];
    let commands = crate::secrets::words(text).flat_map(move |word| {
        let name = &text[word.clone()];
        // Most mentions of a program have no such flag.
        let flags =
            FLAGS.iter().filter(move |it| it.0.contains(&name) && window(word.end).contains(it.1));
        let echo = (name == "chpasswd").then(|| {
            let start = text.floor_char_boundary(word.start.saturating_sub(MAX_COMMAND));
            let echo = start + text[start..word.start].rfind("echo ")?;
            Some((echo, &text[echo..word.start], name, None))
        });
        flags
            .map(move |it| (word.start, window(word.start), name, Some(it.1)))
            .chain(echo.flatten())
    });
    commands.enumerate().filter_map(|(count, (start, command, program, flag))| {
        let listed = password(items(command), program, flag);
        let listed = listed.map(|it| (it.as_ptr().addr() - command.as_ptr().addr(), it.len()));
        let words =
            (count < MAX_PARSED).then(|| shell_words(command)).flatten().unwrap_or_default();
        let parsed = password(words.iter().map(String::as_str), program, flag).and_then(|value| {
            let from = command.find(flag.unwrap_or(":"))?;
            Some((from + command[from..].find(value)?, value.len()))
        });
        let (at, length) = parsed.into_iter().chain(listed).max_by_key(|(_, length)| *length)?;
        let is_written = length > 0 && !command[at..].starts_with(['$', '-']);
        is_written.then_some(start + at..start + at + length)
    })
}

/// With no flag, the words are those of `echo user:password`.
fn password<'a>(
    mut words: impl Iterator<Item = &'a str>,
    program: &str,
    flag: Option<&str>,
) -> Option<&'a str> {
    let after_user = |login: &'a str| Some(login.split_once(':')?.1);
    let Some(flag) = flag else { return words.find_map(after_user) };
    let value = match words.find_map(|word| word.strip_prefix(flag))? {
        // A bare `-p` makes these ask.
        "" if program.starts_with("mysql") || program == "mariadb" => return None,
        "" => words.next()?,
        attached => attached,
    };
    if program == "curl" { after_user(value) } else { Some(value) }
}

/// The words of the command that `text` starts with. Its line may end inside a string of the file.
fn shell_words(text: &str) -> Option<Vec<String>> {
    let joined = text.replace("\\\n", " ");
    let line = joined.lines().next()?.trim_end_matches([' ', '|']);
    let strings = ['"', '\''].map(|quote| Some(line.rsplit_once(quote)?.0.replace("\\\"", "\"")));
    let mut readings = [Some(line.to_owned())].into_iter().chain(strings).flatten();
    let is_first = |words: &Vec<String>| words.first().is_some_and(|it| text.starts_with(it));
    readings
        .find_map(|it| Script::parse(&it).commands.into_iter().map(|it| it.words).find(is_first))
}

/// The words up to the end of the command, whether blanks or a list's commas part them.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let is_end = |at: &usize| match text.as_bytes()[*at] {
        b'\n' => !text[..*at].trim_end().ends_with(['\\', ',']),
        b'&' | b'|' | b';' => text[at + 1..].starts_with([' ', '&', '|']),
        _ => false,
    };
    let pieces =
        text[..(0..text.len()).find(is_end).unwrap_or(text.len())].split([' ', '\t', '\n', ',']);
    let words =
        pieces.map(|piece| piece.trim_matches(|c: char| c.is_whitespace() || "\"'\\]".contains(c)));
    words.filter(|word| !word.is_empty())
}
