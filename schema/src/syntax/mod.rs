//! KDL files as nodes with spans, read within fixed limits.
//!
//! The `kdl` crate takes exponential time or overflows the stack on some inputs, and its errors
//! are terse. So `lexer` and `screen` go over the text first, in linear time, and it parses only
//! what they pass: well-formed nodes of bounded depth, with comments blanked out.

pub(crate) mod cursor;
mod format;
mod lexer;
mod screen;
mod shape;

use std::io;
use std::path::Path;

use kdl::{KdlDocument, KdlEntry, KdlNode, KdlValue};

use crate::source::decode;
use crate::{FileId, Files, Problem, Sources, Span, Spanned};
pub use format::format;
pub use shape::{Shape, conform};

const MAX_BYTES: usize = 1 << 20;

/// A node with `parts`, each of one or more lines, as its children. It has no last line end.
pub fn block(head: &str, parts: &[String]) -> String {
    let indent = |line: &str| if line.is_empty() { "\n".into() } else { format!("    {line}\n") };
    match String::from_iter(parts.iter().flat_map(|part| part.split('\n')).map(indent)) {
        body if body.is_empty() => head.into(),
        body => format!("{head} {{\n{body}}}"),
    }
}

/// `text` as a KDL string on one line.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        c if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.into(),
        c => c.escape_unicode().to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// One KDL node.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: Spanned<String>,
    /// The name with its arguments and properties.
    pub span: Span,
    /// The same, with the children too.
    pub extent: Span,
    pub arguments: Vec<Spanned<Value>>,
    pub properties: Vec<(Spanned<String>, Spanned<Value>)>,
    pub children: Vec<Node>,
}

/// An argument, or a property's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    String(String),
    Integer(i128),
    Float(f64),
    Bool(bool),
    Null,
    /// Malformed, and already reported.
    Invalid,
}

impl Node {
    pub fn property(&self, name: &str) -> Option<&Spanned<Value>> {
        self.properties.iter().find(|(key, _)| key.value == name).map(|(_, value)| value)
    }

    /// Marks every span as brought in by a `use`.
    pub(crate) fn mark(&mut self, via: Option<u32>) {
        let arguments = self.arguments.iter_mut().map(|argument| &mut argument.span);
        let properties =
            self.properties.iter_mut().flat_map(|(key, value)| [&mut key.span, &mut value.span]);
        let own = [&mut self.name.span, &mut self.span, &mut self.extent];
        own.into_iter().chain(arguments).chain(properties).for_each(|span| span.via = via);
        self.children.iter_mut().for_each(|child| child.mark(via));
    }
}

/// A file that parsed, perhaps with malformed values in it.
pub struct Document {
    pub file: FileId,
    pub nodes: Vec<Node>,
}

/// Reads a KDL file into `sources`. Errors go to `problems`. `None` if it cannot be parsed.
pub fn read(
    files: &dyn Files,
    path: &Path,
    sources: &mut Sources,
    problems: &mut Vec<Problem>,
) -> Option<Document> {
    let problem = match load_text(files, path) {
        Ok(text) => {
            let file = sources.add(path, text);
            return parse(file, &sources.get(file).text, problems);
        }
        Err((before, message, help)) => {
            let end = before.len();
            Problem::at(Span::new(sources.add(path, before), end..end), message).help(help)
        }
    };
    problems.push(problem);
    None
}

/// On failure: the text before the fault, what is wrong, and what to do.
fn load_text(files: &dyn Files, path: &Path) -> Result<String, (String, String, &'static str)> {
    let refuse = |message: String, help| Err((String::new(), message, help));
    match files.read(path, MAX_BYTES + 1) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            refuse("this file does not exist".into(), "check the path")
        }
        Err(error) => {
            refuse(format!("cannot read this file: {error}"), "check the path and its permissions")
        }
        Ok(bytes) if bytes.len() > MAX_BYTES => {
            refuse("this file is larger than 1 MiB".into(), "split it, and `import` the parts")
        }
        Ok(bytes) => decode(&bytes).map_err(|before| {
            (before, "the text is neither UTF-8 nor UTF-16 here".into(), "save the file as UTF-8")
        }),
    }
}

pub(crate) fn parse(file: FileId, text: &str, problems: &mut Vec<Problem>) -> Option<Document> {
    let screened = screen::screen(file, text, problems)?;
    match KdlDocument::parse_v2(&screened.text) {
        Ok(document) => {
            let nodes = Converter { file, screened: &screened, problems }.nodes(&document);
            Some(Document { file, nodes })
        }
        Err(error) => {
            let first = error.diagnostics.first();
            let at = text.floor_char_boundary(first.map_or(0, |first| first.span.offset()));
            let detail = first.and_then(|first| first.message.as_deref()).unwrap_or("syntax error");
            let problem = Problem::at(Span::new(file, at..at), format!("not valid KDL: {detail}"));
            problems.push(problem.help("envc reads KDL 2"));
            None
        }
    }
}

struct Converter<'a> {
    file: FileId,
    screened: &'a screen::Screened,
    problems: &'a mut Vec<Problem>,
}

impl Converter<'_> {
    fn nodes(&mut self, document: &KdlDocument) -> Vec<Node> {
        document.nodes().iter().filter_map(|node| self.node(node)).collect()
    }

    fn node(&mut self, node: &KdlNode) -> Option<Node> {
        let name = self.name(node.name())?;
        let (mut arguments, mut properties) = (Vec::new(), Vec::new());
        let mut seen = std::collections::BTreeMap::new();
        let mut span = name.span;
        for entry in node.entries() {
            let value = self.value(entry);
            span = span.to(value.span);
            let Some(key) = entry.name() else {
                arguments.push(value);
                continue;
            };
            let Some(key) = self.name(key) else { continue };
            match seen.insert(key.value.clone(), key.span) {
                None => properties.push((key, value)),
                Some(first) => self.problems.push(
                    Problem::at(key.span, format!("`{}` is given twice", key.value))
                        .see(first, "first given here")
                        .help("keep one; KDL would silently take the last"),
                ),
            }
        }
        let children = node.children().map(|block| self.nodes(block)).unwrap_or_default();
        let extent = span.to(self.span(node.span().offset(), node.span().len()));
        Some(Node { name, span, extent, arguments, properties, children })
    }

    fn name(&self, name: &kdl::KdlIdentifier) -> Option<Spanned<String>> {
        let span = self.span(name.span().offset(), name.span().len());
        (!self.screened.malformed.contains(&span.start)).then(|| span.with(name.value().into()))
    }

    fn value(&self, entry: &KdlEntry) -> Spanned<Value> {
        let mut span = self.span(entry.span().offset(), entry.span().len());
        if let Some(name) = entry.name() {
            let after_name = name.span().offset() + name.span().len();
            let value = self.screened.text[after_name..span.end].trim_start_matches([' ', '=']);
            span.start = span.end - value.len();
        }
        span.with(match entry.value() {
            _ if self.screened.malformed.contains(&span.start) => Value::Invalid,
            KdlValue::String(text) => Value::String(text.clone()),
            KdlValue::Integer(number) => Value::Integer(*number),
            KdlValue::Float(number) => Value::Float(*number),
            KdlValue::Bool(flag) => Value::Bool(*flag),
            KdlValue::Null => Value::Null,
        })
    }

    /// A span without the blanks that `kdl` counts in.
    fn span(&self, offset: usize, length: usize) -> Span {
        let text = &self.screened.text[offset..offset + length];
        let start = offset + length - text.trim_start().len();
        Span::new(self.file, start..start + text.trim().len())
    }
}
