//! The reach of each changed environment as a Mermaid flowchart.

use envc_lints::diff::{Direction, Picture, PictureEdge};

use crate::safe;

/// Past these a picture is no longer taken in at a glance. The lists beside it are complete.
const MOST_ENVIRONMENTS: usize = 3;
const MOST_CHANGED: usize = 10;
const MOST_UNCHANGED: usize = 5;
const LONGEST_LABEL: usize = 60;

pub(super) fn picture(pictures: &[Picture]) -> String {
    if pictures.is_empty() {
        return String::new();
    }
    let mut widening_first: Vec<_> = pictures.iter().collect();
    widening_first.sort_by_key(|picture| picture.edges.iter().map(|edge| edge.direction).min());
    let mut out = String::from("\n```mermaid\nflowchart LR\n");
    for (number, picture) in widening_first.into_iter().take(MOST_ENVIRONMENTS).enumerate() {
        let agent = format!("e{number}");
        out += &format!("  {agent}([\"{}\"])\n", label(&picture.environment));
        for (direction, most) in [
            (Direction::Widens, MOST_CHANGED),
            (Direction::Narrows, MOST_CHANGED),
            (Direction::Neutral, MOST_UNCHANGED),
        ] {
            let edges: Vec<_> =
                picture.edges.iter().filter(|edge| edge.direction == direction).collect();
            let node = |at| format!("{agent}d{}n{at}", direction as u8);
            for (at, each) in edges.iter().take(most).enumerate() {
                out += &edge(&agent, &node(at), each);
            }
            if edges.len() > most {
                let target = format!("{} more", edges.len() - most);
                let rest = PictureEdge { direction, verb: "and", target, consequence: None };
                out += &edge(&agent, &node(most), &rest);
            }
        }
    }
    out + "  classDef new fill:#ffebe9,stroke:#cf222e,stroke-width:2px,color:#82071e\n  \
        classDef gone fill:#dafbe1,stroke:#1a7f37,stroke-dasharray:4,color:#116329\n```\n"
}

/// The words mark an edge as well as the colours do, for readers who cannot tell those apart.
fn edge(from: &str, to: &str, edge: &PictureEdge) -> String {
    let PictureEdge { direction, verb, target, consequence } = edge;
    let (arrow, lead, class) = match direction {
        Direction::Widens => ("==>", "NEW: ", ":::new"),
        Direction::Narrows => ("-.->", "no longer ", ":::gone"),
        Direction::Neutral => ("-->", "", ""),
    };
    let mut out =
        format!("  {from} {arrow}|\"{lead}{verb}\"| {to}[\"{}\"]{class}\n", label(target));
    out.extend(
        consequence.iter().map(|end| format!("  {to} {arrow} {to}x[\"{}\"]{class}\n", label(end))),
    );
    out
}

/// All but the plainest characters become entities, so that no text is read as Mermaid or HTML.
fn label(text: &str) -> String {
    let text = safe::text(text);
    let entity = |c: char| match c.is_alphanumeric() || " ./-,".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    let cut = if text.chars().count() > LONGEST_LABEL { "…" } else { "" };
    text.chars().take(LONGEST_LABEL).map(entity).collect::<String>() + cut
}
