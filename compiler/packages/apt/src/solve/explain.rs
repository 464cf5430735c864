//! Tells why a request cannot be met, as a chain from the definition to the dead end.

use std::collections::{BTreeSet, VecDeque};

use envc_deb::alternatives;
use envc_error::Error;
use resolvo::Interner;
use resolvo::conflict::{ConflictCause, ConflictEdge, ConflictGraph, ConflictNode};

use super::provider::Provider;
use crate::AptRequest;
use crate::index::Index;

const MOST_LINES: usize = 20;

pub(super) fn explain(
    conflict: &ConflictGraph,
    provider: &Provider,
    request: &AptRequest,
) -> Error {
    let graph = &conflict.graph;
    let name = |node| match graph[node] {
        ConflictNode::Solvable(id) => provider.display_solvable(id).to_string(),
        _ => String::new(),
    };
    let (mut steps, mut dead_ends, mut asked) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut queue = VecDeque::from([conflict.root_node]);
    let mut seen = BTreeSet::new();
    while let Some(from) = queue.pop_front() {
        for edge in graph.raw_edges().iter().filter(|edge| edge.source() == from) {
            let (source, target) = (name(from), name(edge.target()));
            match edge.weight {
                ConflictEdge::Requires(requirement) => {
                    let text = provider.text_of(requirement);
                    if from == conflict.root_node && request.packages.contains(&text) {
                        asked.insert(text);
                    } else if from == conflict.root_node {
                        steps.push(format!("every image has `{text}`"));
                    } else if Some(edge.target()) == conflict.unresolved_node {
                        let on_offer = on_offer(provider.index, &text);
                        dead_ends.push(format!("{source} needs `{text}`, but {on_offer}"));
                    } else {
                        steps.push(format!("{source} needs `{text}`"));
                    }
                }
                ConflictEdge::Conflict(ConflictCause::Constrains(set)) => {
                    dead_ends
                        .push(format!("{source} {} {target}", provider.display_version_set(set)));
                }
                ConflictEdge::Conflict(_) => {
                    dead_ends.push(format!("{source} and {target} cannot both be installed"));
                }
            }
            if seen.insert(edge.target()) {
                queue.push_back(edge.target());
            }
        }
    }

    let quoted: Vec<_> = asked.iter().map(|text| format!("`{text}`")).collect();
    let error = Error::input(match quoted.len() {
        0 => "the distribution's own packages do not fit together".to_owned(),
        1 => format!("{} cannot be installed", quoted[0]),
        _ => format!("{} cannot be installed together", quoted.join(" and ")),
    })
    .details([steps, dead_ends].into_iter().flat_map(shorten))
    .help(match asked.len() {
        0 | 1 => "remove it or its version, or add the `repository` that has what it needs",
        _ => "remove one of them from `apt`",
    });
    asked.last().into_iter().fold(error, Error::about)
}

fn on_offer(index: &Index, clause: &str) -> String {
    let options = alternatives(clause).flat_map(|(_, options)| options);
    let versions: Vec<_> = options
        .flat_map(|relation| index.named(relation.name))
        .map(|id| index.packages[*id].to_string())
        .collect();
    match versions.is_empty() {
        true => "no archive has it".into(),
        false => format!("there is only {}", versions.join(", ")),
    }
}

fn shorten(mut lines: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    lines.retain(|line| seen.insert(line.clone()));
    if lines.len() > MOST_LINES {
        let rest = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {rest} more like these"));
    }
    lines
}
