//! The templates that come with envc, as `use "envc:NAME"`.

mod provider;
#[cfg(test)]
mod tests;

use std::path::Path;

use super::compose::Block;
use super::reader::Reader;
use crate::agents::{AGENTS, Agent};
use crate::syntax::{self, Node, Value};
use crate::{Sources, Span, grammar};

pub(super) const PREFIX: &str = "envc:";

/// Each one's name and text.
pub(crate) const TEMPLATES: &[(&str, &str)] = &{
    let (mut all, mut at) = ([("", ""); AGENTS.len()], 0);
    while at < all.len() {
        all[at] = (AGENTS[at].template, AGENTS[at].text);
        at += 1;
    }
    all
};

impl Sources {
    /// Whether `span` is in a template that comes with envc.
    pub fn is_shipped(&self, span: Span) -> bool {
        Agent::at(span, self).is_some()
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

/// `block` as the properties of the `use` in `node` change it. `None` if there are none, or after a
/// mistake. A template is applied once, so they cannot change one that `is_applied`.
pub(super) fn changed(
    block: &Block,
    node: &Node,
    is_applied: bool,
    reader: &mut Reader,
) -> Option<Block> {
    let (first, _) = node.properties.first()?;
    let agent = AGENTS.iter().find(|agent| agent.template == block.name.as_str());
    let Some(agent) = agent.filter(|_| node.arguments.len() == 1) else {
        let help = "give that template a `use` of its own, or remove them";
        reader.refuse(first.span, "properties apply only to one built-in template", help);
        return None;
    };
    if is_applied {
        let message = format!("`{}` is in use already, so these would be ignored", agent.template);
        reader.refuse(first.span, message, "only its first `use` may have properties");
        return None;
    }
    let text = provider::rewrite(agent, &block.node, node, reader)?;
    load(agent.template, &text, reader)
}

fn load(name: &str, text: &str, reader: &mut Reader) -> Option<Block> {
    let file = reader.sources.add(Path::new(name), text.into());
    let mut nodes = syntax::parse(file, text, &mut reader.problems)?.nodes;
    syntax::conform(&mut nodes, grammar::DEFINITION, reader.sources, &mut reader.problems);
    let mut block = Block::new(nodes.into_iter().find(|node| *node.name == "template")?, reader)?;
    block.name.value = name.into();
    Some(block)
}
