//! Between a command line and its words.

use super::tree::{Node, Value};

/// Splits at blanks, minding quotes. A `$` that is quoted or escaped becomes `dollar`.
pub(super) fn split(line: &str, escape: char, dollar: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        if quote.is_none() && character.is_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        let is_escaped = |next: &char| match quote {
            None => true,
            Some('"') => ['"', '$', escape].contains(next),
            Some(_) => false,
        };
        let escaped = if character == escape { characters.next_if(is_escaped) } else { None };
        match (escaped, character, quote) {
            (Some('$'), ..) | (None, '$', Some('\'')) => word.push_str(dollar),
            (Some(next), ..) => word.push(next),
            (None, '"' | '\'', None) => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
    }
    words.extend(word);
    words
}

/// A line that a shell would split into `words`.
pub(super) fn join(words: &[String]) -> String {
    let quote = |word: &String| {
        let is_plain = |next: char| next.is_alphanumeric() || "-_./:=@%+,~${}".contains(next);
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            shell_quoted(word)
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The words of a command that is written as a string or as a list.
pub(super) fn words(command: &Node) -> Vec<String> {
    match &command.value {
        Value::Text(line) => split(&line.written(), '\\', "$"),
        _ => command.items().iter().filter_map(|word| Some(word.text()?.written())).collect(),
    }
}

/// The same command as a shell line.
pub(super) fn line(command: &Node) -> String {
    command.text().map_or_else(|| join(&words(command)), |line| line.written())
}

/// One word that a shell reads as `text`.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
