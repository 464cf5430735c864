//! Reads git's configuration syntax, without running git.

use std::iter::Peekable;
use std::str::Chars;

/// Each `section.key` in lower case, with its value. Subsections are dropped, so a conditional
/// include counts as an include.
pub(crate) fn parse(text: &str) -> Vec<(String, String)> {
    let mut input = text.chars().peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(&next) = input.peek() {
        if input.next_if_eq(&'[').is_some() {
            section = word(&mut input);
            rest(&mut input, ']');
        } else if next.is_ascii_alphabetic() {
            let name = format!("{section}.{}", word(&mut input));
            let assignment = rest(&mut input, '\n');
            let value = assignment.strip_prefix('=').unwrap_or_default().trim_start().into();
            settings.push((name, value));
        } else if next.is_whitespace() {
            input.next();
        } else {
            input.find(|character| *character == '\n');
        }
    }
    settings
}

fn word(input: &mut Peekable<Chars>) -> String {
    let letters = std::iter::from_fn(|| input.next_if(|c| c.is_ascii_alphanumeric() || *c == '-'));
    letters.collect::<String>().to_lowercase()
}

/// The text up to an unquoted `end`, without quotes, escapes and comments.
fn rest(input: &mut Peekable<Chars>, end: char) -> String {
    let (mut text, mut is_quoted) = (String::new(), false);
    while let Some(character) = input.next() {
        match character {
            '\\' => text.extend(input.next().filter(|escaped| *escaped != '\n')),
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => {
                input.find(|character| *character == '\n');
                break;
            }
            _ if character == '\n' || (character == end && !is_quoted) => break,
            _ => text.push(character),
        }
    }
    text.trim().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_every_spelling_of_a_setting() {
        let text = "# [a]\r\n[Core] HooksPath = \"my #hooks\" ; why\r\n\tbare\n\
                    [includeIf \"gitdir:[x]/\"]\npath=../a\\\nb\n;path=c";
        let found = Vec::from_iter(super::parse(text).into_iter().map(|(key, to)| key + "=" + &to));
        assert_eq!(found, ["core.hookspath=my #hooks", "core.bare=", "includeif.path=../ab"]);
    }
}
