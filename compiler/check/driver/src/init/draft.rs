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

    pub(super) fn todo(&mut self, text: impl AsRef<str>) {
        let text = masked(text.as_ref());
        let end = text.floor_char_boundary(LONGEST_TODO);
        let cut = if end < text.len() { "…" } else { "" };
        let line = format!("todo {}", quoted(&format!("{}{cut}", &text[..end])));
        if !self.todos.contains(&line) {
            self.todos.push(line);
        }
    }

    /// Lines of one kind, such as `network { … }`, are gathered.
    pub(super) fn finish(self, name: &str) -> String {
        let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
        for line in &self.lines {
            let (head, inner) = line.split_once(" { ").unwrap_or_default();
            let is_gathered = ["image", "network", "privileges"].contains(&head);
            let inner = inner.strip_suffix(" }").filter(|_| is_gathered);
            match (inner, groups.last_mut()) {
                (Some(inner), Some((last, all))) if *last == head => all.push(inner.into()),
                (Some(inner), _) => groups.push((head, vec![inner.into()])),
                (None, _) => groups.push((line, Vec::new())),
            }
        }
        let text = |(head, all): (&str, Vec<_>)| block(head, &all);
        let gap = (!self.todos.is_empty()).then(String::new);
        let lines =
            Vec::from_iter(groups.into_iter().map(text).chain(gap).chain(self.todos.clone()));
        block(&format!("environment {}", quoted(name)), &lines)
    }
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
            _ => None,
        }
    }
    let rivals =
        earlier.iter().filter(|other| subject(line).is_some() && subject(other) == subject(line));
    let body = Vec::from_iter(rivals.map(String::as_str).chain([line])).join("\n");
    let problems = load::text(format!("envc 1\nenvironment draft {{\n{body}\n}}\n")).err()?;
    problems.into_iter().next().map(|problem| problem.help.unwrap_or(problem.message))
}
