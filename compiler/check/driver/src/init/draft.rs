//! Lines of a definition that is being written, none of which may break it or hold a secret.

use std::ops::Range;

use envc_facts::secrets;
use envc_schema::syntax::{block, quoted};

use crate::load;

/// A longer `todo` is cut. The file that it came from has the rest.
const LONGEST_TODO: usize = 240;

#[derive(Default)]
pub(super) struct Draft {
    lines: Vec<String>,
    notes: Vec<String>,
    todos: Vec<String>,
}

impl Draft {
    /// What the language would refuse becomes a `todo`.
    pub(super) fn add(&mut self, line: String) {
        if self.lines.contains(&line) {
            return;
        }
        match mistake(&line, &self.lines) {
            None => self.lines.push(line),
            Some(why) => self.todo(format!("{line}: {why}")),
        }
    }

    /// A line of `image`, unless it has no words after `node`.
    pub(super) fn list(&mut self, node: &str, words: &[String]) {
        if !words.is_empty() {
            let words = Vec::from_iter(words.iter().map(|word| quoted(word)));
            self.add(format!("image {{ {node} {} }}", words.join(" ")));
        }
    }

    pub(super) fn todo(&mut self, text: impl AsRef<str>) {
        push_new(&mut self.todos, format!("todo {}", quoted(&shortened(text.as_ref()))));
    }

    /// A difference from the old file that asks for no decision.
    pub(super) fn note(&mut self, text: impl AsRef<str>) {
        push_new(&mut self.notes, comment(text.as_ref()));
    }

    /// Lines of one kind, such as `network { … }`, are gathered.
    pub(super) fn finish(self, name: &str) -> String {
        let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
        for line in &self.lines {
            let (head, inner) = line.split_once(" { ").unwrap_or_default();
            let is_gathered = ["image", "network", "privileges"].contains(&head);
            let inner = inner.strip_suffix(" }").filter(|_| is_gathered);
            match (inner, groups.iter().position(|(known, _)| *known == head)) {
                (Some(inner), Some(at)) => groups[at].1.push(inner.into()),
                (Some(inner), None) => groups.push((head, vec![inner.into()])),
                (None, _) => groups.push((line, Vec::new())),
            }
        }
        let text = |(head, all): (&str, Vec<_>)| block(head, &all);
        let mut lines = Vec::from_iter(groups.into_iter().map(text));
        for part in [&self.notes, &self.todos].into_iter().filter(|part| !part.is_empty()) {
            lines.push(String::new());
            lines.extend_from_slice(part);
        }
        block(&format!("environment {}", quoted(name)), &lines)
    }
}

pub(super) fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// One line, whatever `text` holds.
pub(super) fn comment(text: &str) -> String {
    let escaped = quoted(&shortened(text));
    format!("// {}", escaped[1..escaped.len() - 1].trim_end())
}

pub(super) fn variable(name: &str, value: &str) -> String {
    format!("env {}={}", quoted_if_odd(name), quoted(value))
}

pub(super) fn quoted_if_odd(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.into() } else { quoted(name) }
}

fn shortened(text: &str) -> String {
    let text = masked(text);
    let end = text.floor_char_boundary(LONGEST_TODO);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

pub(super) fn has_secret(text: &str) -> bool {
    masked(text) != text
}

fn masked(text: &str) -> String {
    let is_real = |range: &Range<usize>| !text[range.clone()].starts_with('$');
    let masks = Vec::from_iter(secrets::to_mask(text).into_iter().filter(is_real));
    let show = |(at, c): (usize, char)| match masks.iter().find(|mask| mask.contains(&at)) {
        Some(mask) => if mask.start == at { "********" } else { "" }.into(),
        None => c.to_string(),
    };
    text.char_indices().map(show).collect()
}

/// Only lines that name one thing twice, or one place, can be at odds.
fn mistake(line: &str, earlier: &[String]) -> Option<String> {
    fn subject(line: &str) -> Option<&str> {
        match line.split_once(' ')? {
            ("mount" | "workspace", _) => Some("a place"),
            ("env" | "credential", rest) => rest.split(['=', ' ']).next(),
            ("image", rest) if rest.starts_with("{ tool ") => Some("a tool"),
            _ => None,
        }
    }
    let rivals =
        earlier.iter().filter(|other| subject(line).is_some() && subject(other) == subject(line));
    let body = Vec::from_iter(rivals.map(String::as_str).chain([line])).join("\n");
    // The trial is at a repository's root, and the definition may be below one.
    let body = if line.starts_with("image { copy ") { body.replace("../", "") } else { body };
    let problems = load::text(format!("envc 1\nenvironment draft {{\n{body}\n}}\n")).err()?;
    problems.into_iter().next().map(|problem| problem.help.unwrap_or(problem.message))
}
