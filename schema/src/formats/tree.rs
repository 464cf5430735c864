//! JSON and YAML values with their places. Copies share their contents.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::text::Text;
use crate::model::HostPath;
use crate::{Problem, Span, shell};

const MAX_DEPTH: usize = 64;
/// What a node counts for against the limits on expansion, besides its text.
pub(super) const NODE_WEIGHT: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub value: Value,
    pub span: Span,
    pub tag: Option<Tag>,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    /// Numbers and booleans too, as they are written.
    Text(Rc<Text>),
    List(Rc<Vec<Node>>),
    Map(Rc<Map>),
}

/// Each value comes with the place of its key.
pub(super) type Map = BTreeMap<String, (Span, Node)>;

/// How a Compose value treats the one that it is merged over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tag {
    Reset,
    Override,
}

impl Node {
    pub(super) fn new(value: Value, span: Span) -> Self {
        Self { value, span, tag: None }
    }

    pub(super) fn from_text(text: impl Into<Text>, span: Span) -> Self {
        Self::new(Value::Text(Rc::new(text.into())), span)
    }

    /// The path `.`, which starts from `folder`.
    pub(super) fn from_folder(folder: HostPath, span: Span) -> Self {
        let mut text = Text::from(".");
        text.base = Some(Rc::new(folder));
        Self::from_text(text, span)
    }

    pub(super) fn text(&self) -> Option<&Text> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(super) fn map(&self) -> Option<&Map> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The value of a key, unless that is null.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let (_, node) = self.map()?.get(key)?;
        (!node.is_null() && node.tag != Some(Tag::Reset)).then_some(node)
    }

    pub(super) fn at(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |node, key| node.get(key))
    }

    pub(super) fn string(&self, key: &str) -> Option<String> {
        Some(self.get(key)?.text()?.symbolic())
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        self.string(key).is_some_and(|word| is_true(&word))
    }

    /// The items of a list. Any other value is a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn list(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    pub(super) fn list_at(&self, keys: &[&str]) -> &[Self] {
        self.at(keys).map_or(&[], Self::items)
    }

    pub(super) fn assignments_of(&self, key: &str) -> Vec<Self> {
        self.get(key).map(Self::assignments).unwrap_or_default()
    }

    /// The keys of a map with their places and values, in the order in which they are written.
    pub(super) fn entries(&self) -> Vec<(&str, Span, &Self)> {
        let entries = self.map().into_iter().flatten();
        let mut entries: Vec<_> = entries
            .filter(|(_, (_, node))| node.tag != Some(Tag::Reset))
            .map(|(key, (span, node))| (key.as_str(), *span, node))
            .collect();
        entries.sort_by_key(|(_, span, _)| *span);
        entries
    }

    /// A map or a list of assignments, as a list of `name=value` or a bare `name`.
    pub(super) fn assignments(&self) -> Vec<Self> {
        if self.map().is_none() {
            return self.items().to_vec();
        }
        let mut assignments = Vec::new();
        for (name, key, node) in self.entries() {
            assignments.extend(node.is_null().then(|| Self::from_text(name, key)));
            for item in node.items() {
                let Some(value) = item.text() else {
                    assignments.push(item.clone());
                    continue;
                };
                let mut text = Text::from(format!("{name}=").as_str());
                text.push(value.clone());
                text.base.clone_from(&value.base);
                assignments.push(Self::from_text(text, item.span));
            }
        }
        assignments
    }

    /// The words of a command that is written as a string or as a list.
    pub(super) fn command_words(&self) -> Vec<String> {
        match &self.value {
            Value::Text(line) => shell::split(&line.written(), '\\', "$"),
            _ => self.items().iter().filter_map(|word| Some(word.text()?.written())).collect(),
        }
    }

    /// The same command as a shell line.
    pub(super) fn command_line(&self) -> String {
        self.text().map_or_else(|| shell::join(&self.command_words()), Text::written)
    }

    /// A copy with every string replaced. `None` as soon as `replace` gives that.
    pub(super) fn map_text(
        &self,
        replace: &mut dyn FnMut(&str, Span) -> Option<Text>,
    ) -> Option<Self> {
        let value = match &self.value {
            Value::Null => Value::Null,
            Value::Text(text) => Value::Text(Rc::new(replace(&text.value(), self.span)?)),
            Value::List(items) => {
                let items = items.iter().map(|item| item.map_text(replace));
                Value::List(Rc::new(items.collect::<Option<_>>()?))
            }
            Value::Map(map) => {
                let entries = map.iter().map(|(key, (span, node))| {
                    Some((key.clone(), (*span, node.map_text(replace)?)))
                });
                Value::Map(Rc::new(entries.collect::<Option<_>>()?))
            }
        };
        Some(Self { value, ..*self })
    }

    pub(super) fn weight(&self) -> usize {
        NODE_WEIGHT
            + match &self.value {
                Value::Null => 0,
                Value::Text(text) => text.weight(),
                Value::List(items) => items.iter().map(Self::weight).sum(),
                Value::Map(map) => {
                    map.iter().map(|(key, (_, node))| key.len() + node.weight()).sum()
                }
            }
    }

    /// Whether any of it is written inside `region`.
    pub(super) fn draws_on(&self, region: Span) -> bool {
        region.contains(self.span)
            || match &self.value {
                Value::List(items) => items.iter().any(|item| item.draws_on(region)),
                Value::Map(map) => map.values().any(|(_, node)| node.draws_on(region)),
                _ => false,
            }
    }
}

pub(super) fn within_depth(depth: usize, span: Span) -> Result<(), Problem> {
    if depth > MAX_DEPTH { Err(too_deep(span)) } else { Ok(()) }
}

pub(super) fn too_deep(span: Span) -> Problem {
    Problem::at(span, "values are nested more than 64 deep").help("flatten them")
}

/// Every spelling that Compose or Docker's flags take for true.
pub(super) fn is_true(word: &str) -> bool {
    matches!(word.to_lowercase().as_str(), "true" | "t" | "1" | "yes" | "y" | "on")
}
