//! JSON with comments and trailing commas, and nothing looser.

use std::rc::Rc;

use jsonc_parser::ast;
use jsonc_parser::common::{Range, Ranged};
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, parse_to_ast};

use super::reader::File;
use super::tree::{Node, Value, too_deep, within_depth};
use crate::{FileId, Problem, Span};

const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The file's one object, and the places of its comments.
pub(super) fn parse(file: &File) -> Result<(Node, Vec<Span>), Problem> {
    file.refuse_controls()?;
    let collect = CollectOptions { comments: CommentCollectionStrategy::Separate, tokens: false };
    let parsed = parse_to_ast(&file.text, &collect, &DIALECT).map_err(|error| {
        let Range { start, end } = error.range();
        let range = file.text.floor_char_boundary(start)..file.text.ceil_char_boundary(end);
        if matches!(error.kind(), ParseErrorKind::NestingDepthExceeded) {
            return too_deep(Span::new(file.id, range));
        }
        let reason = error.kind().to_string().to_lowercase();
        Problem::at(Span::new(file.id, range), format!("this is not valid JSON: {reason}"))
            .help("look for a missing comma, bracket or double quote here or just before")
    })?;
    let Some(root @ ast::Value::Object(_)) = &parsed.value else {
        let problem = Problem::at(Span::new(file.id, 0..0), "this file holds no JSON object");
        return Err(problem.help("write its settings between `{` and `}`"));
    };
    let groups = parsed.comments.unwrap_or_default();
    let comments = groups.values().flat_map(|group| group.iter());
    let mut comments: Vec<_> = comments.map(|comment| span(file.id, comment.range())).collect();
    comments.sort();
    comments.dedup();
    Ok((node(root, file.id, 0)?, comments))
}

fn node(value: &ast::Value, file: FileId, depth: usize) -> Result<Node, Problem> {
    let place = span(file, value.range());
    within_depth(depth, place)?;
    Ok(match value {
        ast::Value::NullKeyword(_) => Node::new(Value::Null, place),
        ast::Value::StringLit(string) => Node::from_text(&*string.value, place),
        ast::Value::NumberLit(number) => Node::from_text(number.value, place),
        ast::Value::BooleanLit(flag) => Node::from_text(&*flag.value.to_string(), place),
        ast::Value::Array(array) => {
            let items = array.elements.iter().map(|item| node(item, file, depth + 1));
            Node::new(Value::List(Rc::new(items.collect::<Result<_, _>>()?)), place)
        }
        ast::Value::Object(object) => {
            // Of two equal keys the last wins, as it does in the tools that read these files.
            let entries = object.properties.iter().map(|property| {
                let value = node(&property.value, file, depth + 1)?;
                Ok((property.name.as_str().into(), (span(file, property.name.range()), value)))
            });
            Node::new(Value::Map(Rc::new(entries.collect::<Result<_, Problem>>()?)), place)
        }
    })
}

fn span(file: FileId, range: Range) -> Span {
    Span::new(file, range.start..range.end)
}
