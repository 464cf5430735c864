//! Quotes: between a line and its words, where no operator has a meaning.
//!
//! Compose's `command` and a Dockerfile's arguments are split this way, and never reach a shell.

/// Splits at blanks outside quotes, and keeps the quotes.
pub(crate) fn split_quoted(line: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_separator = |next: char| {
        match (std::mem::take(&mut is_escaped), next, quote) {
            (true, ..) => return false,
            (_, _, None | Some('"')) if next == escape => is_escaped = true,
            (_, '"' | '\'', None) => quote = Some(next),
            _ if quote == Some(next) => quote = None,
            _ => {}
        }
        quote.is_none() && next.is_whitespace()
    };
    line.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// Splits at blanks, and removes the quotes. A `$` that is quoted or escaped becomes `dollar`.
pub(crate) fn split(line: &str, escape: char, dollar: &str) -> Vec<String> {
    let words = split_quoted(line, escape).into_iter();
    words.map(|word| unquote(word, None, escape, dollar, &mut |_| None)).collect()
}

/// Stands for the quotes that a here-document's text is in, which no character closes.
pub(super) const HERE_DOCUMENT: Option<char> = Some('<');

/// Removes the quotes from a word that starts inside `quote`. Wherever a substitution could start,
/// `substitute` is given the rest of the word, and may return what follows the substitution.
pub(super) fn unquote<'a>(
    word: &'a str,
    mut quote: Option<char>,
    escape: char,
    dollar: &str,
    substitute: &mut dyn FnMut(&'a str) -> Option<&'a str>,
) -> String {
    let (mut text, mut rest) = (String::new(), word.chars());
    loop {
        if let Some(after) = (quote != Some('\'')).then(|| substitute(rest.as_str())).flatten() {
            text.push_str(super::SUBSTITUTION);
            rest = after.chars();
            continue;
        }
        let Some(character) = rest.next() else { return text };
        let is_escaped = |next: &char| match quote {
            None => true,
            Some('\'') => false,
            Some(_) => ['"', '$', '`', escape].contains(next),
        };
        let escaped = rest.clone().next().filter(|next| character == escape && is_escaped(next));
        match (escaped.and_then(|_| rest.next()), character, quote) {
            (Some('$'), ..) | (None, '$', Some('\'')) => text.push_str(dollar),
            (Some(next), ..) => text.push(next),
            (None, '"' | '\'', None) => quote = Some(character),
            (None, '"' | '\'', _) if quote == Some(character) => quote = None,
            _ => text.push(character),
        }
    }
}

/// A line that a shell would split into `words`.
pub fn join(words: &[String]) -> String {
    let is_plain = |next: char| next.is_alphanumeric() || "-_./:=@%+,~${}".contains(next);
    let quote = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => shell_quoted(word),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// One word that a shell reads as `text`.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
