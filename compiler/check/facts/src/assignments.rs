//! Finds the values that are given to secret-like names, in any of the formats that envc quotes.

use std::ops::Range;

use crate::secrets::{mentions_secret, words};

/// How far back a name's line is searched for what stands before it.
const MAX_LEAD: usize = 200;

/// A value under a secret-like name.
pub struct Assignment<'a> {
    pub name: &'a str,
    /// Without its quotes.
    pub value: Range<usize>,
    /// What stands before the name on its line.
    pub lead: &'a str,
    /// A colon stands between the two, as in YAML and JSON but also in prose.
    pub has_colon: bool,
}

/// `NAME=value`, `NAME: value`, `NAME "value"`, `ENV NAME value`, `--name value`, `Bearer value`.
pub fn assignments(text: &str) -> impl Iterator<Item = Assignment<'_>> {
    let mut done = 0;
    words(text).filter_map(move |word| {
        let (name, after) = (&text[word.clone()], &text[word.end..]);
        if word.start < done
            || !(name == "Bearer" || mentions_secret(name) || is_escaped(name, after))
        {
            return None;
        }
        let before =
            &text[text.floor_char_boundary(word.start.saturating_sub(MAX_LEAD))..word.start];
        let lead = before.rsplit('\n').next().unwrap_or_default();
        let (value, range) = value_after(lead, name, after)?;
        let start = text.len() - value.len();
        done = start + range.end;
        let is_written = !range.is_empty() && !is_reference(&value[range.clone()]);
        let has_colon = text[word.end..start].contains(':');
        is_written.then(|| Assignment { name, value: start + range.start..done, lead, has_colon })
    })
}

/// Escapes would hide a token's format, but not its value from a reader.
fn is_escaped(name: &str, after: &str) -> bool {
    let line = after.strip_prefix("=\"").and_then(|value| value.split(['"', '\n']).next());
    is_variable(name) && line.is_some_and(|line| line.contains("\\u{") || line.ends_with('\\'))
}

fn is_variable(name: &str) -> bool {
    name == name.to_uppercase()
}

/// `${NAME}` and the like, with no default that could be the secret itself.
fn is_reference(value: &str) -> bool {
    let inner = value.trim_end().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inner.is_some_and(|inner| {
        let scopes = ["localEnv:", "containerEnv:", "env:"];
        let name = scopes.iter().find_map(|scope| inner.strip_prefix(scope)).unwrap_or(inner);
        let rest = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        ["", ":", "-", ":-"].contains(&rest) || rest.starts_with(":?")
    })
}

/// The text from the value on, and where in it the value lies.
fn value_after<'a>(lead: &str, name: &str, after: &'a str) -> Option<(&'a str, Range<usize>)> {
    let unquoted = after.strip_prefix(['"', '\'']).unwrap_or(after);
    let spaced = unquoted.trim_start_matches([' ', '\t']);
    let opener = lead.trim().to_uppercase();
    let is_flag = name.starts_with("--");
    let (value, takes_line) = if let Some(value) = spaced.strip_prefix(':') {
        (value, value.starts_with([' ', '\t', '\n']))
    } else if let Some(value) = spaced.strip_prefix('=') {
        (value, ["", "-", "EXPORT"].contains(&opener.as_str()))
    } else if is_flag && let Some(value) = spaced.strip_prefix(',') {
        (value.trim_start(), false)
    } else if is_flag && let Some(value) = spaced.trim_start().strip_prefix("- ") {
        (value, true)
    } else if after.starts_with([' ', '\t']) && opener == "ENV" {
        (spaced, true)
    } else if after.starts_with(' ')
        && (name == "Bearer" || is_flag || (spaced.starts_with('"') && is_variable(name)))
    {
        (spaced, false)
    } else {
        return None;
    };
    let value = value.trim_start_matches([' ', '\t']);
    let open_quote = lead.chars().last().filter(|c| "\"'".contains(*c) && unquoted == after);
    let range = match (quoted(value), open_quote) {
        (Some(range), _) => range,
        (None, Some(quote)) if name != "Bearer" => 0..until(value, |c| c == quote || c == '\n'),
        _ if takes_line => 0..continued(value, lead.len()),
        _ if lead.ends_with("${") || lead.ends_with("Env:") => {
            0..until(value, |c| "}\n".contains(c))
        }
        _ => 0..until(value, |c| c.is_whitespace() || c == '"'),
    };
    Some((value, range))
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> usize {
    text.find(is_end).unwrap_or(text.len())
}

/// The length of a value that takes the rest of its line, and the lines that carry it on.
fn continued(value: &str, column: usize) -> usize {
    let mut lines = value.split('\n');
    let mut last = lines.next().unwrap_or_default();
    let (is_block, mut length) = (last.starts_with(['|', '>']), last.len());
    for line in lines {
        let text = line.trim_start();
        let is_nested = text.contains(": ") || text.ends_with(':') || text.starts_with(['-', '#']);
        let is_deeper = line.len() - text.len() > column && (is_block || !is_nested);
        if !is_deeper && !last.ends_with('\\') {
            break;
        }
        (last, length) = (line, length + 1 + line.len());
    }
    length
}

/// Where a quoted value at the start of `text` lies, without its quotes.
fn quoted(text: &str) -> Option<Range<usize>> {
    let unprefixed = text.strip_prefix('r').unwrap_or(text).trim_start_matches(['#', '\\']);
    let quote = ["\"\"\"", "\"", "'"].into_iter().find(|quote| unprefixed.starts_with(quote))?;
    let start = text.len() - unprefixed.len() + quote.len();
    let closing = format!("{quote}{}", "#".repeat(text[..start].matches('#').count()));
    let body = &text[start..];
    // YAML writes a single quote twice to keep it in the value.
    let is_doubled =
        |at| quote == "'" && (body[at..].starts_with("''") || body[..at].ends_with('\''));
    let is_end = |at: &usize| {
        (quote.len() == 1 && body[*at..].starts_with('\n'))
            || (body[*at..].starts_with(&closing)
                && !body[..*at].ends_with('\\')
                && !is_doubled(*at))
    };
    Some(start..start + body.char_indices().map(|(at, _)| at).find(is_end).unwrap_or(body.len()))
}
