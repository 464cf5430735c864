//! The nodes of a policy, and waivers.

use super::choices::{Choices, Layers};
use super::reader::Reader;
use super::{access, names};
use crate::model::*;
use crate::syntax::{Document, Node};
use crate::{Span, Spanned};

pub(super) fn lower(document: &Document, reader: &mut Reader) -> Policy {
    let blocks: Vec<_> = document.nodes.iter().filter(|node| node.name.value == "policy").collect();
    if blocks.is_empty() && reader.problems.is_empty() {
        let help = "add `policy { … }`";
        reader.refuse(Span::new(document.file, 0..0), "the file has no `policy` block", help);
    }
    let mut policy = Policy::default();
    let (mut levels, mut egress) = (Choices::default(), Choices::default());
    let mut limits = ["waiver", "credential", "image-age"].map(|key| (key, Choices::default()));
    for node in blocks.iter().flat_map(|block| &block.children) {
        match node.name.as_str() {
            "level" => {
                if let Some(level) = level(node, reader) {
                    levels.offer(&format!("the level of `{}`", level.rule), 0, Some(level));
                }
            }
            "forbid" => {
                policy.forbid.extend(node.arguments.iter().filter_map(|id| reader.rule(id)))
            }
            "limits" => {
                for (key, limit) in &mut limits {
                    let value = reader.property(node, key, Duration::parse);
                    limit.offer(&format!("the `{key}` limit"), 0, value);
                }
            }
            "images" => policy.images.extend(reader.arguments(node, "pattern", names::line)),
            "egress" => {
                let all = node.children.iter().flat_map(|child| access::allow(child, reader));
                egress.offer("`egress`", 0, Some(node.span.with(all.collect())));
            }
            "production" => {
                policy.production.extend(reader.arguments(node, "pattern", names::line))
            }
            "exclude" => policy.exclude.extend(reader.arguments(node, "pattern", names::pattern)),
            "waive" => policy.waivers.extend(waiver(node, reader)),
            other => unreachable!("the grammar has no `{other}` in `policy`"),
        }
    }
    // Without `!`, each pattern can only exclude more, so `diff` can judge it alone.
    for pattern in policy.exclude.iter().filter(|pattern| pattern.starts_with('!')) {
        let help = "list only what is to be left out";
        reader.refuse(pattern.span, "a pattern of `exclude` cannot start with `!`", help);
    }
    let layers = Layers::default();
    policy.levels = levels.all(&layers, reader);
    policy.egress = egress.one(&layers, reader);
    [policy.waiver_limit, policy.credential_limit, policy.image_age_limit] =
        limits.map(|(_, limit)| limit.one(&layers, reader));
    policy
}

fn level(node: &Node, reader: &mut Reader) -> Option<Spanned<Level>> {
    let rule = reader.rule(node.arguments.first()?);
    let severity = reader.keyword(node.arguments.get(1)?)?.value;
    Some(node.span.with(Level { rule: rule?.value, severity }))
}

pub(super) fn waiver(node: &Node, reader: &mut Reader) -> Option<Spanned<Waiver>> {
    let reason = reader.property(node, "reason", names::text);
    let on = reader.property(node, "on", names::line).map(|subject| subject.value);
    let until = reader.property(node, "until", parse_date).map(|date| date.value);
    let file = reader.property(node, "file", names::inner_path).map(|path| path.value);
    let rule = reader.rule(node.arguments.first()?)?.value;
    Some(node.span.with(Waiver { rule, reason: reason?.value, on, until, file }))
}
