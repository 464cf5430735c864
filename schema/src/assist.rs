//! What the grammar can tell someone who is writing a definition or a policy.

use std::ops::Range;

use crate::grammar;
use crate::lower::{CAPABILITIES, TEMPLATES};
use crate::model::{
    Distribution, GitAccess, Isolation, Keyword, Phase, Platform, Registry, Severity, TlsMode,
    WorkspaceMode,
};
use crate::syntax::cursor::Cursor;
use crate::syntax::{Shape, quoted};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Node,
    Property,
    Value,
}

pub struct Suggestion {
    pub text: String,
    pub role: Role,
    /// Markdown.
    pub about: Option<String>,
}

/// What could be written at `offset`, and the text that it would replace. `rules` are the rules'
/// ids.
pub fn complete(
    text: &str,
    offset: usize,
    is_policy: bool,
    rules: &[&str],
) -> (Range<usize>, Vec<Suggestion>) {
    let Some(cursor) = Cursor::at(text, offset) else { return (offset..offset, Vec::new()) };
    let siblings = siblings(&cursor, is_policy);
    let Some(name) = cursor.node else {
        let node = |shape: &Shape| Suggestion {
            text: shape.name().into(),
            role: Role::Node,
            about: Some(shape.described()),
        };
        return (cursor.word, siblings.iter().map(node).collect());
    };
    let Some(shape) = find(siblings, name) else { return (cursor.word, Vec::new()) };

    let is_quoted = text[cursor.word.clone()].starts_with('"');
    let has_room = cursor.key.is_some() || cursor.arguments < shape.arguments.1;
    let values = values(name, &cursor, text, rules).into_iter().filter(|_| has_room).map(|word| {
        let text = if is_quoted || word.contains(['/', ':']) { quoted(word) } else { word.into() };
        Suggestion { text, role: Role::Value, about: None }
    });
    let equals = if text[cursor.word.end..].starts_with('=') { "" } else { "=" };
    let keys = shape.keys().filter(|key| !cursor.properties.contains(key));
    let keys = keys.filter(|_| cursor.key.is_none() && !is_quoted).map(|key| Suggestion {
        text: format!("{key}{equals}"),
        role: Role::Property,
        about: Some(shape.described()),
    });
    (cursor.word.clone(), values.chain(keys).collect())
}

/// The word at `offset`, and Markdown about the node that it is part of.
pub fn describe(text: &str, offset: usize, is_policy: bool) -> Option<(Range<usize>, String)> {
    let cursor = Cursor::at(text, offset).filter(|cursor| !cursor.word.is_empty())?;
    let name = cursor.node.unwrap_or(text[cursor.word.clone()].trim_matches('"'));
    let shape = find(siblings(&cursor, is_policy), name)?;
    Some((cursor.word, shape.described()))
}

/// The book's page of every node.
pub fn reference() -> String {
    let mut page = String::from(
        "# Nodes\n\nEvery node of [the language](language.md), grouped by the block that contains \
         it. \
         Properties in bold are required.\n",
    );
    table("A definition", grammar::DEFINITION, &mut page);
    table("A policy", grammar::POLICY, &mut page);
    page
}

fn table(title: &str, shapes: &[Shape], page: &mut String) {
    *page += &format!("\n## {title}\n\n| Node | Properties | Meaning |\n|---|---|---|\n");
    for shape in shapes {
        *page += &format!("| `{}` | {} | {} |\n", shape.usage, shape.listed_keys(), shape.about);
    }
    for shape in shapes.iter().filter(|shape| !shape.children.is_empty()) {
        match shape.name() {
            "template" => {}
            "environment" => table("In `environment` and `template`", shape.children, page),
            name => table(&format!("In `{name}`"), shape.children, page),
        }
    }
}

