//! Other tools' JSON and YAML files, for crates that need their values and lines.

use std::path::Path;
use std::rc::Rc;

use super::reader::File;
use super::tree::{Node, Value};
use super::{json, yaml};
use crate::model::{Anchor, HostPath};
use crate::{Problem, Sources};

/// A value in a file that [`crate::decode`] has read. One that is absent is empty, whatever it is asked for.
#[derive(Clone)]
pub struct Data {
    node: Option<Node>,
    offset: usize,
    line_ends: Rc<[usize]>,
}

/// A problem and its line.
type Fault = (usize, Problem);

impl Data {
    /// The one object in a JSON file.
    pub fn json(text: &str) -> Result<Vec<Self>, Fault> {
        Self::read(text, |file| Ok(vec![json::parse(file)?.0]))
    }

    /// Each document in a YAML file.
    pub fn yaml(text: &str) -> Result<Vec<Self>, Fault> {
        Self::read(text, |file| Ok(yaml::parse(file)?.0))
    }

    fn read(
        text: &str,
        parse: fn(&File) -> Result<Vec<Node>, Problem>,
    ) -> Result<Vec<Self>, Fault> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let whole = Self { node: None, offset: 0, line_ends };
        let id = Sources::new("").add(Path::new(""), String::new());
        match parse(&File { id, path: HostPath::new(Anchor::Repository), text: text.into() }) {
            Ok(nodes) => Ok(nodes.iter().map(|node| whole.at(node.span.start, node)).collect()),
            Err(problem) => {
                let offset = problem.span.map_or(0, |span| span.start);
                Err((Self { offset, ..whole }.line(), problem))
            }
        }
    }

    fn at(&self, offset: usize, node: &Node) -> Self {
        Self { node: Some(node.clone()), offset, line_ends: self.line_ends.clone() }
    }

    /// That of its key, counting from 1.
    pub fn line(&self) -> usize {
        self.line_ends.partition_point(|end| *end < self.offset) + 1
    }

    pub fn get(&self, key: &str) -> Self {
        match self.node.as_ref().and_then(|node| node.map()?.get(key)) {
            Some((place, node)) => self.at(place.start, node),
            None => Self { node: None, ..self.clone() },
        }
    }

    /// Numbers and booleans too, as they are written.
    pub fn text(&self) -> Option<String> {
        Some(self.node.as_ref()?.text()?.value())
    }

    /// The strings in a list. A string is a list of one.
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().filter_map(Self::text).collect()
    }

    /// Every string in it at any depth, with the nearest key above that.
    pub fn leaves(&self) -> Vec<(String, String)> {
        let mut pending = Vec::from_iter(self.node.iter().map(|node| ("", node)));
        let mut leaves = Vec::new();
        while let Some((key, node)) = pending.pop() {
            match &node.value {
                Value::Null => {}
                Value::Text(text) => leaves.push((key.into(), text.value())),
                Value::List(items) => pending.extend(items.iter().map(|item| (key, item))),
                Value::Map(map) => pending.extend(map.iter().map(|(key, it)| (&**key, &it.1))),
            }
        }
        leaves
    }

    pub fn items(&self) -> Vec<Self> {
        self.node.iter().flat_map(Node::items).map(|item| self.at(item.span.start, item)).collect()
    }

    /// In the order in which they are written. `None` unless it is a map.
    pub fn entries(&self) -> Option<Vec<(&str, Self)>> {
        let entries = self.node.as_ref().filter(|node| node.map().is_some())?.entries();
        Some(entries.into_iter().map(|(key, at, node)| (key, self.at(at.start, node))).collect())
    }
}
