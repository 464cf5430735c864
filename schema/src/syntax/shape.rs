//! Checks nodes against the grammar.

use super::{Node, Value};
use crate::{Problem, Sources, Span};

/// The arguments, properties and children that a node takes. The caller checks their values.
#[derive(Clone, Copy)]
pub struct Shape {
    /// An example, which starts with the node's name.
    pub(crate) usage: &'static str,
    pub(crate) about: &'static str,
    pub(crate) arguments: (usize, usize),
    pub(crate) required: &'static [&'static str],
    pub(crate) optional: &'static [&'static str],
    pub(crate) children: &'static [Shape],
}

impl Shape {
    /// Stands for any property name in [`Shape::optional`].
    pub const ANY: &'static [&'static str] = &["*"];

    /// A node with no values and no block. `usage` is an example that starts with its name.
    pub const fn new(usage: &'static str) -> Self {
        Self { usage, about: "", arguments: (0, 0), required: &[], optional: &[], children: &[] }
    }

    pub const fn arguments(self, least: usize, most: usize) -> Self {
        Self { arguments: (least, most), ..self }
    }

    pub const fn required(self, required: &'static [&'static str]) -> Self {
        Self { required, ..self }
    }

    pub const fn optional(self, optional: &'static [&'static str]) -> Self {
        Self { optional, ..self }
    }

    pub const fn children(self, children: &'static [Shape]) -> Self {
        Self { children, ..self }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    fn check_values(&self, node: &Node, sources: &Sources, problems: &mut Vec<Problem>) {
        let name = self.name();
        let misuse = |span, message: String| {
            Problem::at(span, message).help(format!("for example: {}", self.usage))
        };
        let known = [self.required, self.optional].concat();
        let before = problems.len();
        for (key, value) in &node.properties {
            if known.contains(&key.as_str()) || known == Self::ANY {
                continue;
            }
            problems.push(if !known.is_empty() {
                Problem::unknown(key.span, "property", key, &known)
            } else if self.arguments.1 > 1 {
                // A version such as 3.10 must be taken as written, not as the number it parses to.
                let written = match &value.value {
                    Value::String(text) => text,
                    _ => sources.text(value.span),
                };
                let message = format!("`{name}` takes strings, but this is a property");
                let problem = Problem::at(key.span.to(value.span), message);
                let between = Span::new(key.span.file, key.span.end..value.span.start);
                if sources.text(between).trim() == "=" {
                    problem.fix(format!("{:?}", format!("{}={written}", key.value)))
                } else {
                    // A fix would swallow the comment that stands there.
                    problem.help("write the name, the `=` and the value as one quoted string")
                }
            } else {
                misuse(key.span, format!("`{name}` takes no properties"))
            });
        }
        if let Some(extra) = node.arguments.get(self.arguments.1) {
            let most = if self.arguments.1 == 0 { "no" } else { "no further" };
            let mut problem = misuse(extra.span, format!("`{name}` takes {most} argument"));
            let is_word = sources.text(extra.span).starts_with(|c: char| c.is_ascii_alphabetic());
            if let Some(help) = problem.help.as_mut().filter(|_| is_word) {
                *help += "\nif a node starts here, put `;` before it";
            }
            problems.push(problem);
        }
        // What is missing is most likely what was just reported as misspelled.
        if problems.len() > before {
            return;
        }
        if node.arguments.len() < self.arguments.0 {
            problems.push(misuse(node.span, format!("`{name}` needs a value")));
        }
        for key in self.required.iter().filter(|key| node.property(key).is_none()) {
            problems.push(misuse(node.span, format!("`{name}` needs `{key}=`")));
        }
    }
}

/// Reports all that does not fit `shapes`, and removes the nodes that are unknown.
pub fn conform(
    nodes: &mut Vec<Node>,
    shapes: &[Shape],
    sources: &Sources,
    problems: &mut Vec<Problem>,
) {
    nodes.retain_mut(|node| {
        let Some(shape) = shapes.iter().find(|shape| shape.name() == node.name.value) else {
            problems.push(unknown_node(node, shapes));
            return false;
        };
        shape.check_values(node, sources, problems);
        if let ([], Some(child)) = (shape.children, node.children.first()) {
            let problem = Problem::at(child.span, format!("`{}` takes no block", shape.name()));
            problems.push(problem.help(format!("for example: {}", shape.usage)));
            node.children.clear();
        }
        conform(&mut node.children, shape.children, sources, problems);
        true
    });
}

fn unknown_node(node: &Node, shapes: &[Shape]) -> Problem {
    let name = node.name.as_str();
    let holds_it = |shape: &&Shape| shape.children.iter().any(|child| child.name() == name);
    if let Some(parent) = shapes.iter().find(holds_it) {
        return Problem::at(node.name.span, format!("`{name}` is not allowed here"))
            .help(format!("move it inside `{} {{ … }}`", parent.name()));
    }
    let valid: Vec<_> = shapes.iter().map(Shape::name).collect();
    Problem::unknown(node.name.span, "node", name, &valid)
}
