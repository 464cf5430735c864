//! YAML documents with their aliases and merge keys applied, within limits.
//!
//! Compose's parser descends from libyaml, which takes indentation that the standard forbids, such
//! as a closing bracket under its key. Real files rely on that, so a port of libyaml reads them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use libyaml_safer::{EventData, Mark, Parser};

use super::reader::File;
use super::tree::{Map, NODE_WEIGHT, Node, Tag, Value, within_depth};
use crate::{Problem, Span};

const MAX_ALIAS_BYTES: usize = 16 << 20;

/// Each document of the file, and the places of its comments.
pub(super) fn parse(file: &File) -> Result<(Vec<Node>, Vec<Span>), Problem> {
    file.refuse_controls()?;
    // The parser panics at a block scalar that ends the text, and at a tag that a comma ends.
    // `@` is as harmless as `!` inside a value, and is an error wherever a tag could start.
    let text = format!("{}{}", file.text, if file.text.ends_with('\n') { "" } else { "\n" });
    let without_tags = |word: &str| {
        let (start, end) = word.split_at(word.rfind(',').unwrap_or(0));
        start.replace('!', "@") + end
    };
    let probe: String = text.split_inclusive([' ', '\t', '\n']).map(without_tags).collect();
    if probe != text {
        documents(&probe, file)?;
    }
    documents(&text, file)
}

fn documents(text: &str, file: &File) -> Result<(Vec<Node>, Vec<Span>), Problem> {
    let offset = |mark: Mark| file.text.floor_char_boundary(mark.index as usize);
    let (mut builder, mut scalars) = (Builder::default(), Vec::new());
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    for event in parser {
        let event = event.map_err(|error| {
            let at = error.problem_mark().map_or(0, offset);
            let message = format!("this is not valid YAML: {}", error.problem());
            let problem = Problem::at(Span::new(file.id, at..at), message)
                .help("check the indentation and the quotes here and on the line before");
            match error.context_mark().map(offset).filter(|start| *start < at) {
                Some(start) => problem.see(Span::new(file.id, start..start), "in what starts here"),
                None => problem,
            }
        })?;
        let start = offset(event.start_mark);
        let written = file.text.get(start..offset(event.end_mark)).unwrap_or_default();
        let span = Span::new(file.id, start..start + written.trim_end().len());
        if let EventData::Scalar { .. } = event.data {
            scalars.push(span.range());
        }
        builder.take(event.data, span)?;
    }
    Ok((builder.documents, comments(file, scalars)))
}

/// Finds comments in the gaps between scalars.
fn comments(file: &File, scalars: Vec<Range<usize>>) -> Vec<Span> {
    let (text, mut found, mut read_to) = (&file.text, Vec::new(), 0_usize);
    for scalar in scalars.into_iter().chain(std::iter::once(text.len()..text.len())) {
        while let Some(at) = text.get(read_to..scalar.start).and_then(|gap| gap.find('#')) {
            let start = read_to + at;
            read_to = text[start..].find('\n').map_or(text.len(), |length| start + length);
            found.push(Span::new(file.id, start..read_to));
        }
        read_to = read_to.max(scalar.end);
    }
    found
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: BTreeMap<String, Built>,
    alias_bytes: usize,
}

/// A node, with the size and the depth that it has once aliases are written out.
#[derive(Clone)]
struct Built {
    node: Node,
    weight: usize,
    height: usize,
}

struct Collection {
    span: Span,
    anchor: Option<String>,
    tag: Option<Tag>,
    /// In a map, keys and values take turns.
    children: Vec<Built>,
}

