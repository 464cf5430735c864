//! Applies templates to environments.

use std::collections::{BTreeMap, BTreeSet};

use super::choices::Layers;
use super::environment::Draft;
use super::reader::Reader;
use super::{names, shipped};
use crate::model::{Definition, Environment};
use crate::syntax::Node;
use crate::{FileId, Problem, Span, Spanned};

const MAX_BLOCKS: usize = 256;
const MAX_USE_DEPTH: usize = 16;
/// Nodes and values in one environment, and in all of a definition's together.
const MAX_ENVIRONMENT_SIZE: usize = 5_000;
const MAX_TOTAL_SIZE: usize = 100_000;

/// An `environment` or a `template`.
pub(super) struct Block {
    pub(super) name: Spanned<String>,
    pub(super) node: Node,
}

impl Block {
    pub(super) fn new(node: Node, reader: &mut Reader) -> Option<Self> {
        let name = reader.text(node.arguments.first()?)?;
        if let Err(help) = names::identifier(&name) {
            reader.refuse(name.span, "this name is not valid", &help);
        }
        Some(Self { name, node })
    }

    fn is_template(&self) -> bool {
        self.node.name.value == "template"
    }
}

pub(super) struct Composer<'a, 'r> {
    blocks: &'a [Block],
    /// An import failed, so unknown templates are not reported.
    is_partial: bool,
    reader: &'a mut Reader<'r>,
    total_size: usize,
    visited: BTreeSet<usize>,
}

/// One environment while its templates are applied.
#[derive(Default)]
struct Expansion {
    draft: Draft,
    layers: Layers,
    open: Vec<usize>,
    size: usize,
}

impl<'a, 'r> Composer<'a, 'r> {
    pub(super) fn new(blocks: &'a [Block], is_partial: bool, reader: &'a mut Reader<'r>) -> Self {
        Self { blocks, is_partial, reader, total_size: 0, visited: BTreeSet::new() }
    }

    pub(super) fn definition(mut self, files: Vec<FileId>) -> Definition {
        let mut definition = Definition { files, ..Definition::default() };
        if let Some(block) = self.blocks.get(MAX_BLOCKS) {
            let help = "split the definition";
            self.reader.refuse(block.name.span, "more than 256 environments and templates", help);
            return definition;
        }
        self.check_names();
        let (templates, environments): (Vec<_>, Vec<_>) =
            (0..self.blocks.len()).partition(|index| self.blocks[*index].is_template());
        definition.environments = environments.iter().map(|index| self.compose(*index)).collect();
        for index in templates {
            if self.blocks[index].name.starts_with(shipped::PREFIX) {
                continue;
            }
            if environments.is_empty() {
                definition.templates.push(self.compose(index));
            } else if !self.visited.contains(&index) {
                // Mistakes count even in a template that nothing uses yet.
                self.compose(index);
            }
        }
        if let ([], [file, ..], []) =
            (self.blocks, &definition.files[..], &self.reader.problems[..])
        {
            let help = "add `environment agent { image { debian trixie } }`";
            self.reader.refuse(Span::new(*file, 0..0), "the file defines no environment", help);
        }
        definition
    }

    fn check_names(&mut self) {
        let mut seen = BTreeMap::new();
        for Block { name, node } in self.blocks {
            // Names become folder names, which some hosts compare without case.
            if let Some(first) = seen.insert((&node.name.value, name.to_lowercase()), name.span) {
                let message = format!("{} `{}` is defined twice", node.name.value, name.value);
                let problem = Problem::at(name.span, message).see(first, "first defined here");
                self.reader.report(problem.help("rename one of them"));
            }
        }
    }

    fn compose(&mut self, index: usize) -> Environment {
        let mut expansion = Expansion::default();
        self.apply(index, None, None, &mut expansion);
        let Block { name, node } = &self.blocks[index];
        let mut environment =
            expansion.draft.finish(name.clone(), node.extent, &expansion.layers, self.reader);
        for (at, Block { name, .. }) in self.blocks.iter().enumerate() {
            if at != index && expansion.layers.contains(at) {
                environment.written.push(name.span.with(format!("template.{}", name.value)));
            }
        }
        environment
    }

    /// Applies the templates that a block uses, and then the block itself, or what the properties
    /// of its `use` have `changed` it to.
    fn apply(
        &mut self,
        index: usize,
        changed: Option<&Block>,
        via: Option<u32>,
        expansion: &mut Expansion,
    ) {
        self.visited.insert(index);
        expansion.layers.add(index);
        let block = changed.unwrap_or(&self.blocks[index]);
        let added = size(&block.node);
        expansion.size += added;
        self.total_size += added;
        if expansion.size > MAX_ENVIRONMENT_SIZE || self.total_size > MAX_TOTAL_SIZE {
            let help = "with templates applied, an environment may have 5,000 nodes and values, \
                        and a definition 100,000";
            self.reader.refuse(block.name.span, "this block is too large", help);
            return;
        }
        let mut node = block.node.clone();
        node.mark(via);
        let (uses, own): (Vec<_>, Vec<_>) =
            node.children.iter().partition(|child| child.name.value == "use");
        expansion.open.push(index);
        let named = uses.iter().flat_map(|&node| node.arguments.iter().map(move |it| (node, it)));
        for (line, argument) in named {
            let Some(name) = self.reader.text(argument) else { continue };
            let Some(used) = self.template(&name, &expansion.open) else { continue };
            let is_applied = expansion.layers.contains(used);
            let changed = shipped::changed(&self.blocks[used], line, is_applied, self.reader);
            if !is_applied {
                let via = self.reader.sources.record_use(name.span);
                self.apply(used, changed.as_ref(), via, expansion);
            }
            expansion.layers.set_above(index, used);
        }
        expansion.open.pop();
        for node in own {
            expansion.draft.add(node, index, self.reader);
        }
    }

    fn template(&mut self, name: &Spanned<String>, open: &[usize]) -> Option<usize> {
        let problem = |message: String| Problem::at(name.span, message);
        let found = self.blocks.iter().position(|block| block.is_template() && block.name == *name);
        let problem = match found {
            Some(index) if open.contains(&index) => {
                let cycle = open.iter().skip_while(|open| **open != index).chain([&index]);
                let names: Vec<_> = cycle.map(|index| self.blocks[*index].name.as_str()).collect();
                problem(format!("templates use each other: {}", names.join(" → ")))
                    .help("move what they share to a template of its own")
            }
            Some(_) if open.len() > MAX_USE_DEPTH => {
                problem("templates nest more than 16 deep".into()).help("list them in one `use`")
            }
            Some(index) => return Some(index),
            None if name.starts_with(shipped::PREFIX) => {
                let valid: Vec<_> = shipped::TEMPLATES.iter().map(|(name, _)| *name).collect();
                Problem::unknown(name.span, "template", name, &valid)
            }
            None if self.is_partial => return None,
            None => {
                let templates = self.blocks.iter().filter(|block| block.is_template());
                let valid: Vec<_> = templates.map(|block| block.name.as_str()).collect();
                let mut problem = Problem::unknown(name.span, "template", name, &valid);
                let prefixed = format!("{}{}", shipped::PREFIX, name.value);
                if shipped::TEMPLATES.iter().any(|(known, _)| *known == prefixed) {
                    problem.help = Some(format!("did you mean \"{prefixed}\"?"));
                }
                problem.help.get_or_insert_with(|| "define it, or `import` its file".into());
                problem
            }
        };
        self.reader.report(problem);
        None
    }
}

fn size(node: &Node) -> usize {
    1 + node.arguments.len() + node.properties.len() + node.children.iter().map(size).sum::<usize>()
}
