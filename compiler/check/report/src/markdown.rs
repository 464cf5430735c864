//! Puts users' text into Markdown as text.
//!
//! A backslash stops markup, but GitHub finds mentions, issue numbers, addresses and emoji after
//! the Markdown is parsed. It leaves code spans alone, so whatever could be one goes into a span.
//! The results are for paragraphs and list items: in a table's cell, also write `|` as `\|`.

use crate::safe;

/// A message. What it has between backticks stays code.
pub(crate) fn text(message: &str) -> String {
    let message = safe::text(message);
    let is_paired = message.matches('`').count().is_multiple_of(2) && !message.contains("``");
    let mut out = String::new();
    for (index, part) in message.split(|c| c == '`' && is_paired).enumerate() {
        if index % 2 == 1 {
            push_code(&mut out, part);
            continue;
        }
        for (index, word) in part.split(' ').enumerate() {
            if index > 0 && !out.is_empty() {
                out.push(' ');
            }
            let starts_list = out.is_empty()
                && word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                && word.ends_with(['-', '.', ')']);
            if is_inert(word) && !starts_list { out += word } else { push_code(&mut out, word) }
        }
    }
    out
}

/// One code span that shows all of `text`.
pub(crate) fn code(text: &str) -> String {
    let text = safe::text(text);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run + 1);
    let is_padded = text.is_empty() || text.starts_with(['`', ' ']) || text.ends_with('`');
    let pad = if is_padded { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn push_code(out: &mut String, text: &str) {
    // Two fences that touch would read as one longer fence.
    if out.ends_with('`') {
        out.push(' ');
    }
    *out += &code(text);
}

fn is_inert(word: &str) -> bool {
    let word = word.strip_suffix(':').unwrap_or(word).to_lowercase();
    word.chars().all(|c| c.is_alphanumeric() || ",.;'\"()-/?!%→…".contains(c))
        && !word.contains("www.")
        && !word.split("gh-").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_act_becomes_code() {
        for (message, markdown) in [
            ("reads `~/.aws` (also `b`): don't.", "reads `~/.aws` (also `b`): don't."),
            ("ask @team about #12, GH-3 or :tada:", "ask `@team` about `#12,` `GH-3` or `:tada:`"),
            ("<b>x</b> [a](b) www.a.example", "`<b>x</b>` `[a](b)` `www.a.example`"),
            ("name `a` @b `c`", "name `a` `@b` `c`"),
            ("name `a`@b`", "name `` `a`@b` ``"),
            ("`a`*b*", "`a` `*b*`"),
            ("    1. a\n# b", "`1.` `a\\u{a}#` b"),
        ] {
            assert_eq!(text(message), markdown);
        }
    }
}
