//! TOML as the same tree that JSON and YAML give.

use std::ops::Range;
use std::rc::Rc;

use ::toml::de::{DeTable, DeValue};

use super::reader::File;
use super::tree::{Node, Value, within_depth};
use crate::{Problem, Span};

/// The file's table, and the places of its comments.
pub(super) fn parse(file: &File) -> Result<(Node, Vec<Span>), Problem> {
    file.refuse_controls()?;
    let root = DeTable::parse(&file.text).map_err(|error| {
        let message = format!("this is not valid TOML: {}", error.message());
        Problem::at(span(file, error.span().unwrap_or(0..0)), message)
            .help("look for a missing quote, bracket or `=` here or just before")
    })?;
    let mut strings = Vec::new();
    let root = node(&DeValue::Table(root.into_inner()), file.whole(), file, 0, &mut strings)?;
    Ok((root, comments(file, strings)))
}

fn node(
    value: &DeValue,
    place: Span,
    file: &File,
    depth: usize,
    strings: &mut Vec<Span>,
) -> Result<Node, Problem> {
    within_depth(depth, place)?;
    Ok(match value {
        DeValue::String(text) => {
            strings.push(place);
            Node::from_text(&**text, place)
        }
        DeValue::Array(array) => {
            let mut items = Vec::new();
            for item in array {
                items.push(node(
                    item.get_ref(),
                    span(file, item.span()),
                    file,
                    depth + 1,
                    strings,
                )?);
            }
            Node::new(Value::List(Rc::new(items)), place)
        }
        DeValue::Table(table) => {
            let mut map = super::tree::Map::new();
            for (key, item) in table {
                let item = node(item.get_ref(), span(file, item.span()), file, depth + 1, strings)?;
                strings.push(span(file, key.span()));
                map.insert(key.get_ref().to_string(), (span(file, key.span()), item));
            }
            Node::new(Value::Map(Rc::new(map)), place)
        }
        _ => Node::from_text(&file.text[place.range()], place),
    })
}

/// From each `#` outside `strings` to the end of its line.
fn comments(file: &File, mut strings: Vec<Span>) -> Vec<Span> {
    strings.sort();
    let mut comments = Vec::<Span>::new();
    for (at, _) in file.text.match_indices('#') {
        let before = &strings[..strings.partition_point(|string| string.start <= at)];
        if [before.last(), comments.last()].iter().flatten().all(|span| span.end <= at) {
            let end = file.text[at..].find('\n').map_or(file.text.len(), |length| at + length);
            comments.push(Span::new(file.id, at..end));
        }
    }
    comments
}

fn span(file: &File, Range { start, end }: Range<usize>) -> Span {
    Span::new(file.id, file.text.floor_char_boundary(start)..file.text.ceil_char_boundary(end))
}
