//! Codex's rules files. They are Starlark, of which this reads calls with literal arguments.

use std::rc::Rc;

use super::SettingsBuilder;
use super::spelling::{allow_prefix, strings, word};
use crate::formats::reader::File;
use crate::formats::tree::{Map, Node, Value};
use crate::model::Setting;
use crate::{Problem, Span, shell};

const MAX_DEPTH: usize = 4;
/// The most text that one rule's alternatives may multiply into.
const MAX_EXPANDED_BYTES: usize = 1 << 14;

/// A list with the arguments of each `prefix_rule`, and a null for each stretch of other code.
pub(super) fn parse(file: &File) -> Result<(Node, Vec<Span>), Problem> {
    file.refuse_controls()?;
    let mut cursor = Cursor { file, at: 0, comments: Vec::new() };
    let mut rules = Vec::new();
    while !cursor.skip().is_empty() {
        let start = cursor.at;
        match cursor.call() {
            Some(("prefix_rule", arguments)) => rules.push(arguments),
            Some(("host_executable", _)) => {}
            _ => {
                let line = file.text[start..].lines().next().unwrap_or_default();
                rules.push(Node::new(Value::Null, Span::new(file.id, start..start + line.len())));
                let rest = cursor.rest();
                if cursor.at == start || !rest.starts_with("prefix_rule") {
                    cursor.at += rest.find("\nprefix_rule").unwrap_or(rest.len());
                }
            }
        }
    }
    Ok((Node::new(Value::List(Rc::new(rules)), file.whole()), cursor.comments))
}

pub(super) fn lower(rules: &Node, builder: &mut SettingsBuilder) {
    for rule in rules.items() {
        let pattern = rule.get("pattern");
        let Some((pattern, prefixes)) = pattern.zip(pattern.and_then(prefixes)) else {
            let message = "envc reads only calls of `prefix_rule` with literal arguments".into();
            builder.unread(rule.span, "rules", message, "write each rule out");
            continue;
        };
        for prefix in prefixes {
            match rule.get("decision").map(word).as_deref() {
                None | Some("allow") => allow_prefix(builder, pattern.span, &prefix),
                Some(decision) => {
                    let verb = if decision == "prompt" { "asks before" } else { "denies" };
                    builder.add(pattern.span, Setting::Restriction(format!("{verb} `{prefix}`")));
                }
            }
        }
    }
}

/// Each word of a pattern may be a list of alternatives.
fn prefixes(pattern: &Node) -> Option<Vec<String>> {
    let mut done = vec![String::new()];
    for choices in pattern.items() {
        let (mut longer, mut bytes) = (Vec::new(), 0);
        for (_, choice) in strings(choices.items()) {
            let choice = shell::join(&[choice]);
            for start in &done {
                bytes += start.len() + choice.len();
                if bytes > MAX_EXPANDED_BYTES {
                    return None;
                }
                longer.push(format!("{start}{choice} "));
            }
        }
        done = longer;
    }
    let done = done.iter().map(|prefix| prefix.trim_end().to_owned());
    (!pattern.items().is_empty()).then(|| done.collect())
}

struct Cursor<'a> {
    file: &'a File,
    at: usize,
    comments: Vec<Span>,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a str {
        &self.file.text[self.at..]
    }

    /// Passes spaces and comments, and gives what follows.
    fn skip(&mut self) -> &'a str {
        loop {
            let rest = self.rest().trim_start();
            self.at = self.file.text.len() - rest.len();
            if !rest.starts_with('#') {
                return rest;
            }
            let start = self.at;
            self.at += rest.find('\n').unwrap_or(rest.len());
            self.comments.push(self.since(start));
        }
    }

    fn since(&self, start: usize) -> Span {
        Span::new(self.file.id, start..self.at)
    }

    fn take(&mut self, mark: char) -> bool {
        let is_next = self.skip().starts_with(mark);
        self.at += usize::from(is_next);
        is_next
    }

    /// A name, and the `mark` that must follow it.
    fn name_before(&mut self, mark: char) -> Option<&'a str> {
        let rest = self.skip();
        let end = rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_')?;
        self.at += end;
        self.take(mark).then_some(&rest[..end])
    }

    fn call(&mut self) -> Option<(&'a str, Node)> {
        let start = self.at;
        let function = self.name_before('(')?;
        let mut arguments = Map::new();
        while !self.take(')') {
            let name = self.name_before('=')?;
            let value = self.value(0)?;
            arguments.insert(name.into(), (value.span, value));
            self.take(',');
        }
        Some((function, Node::new(Value::Map(Rc::new(arguments)), self.since(start))))
    }

    fn value(&mut self, depth: usize) -> Option<Node> {
        let rest = self.skip();
        let start = self.at;
        if depth < MAX_DEPTH && self.take('[') {
            let mut items = Vec::new();
            while !self.take(']') {
                items.push(self.value(depth + 1)?);
                self.take(',');
            }
            return Some(Node::new(Value::List(Rc::new(items)), self.since(start)));
        }
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| rest.starts_with(it))?;
        self.at += quote.len();
        let mut text = String::new();
        while !self.rest().starts_with(quote) {
            let next = self.character()?;
            text.push(if next == '\\' { self.character()? } else { next });
        }
        self.at += quote.len();
        Some(Node::from_text(text.as_str(), self.since(start)))
    }

    fn character(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }
}
