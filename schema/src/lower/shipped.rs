//! The templates that come with envc, as `use "envc:NAME"`.

use std::path::Path;

use super::compose::Block;
use super::reader::Reader;
use crate::syntax::{self, Value};
use crate::{Sources, Span, grammar};

pub(super) const PREFIX: &str = "envc:";

/// Each is a file with one `template` of its name, less the prefix.
pub(crate) const TEMPLATES: &[(&str, &str)] = &[
    ("envc:aider", include_str!("../../templates/aider.kdl")),
    ("envc:claude-code", include_str!("../../templates/claude-code.kdl")),
    ("envc:codex", include_str!("../../templates/codex.kdl")),
];

impl Sources {
    /// Whether `span` is in a template that comes with envc.
    pub fn is_shipped(&self, span: Span) -> bool {
        TEMPLATES.iter().any(|(name, _)| self.get(span.file).path == Path::new(name))
    }
}

/// The shipped templates that `blocks` use.
pub(super) fn used_by(blocks: &[Block], reader: &mut Reader) -> Vec<Block> {
    let is_used = |name: &str| {
        let nodes = blocks.iter().flat_map(|block| &block.node.children);
        let mut arguments = nodes.filter(|node| *node.name == "use").flat_map(|n| &n.arguments);
        arguments.any(|argument| matches!(&argument.value, Value::String(text) if text == name))
    };
    let used = TEMPLATES.iter().filter(|(name, _)| is_used(name));
    used.filter_map(|(name, text)| load(name, text, reader)).collect()
}

fn load(name: &str, text: &str, reader: &mut Reader) -> Option<Block> {
    let file = reader.sources.add(Path::new(name), text.into());
    let mut nodes = syntax::parse(file, text, &mut reader.problems)?.nodes;
    syntax::conform(&mut nodes, grammar::DEFINITION, reader.sources, &mut reader.problems);
    let mut block = Block::new(nodes.into_iter().find(|node| *node.name == "template")?, reader)?;
    block.name.value = name.into();
    Some(block)
}
