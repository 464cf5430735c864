//! The YAML between two `---` lines at the start of a Markdown file.

use super::reader::File;
use super::tree::{Node, Value};
use super::yaml;
use crate::{Problem, Span};

/// Its values, which are null if there is none, and the places of its comments.
pub(super) fn parse(file: &File) -> Result<(Node, Vec<Span>), Problem> {
    let nothing = Node::new(Value::Null, Span::new(file.id, 0..0));
    let Some(end) = end(&file.text) else { return Ok((nothing, Vec::new())) };
    let read = |text: &str| yaml::parse(&File { text: text.into(), ..file.clone() });
    let text = &file.text[..end];
    let (documents, comments) = read(text).or_else(|_| read(&without_prose(text)))?;
    Ok((documents.into_iter().next().unwrap_or(nothing), comments))
}

/// Where its closing line starts.
pub(super) fn end(text: &str) -> Option<usize> {
    let mut lines = text.split_inclusive('\n');
    let mut at = lines.next().filter(|line| line.trim_end() == "---")?.len();
    for line in lines {
        if line.trim_end() == "---" {
            return Some(at);
        }
        at += line.len();
    }
    None
}

/// Agents take descriptions that are not valid YAML. This blanks all but the keys that grant
/// something, and keeps every place.
fn without_prose(text: &str) -> String {
    let granting = ["allowed-tools", "tools", "permission", "hooks", "mcp"];
    let (mut kept, mut is_kept) = (String::new(), false);
    for line in text.split_inclusive('\n') {
        if line.starts_with(|first: char| first.is_alphabetic() || first == '<') {
            is_kept =
                granting.iter().any(|key| line.starts_with(key)) && line.trim_end() != "tools: *";
        }
        if is_kept || line.starts_with("# envc") {
            kept.push_str(line);
        } else {
            kept.extend(line.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
        }
    }
    kept
}
