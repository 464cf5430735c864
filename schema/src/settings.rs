//! The user's own settings: `envc/config.kdl` in their configuration folder, or in `/etc`.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::{Keyword, Registry};
use crate::syntax::{self, Node, Shape, Value};
use crate::{Files, Problem, Sources};

const SHAPES: &[Shape] = &[
    Shape::new("envc 1").arguments(1, 1),
    Shape::new(r#"source apt "https://mirror.example/debian""#).arguments(2, usize::MAX),
    Shape::new(r#"otlp "https://collector.example:4318""#).arguments(1, 1),
];
/// The archive that keeps apt's old versions.
pub const APT_SNAPSHOT: &str = "apt-snapshot";

/// The nodes that the file may have.
pub fn node_names() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().map(|shape| shape.name())
}

/// What may follow `source`.
pub fn source_kinds() -> Vec<&'static str> {
    let mut kinds = Registry::words();
    kinds.insert(1, APT_SNAPSHOT);
    kinds
}

/// The variable that wins over `source KIND`.
pub fn source_variable(kind: &str) -> String {
    format!("ENVC_SOURCE_{}", kind.to_uppercase().replace('-', "_"))
}

#[derive(Debug, Default, PartialEq)]
pub struct UserSettings {
    /// Addresses by kind of source.
    pub sources: BTreeMap<String, Vec<String>>,
    /// The collector of task logs.
    pub otlp: Option<String>,
}

impl UserSettings {
    /// A missing file sets nothing.
    pub fn read(
        files: &dyn Files,
        path: &Path,
        sources: &mut Sources,
    ) -> Result<Self, Vec<Problem>> {
        let (mut settings, mut problems) = (Self::default(), Vec::new());
        if files.kind(path).is_some()
            && let Some(mut document) = syntax::read(files, path, sources, &mut problems)
        {
            syntax::conform(&mut document.nodes, SHAPES, sources, &mut problems);
            problems.extend(document.nodes.iter().filter_map(|node| settings.take(node).err()));
        }
        if problems.is_empty() { Ok(settings) } else { Err(problems) }
    }

    /// With what `fallback` sets and this does not.
    pub fn over(self, fallback: Self) -> Self {
        let sources = fallback.sources.into_iter().chain(self.sources).collect();
        Self { sources, otlp: self.otlp.or(fallback.otlp) }
    }

    fn take(&mut self, node: &Node) -> Result<(), Problem> {
        let Some(first) = node.arguments.first() else { return Ok(()) };
        if node.name.value == "envc" {
            let problem =
                Problem::at(first.span, "this envc reads only version 1").help("write `envc 1`");
            return if first.value == Value::Integer(1) { Ok(()) } else { Err(problem) };
        }
        let texts = node.arguments.iter().map(|argument| match &argument.value {
            Value::String(text) => Ok(text.clone()),
            _ => {
                Err(Problem::at(argument.span, "this should be a string").help("put it in quotes"))
            }
        });
        let mut texts = texts.collect::<Result<Vec<_>, _>>()?;
        if node.name.value == "otlp" {
            let again = Problem::at(first.span, "there is already a collector").help("keep one");
            return self.otlp.replace(texts.remove(0)).map_or(Ok(()), |_| Err(again));
        }
        let kind = texts.remove(0);
        if !source_kinds().contains(&kind.as_str()) {
            return Err(Problem::unknown(first.span, "kind of source", &kind, &source_kinds()));
        }
        self.sources.entry(kind).or_default().extend(texts);
        Ok(())
    }
}