impl Builder {
    fn take(&mut self, event: EventData, span: Span) -> Result<(), Problem> {
        match event {
            EventData::Scalar { anchor, tag, value, plain_implicit, .. } => {
                let tag = merge_tag(tag.as_deref(), span)?;
                let is_null = (plain_implicit || tag.is_some())
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let weight = NODE_WEIGHT + value.len();
                let node = if is_null {
                    Node::new(Value::Null, span)
                } else {
                    Node::from_text(&*value, span)
                };
                self.add(Built { node: Node { tag, ..node }, weight, height: 0 }, anchor, span)
            }
            EventData::Alias { anchor } => {
                let built = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    Problem::at(span, "this alias names no anchor that ends before it")
                        .help("define the anchor above, in this file")
                })?;
                self.alias_bytes += built.weight;
                if self.alias_bytes > MAX_ALIAS_BYTES {
                    let problem = Problem::at(span, "aliases expand to more than 16 MiB");
                    return Err(problem.help("use fewer aliases inside anchors"));
                }
                self.add(built, None, span)
            }
            EventData::SequenceStart { anchor, tag, .. }
            | EventData::MappingStart { anchor, tag, .. } => {
                let tag = merge_tag(tag.as_deref(), span)?;
                self.open.push(Collection { span, anchor, tag, children: Vec::new() });
                within_depth(self.open.len(), span)
            }
            EventData::SequenceEnd => self.close(false, span),
            EventData::MappingEnd => self.close(true, span),
            _ => Ok(()),
        }
    }

    fn close(&mut self, is_map: bool, end: Span) -> Result<(), Problem> {
        let Some(Collection { mut span, anchor, tag, children }) = self.open.pop() else {
            return Ok(());
        };
        // Only a bracket has a length; a block ends with its last value.
        if end.start < end.end {
            span.end = span.end.max(end.start + 1);
        }
        let weight = NODE_WEIGHT + children.iter().map(|child| child.weight).sum::<usize>();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        let mut nodes: Vec<_> = children.into_iter().map(|child| child.node).collect();
        let value = if is_map {
            Value::Map(Rc::new(map(&nodes)?))
        } else {
            nodes.retain(|node| node.tag != Some(Tag::Reset));
            Value::List(Rc::new(nodes))
        };
        self.add(Built { node: Node { value, span, tag }, weight, height }, anchor, span)
    }

    fn add(
        &mut self,
        mut built: Built,
        anchor: Option<String>,
        written: Span,
    ) -> Result<(), Problem> {
        within_depth(self.open.len() + built.height, written)?;
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, built.clone());
        }
        // Compose looks for no tags inside an `!override`.
        if self.open.iter().any(|outer| outer.tag == Some(Tag::Override)) {
            built.node.tag = None;
        }
        match self.open.last_mut() {
            Some(parent) => {
                if written.start < written.end {
                    parent.span.end = parent.span.end.max(written.end);
                }
                parent.children.push(built);
            }
            None => self.documents.push(built.node),
        }
        Ok(())
    }
}

fn map(nodes: &[Node]) -> Result<Map, Problem> {
    let (mut map, mut merged) = (Map::new(), Vec::new());
    for [key, value] in nodes.as_chunks().0 {
        let name = match &key.value {
            Value::Text(text) => text.value(),
            Value::Null => "null".into(),
            _ => return Err(Problem::at(key.span, "a key must be text").help("put it in quotes")),
        };
        if name == "<<" {
            merged.extend(value.items());
        } else if let Some((first, _)) = map.insert(name, (key.span, value.clone())) {
            let problem = Problem::at(key.span, "this key is given twice");
            return Err(problem.see(first, "first given here").help("merge the two"));
        }
    }
    // A map's own keys win, and then the earlier of those that it merges.
    for source in merged {
        let entries = source.map().ok_or_else(|| {
            Problem::at(source.span, "`<<` can merge only maps").help("give it an alias of a map")
        })?;
        for (key, entry) in entries {
            let kept = map.entry(key.clone()).or_insert_with(|| entry.clone());
            // Compose drops a `!reset` key before it merges, which uncovers the anchor's value.
            if kept.1.tag == Some(Tag::Reset) && entry.1.tag != Some(Tag::Reset) {
                *kept = (entry.0, Node { tag: Some(Tag::Override), ..entry.1.clone() });
            }
        }
    }
    Ok(map)
}

fn merge_tag(tag: Option<&str>, span: Span) -> Result<Option<Tag>, Problem> {
    match tag {
        Some("!reset") => Ok(Some(Tag::Reset)),
        Some("!override") => Ok(Some(Tag::Override)),
        // Compose decodes it, so the text that is written is not the text that counts.
        Some(tag) if tag.ends_with("binary") => {
            Err(Problem::at(span, "envc does not read `!!binary` values").help("write it as text"))
        }
        _ => Ok(None),
    }
}
