//! YAML documents with their aliases and merge keys applied, within limits.

use std::collections::BTreeMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::reader::File;
use super::tree::{MAX_DEPTH, Map, NODE_WEIGHT, Node, Tag, Value};
use crate::{Problem, Span};

const MAX_ALIAS_BYTES: usize = 16 << 20;

/// Each document of the file, and the places of its comments.
pub(super) fn parse(file: &File) -> Result<(Vec<Node>, Vec<Span>), Problem> {
    refuse_hidden_breaks(file)?;
    // The parser counts characters.
    let offsets: Vec<_> = file.text.char_indices().map(|(offset, _)| offset).collect();
    let offset = |index: usize| offsets.get(index).copied().unwrap_or(file.text.len());
    let mut builder = Builder::default();
    let mut comments = Comments { file, found: Vec::new(), read_to: 0 };
    for event in Parser::new_from_str(&file.text) {
        let (event, place) = event.map_err(|error| {
            let at = offset(error.marker().index());
            let message = format!("this is not valid YAML: {}", error.info());
            Problem::at(Span::new(file.id, at..at), message)
                .help("check the indentation and the quotes here and on the line before")
        })?;
        let start = offset(place.start.index());
        let mut span = Span::new(file.id, start..offset(place.end.index()).max(start));
        if let Event::Scalar(_, style, ..) = &event {
            span.end = start + scalar_length(&file.text[span.range()], *style);
            comments.skip(span);
        }
        builder.take(event, span)?;
    }
    comments.skip(Span::new(file.id, file.text.len()..file.text.len()));
    Ok((builder.documents, comments.found))
}

/// Parsers and viewers disagree on these, so a comment could hide a setting from one of them.
pub(super) fn refuse_hidden_breaks(file: &File) -> Result<(), Problem> {
    let hidden = ['\r', '\0', '\u{85}', '\u{2028}', '\u{2029}'];
    let Some((at, found)) = file.text.match_indices(hidden).next() else { return Ok(()) };
    let message = format!("programs disagree on what `{}` ends", found.escape_default());
    Err(Problem::at(Span::new(file.id, at..at + found.len()), message)
        .help("remove this character, or write a plain line break"))
}

/// Without the blanks and the comment that the parser counts to a scalar.
fn scalar_length(text: &str, style: ScalarStyle) -> usize {
    let quote = match style {
        ScalarStyle::SingleQuoted => b'\'',
        ScalarStyle::DoubleQuoted => b'"',
        _ => return text.trim_end().len(),
    };
    let mut at = 1;
    loop {
        match (quote, text.as_bytes().get(at..).unwrap_or_default()) {
            (_, []) => return text.len(),
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (_, [byte, ..]) if *byte == quote => return at + 1,
            _ => at += 1,
        }
    }
}

/// Finds comments in the gaps between scalars.
struct Comments<'a> {
    file: &'a File,
    found: Vec<Span>,
    read_to: usize,
}

impl Comments<'_> {
    fn skip(&mut self, scalar: Span) {
        let text = &self.file.text;
        while let Some(at) = text.get(self.read_to..scalar.start).and_then(|gap| gap.find('#')) {
            let start = self.read_to + at;
            self.read_to = text[start..].find('\n').map_or(text.len(), |length| start + length);
            self.found.push(Span::new(self.file.id, start..self.read_to));
        }
        self.read_to = self.read_to.max(scalar.end);
    }
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: BTreeMap<usize, Built>,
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
    anchor: usize,
    tag: Option<Tag>,
    /// In a map, keys and values take turns.
    children: Vec<Built>,
}

impl Builder {
    fn take(&mut self, event: Event, span: Span) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL")
                    && tag.as_ref().is_none_or(|tag| tag.suffix != "str");
                let node = if is_null {
                    Node::new(Value::Null, span)
                } else {
                    Node::from_text(&*text, span)
                };
                let node = Node { tag: merge_tag(tag.as_deref(), span)?, ..node };
                self.add(Built { node, weight: NODE_WEIGHT + text.len(), height: 0 }, anchor, span)
            }
            Event::Alias(anchor) => {
                let built = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    Problem::at(span, "this alias is inside what it stands for")
                        .help("move the shared part to an anchor of its own")
                })?;
                self.alias_bytes += built.weight;
                if self.alias_bytes > MAX_ALIAS_BYTES {
                    let problem = Problem::at(span, "aliases expand to more than 16 MiB");
                    return Err(problem.help("use fewer aliases inside anchors"));
                }
                self.add(built, 0, span)
            }
            Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                let tag = merge_tag(tag.as_deref(), span)?;
                self.open.push(Collection { span, anchor, tag, children: Vec::new() });
                within_depth(self.open.len(), span)
            }
            Event::SequenceEnd | Event::MappingEnd => self.close(event == Event::MappingEnd, span),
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

    fn add(&mut self, built: Built, anchor: usize, written: Span) -> Result<(), Problem> {
        within_depth(self.open.len() + built.height, written)?;
        if anchor != 0 {
            self.anchors.insert(anchor, built.clone());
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
            map.entry(key.clone()).or_insert_with(|| entry.clone());
        }
    }
    Ok(map)
}

fn merge_tag(tag: Option<&saphyr_parser::Tag>, span: Span) -> Result<Option<Tag>, Problem> {
    match tag.map(|tag| (tag.handle.as_str(), tag.suffix.as_str())) {
        Some(("!", "reset")) => Ok(Some(Tag::Reset)),
        Some(("!", "override")) => Ok(Some(Tag::Override)),
        // Compose decodes it, so the text that is written is not the text that counts.
        Some((_, suffix)) if suffix.ends_with("binary") => {
            Err(Problem::at(span, "envc does not read `!!binary` values").help("write it as text"))
        }
        _ => Ok(None),
    }
}

fn within_depth(depth: usize, span: Span) -> Result<(), Problem> {
    if depth > MAX_DEPTH {
        return Err(Problem::at(span, "values are nested more than 64 deep").help("flatten them"));
    }
    Ok(())
}