impl Shape {
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.required.iter().chain(self.optional).copied().filter(|key| !Self::ANY.contains(key))
    }

    fn listed_keys(&self) -> String {
        let bold = |key| if self.required.contains(&key) { "**" } else { "" };
        Vec::from_iter(self.keys().map(|key| format!("{0}`{key}`{0}", bold(key)))).join(", ")
    }

    fn described(&self) -> String {
        let keys = Some(self.listed_keys()).filter(|keys| !keys.is_empty());
        let keys = keys.map(|keys| format!("\n\nProperties: {keys}")).unwrap_or_default();
        format!("```kdl\n{}\n```\n\n{}.{keys}", self.usage, self.about)
    }
}

fn find(shapes: &'static [Shape], name: &str) -> Option<&'static Shape> {
    shapes.iter().find(|shape| shape.name() == name)
}

/// The nodes that are allowed in the cursor's block.
fn siblings(cursor: &Cursor, is_policy: bool) -> &'static [Shape] {
    let top = if is_policy { grammar::POLICY } else { grammar::DEFINITION };
    let inside = |shapes, name: &&str| find(shapes, name).map_or(&[][..], |shape| shape.children);
    cursor.parents.iter().fold(top, inside)
}

fn values<'a>(node: &str, cursor: &Cursor, text: &'a str, rules: &[&'a str]) -> Vec<&'a str> {
    match (node, cursor.key) {
        ("debian", None) => Distribution::Debian.suites().into(),
        ("ubuntu", None) => Distribution::Ubuntu.suites().into(),
        ("platform", None) | (_, Some("platform")) => Platform::words(),
        ("isolation", None) => Isolation::words(),
        ("during", None) => Phase::words(),
        ("level", None) if cursor.arguments == 1 => Severity::words(),
        ("waive" | "forbid" | "level", None) => rules.into(),
        ("capability", None) => CAPABILITIES.split(' ').collect(),
        ("seccomp", None) => vec!["unconfined"],
        ("namespace", Some(_)) => vec!["host"],
        ("use", None) => {
            let own = text.lines().filter_map(|line| line.trim_start().strip_prefix("template "));
            let own = own.filter_map(|rest| rest.split([' ', '{', '"']).find(|it| !it.is_empty()));
            own.chain(TEMPLATES.iter().map(|(name, _)| *name)).collect()
        }
        ("workspace", Some("mode")) => WorkspaceMode::words(),
        ("allow", Some("registry")) => Registry::words(),
        ("allow", Some("git")) => GitAccess::words(),
        ("allow", Some("tls")) => TlsMode::words(),
        ("submodules", None)
        | ("audit", Some(_))
        | ("mount", Some("writable"))
        | ("download", Some("unpack"))
        | ("inject", Some("bearer")) => vec!["#true", "#false"],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first suggestion at `|`, applied.
    fn completed(body: &str) -> Option<String> {
        let text = format!("template base\nenvironment a {{\r\n{body}");
        let (offset, mut text) = (text.find('|').unwrap(), text.replace('|', ""));
        let (range, suggestions) = complete(&text, offset, false, &["some-rule"]);
        text.replace_range(range, &suggestions.first()?.text);
        Some(text.split_once('\r').unwrap().1[1..].into())
    }

    #[test]
    fn suggests_what_the_grammar_has_at_the_place() {
        for (typed, wanted) in [
            ("image { apt a; de|bx }", "image { apt a; debian }"),
            ("image { step a { run b }; }\n|", "image { step a { run b }; }\nuse"),
            ("image { debian |", "image { debian bookworm"),
            ("image { debian trixie |", "image { debian trixie key="),
            ("image { platform \"li|\" }", "image { platform \"linux/amd64\" }"),
            ("mount a at=b \\\n |", "mount a at=b \\\n writable="),
            ("mount a wri|=#true", "mount a at=#true"),
            ("mount a writable=#t|", "mount a writable=#true"),
            ("use \"|\n", "use \"base\"\n"),
            ("waive |", "waive some-rule"),
        ] {
            assert_eq!(completed(typed).as_deref(), Some(wanted));
        }
        for typed in ["// im|", "/* | */", "unknown { |", "mount a at=|", "env |"] {
            assert_eq!(completed(typed), None, "{typed}");
        }
    }
}
