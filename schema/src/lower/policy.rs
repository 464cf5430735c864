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
    let (mut sources, mut mcp) = (Choices::default(), Choices::default());
    let mut limits = ["waiver", "credential", "image-age"].map(|key| (key, Choices::default()));
    for node in blocks.iter().flat_map(|block| &block.children) {
        if node.name.value != "waive"
            && let Some(reason) = reader.property(node, "reason", names::text)
        {
            policy.reasons.push(node.extent.with(reason.value));
        }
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
            "sources" => {
                let all = node.children.iter().flat_map(|child| access::allow(child, reader));
                sources.offer("`sources`", 0, Some(node.span.with(Vec::from_iter(all))));
            }
            "mcp" => {
                let all = node.children.iter().flat_map(|child| servers(child, reader));
                mcp.offer("`mcp`", 0, Some(node.span.with(Vec::from_iter(all))));
            }
            "require" => policy.requirements.extend(requirement(node, reader)),
            "ban" => policy.bans.extend(ban(node, reader)),
            "waivers" => policy.counted_waivers = reader.keyword_argument(node),
            "permit" => policy.permit = reader.keyword_argument(node),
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
    policy.sources = sources.one(&layers, reader);
    policy.mcp = mcp.one(&layers, reader);
    [policy.waiver_limit, policy.credential_limit, policy.image_age_limit] =
        limits.map(|(_, limit)| limit.one(&layers, reader));
    policy
}

fn level(node: &Node, reader: &mut Reader) -> Option<Spanned<Level>> {
    let rule = reader.rule(node.arguments.first()?);
    let severity = reader.keyword(node.arguments.get(1)?)?.value;
    Some(node.span.with(Level { rule: rule?.value, severity }))
}

fn requirement(node: &Node, reader: &mut Reader) -> Option<Spanned<Requirement>> {
    let key = reader.exactly_one(node, &["template", "protect", "timeout"])?;
    only_beside(node, "from", "template", reader);
    Some(node.span.with(match key {
        "template" => {
            let from = reader.property(node, "from", names::line).map(|from| from.value);
            Requirement::Template { name: reader.property(node, key, names::line)?.value, from }
        }
        "protect" => Requirement::Protect(reader.property(node, key, required_pattern)?.value),
        _ => Requirement::Timeout(reader.property(node, key, Duration::parse)?.value),
    }))
}

/// With only `*` and `**`, it can be decided whether another pattern covers this one.
fn required_pattern(text: &str) -> Result<String, String> {
    if text.starts_with('!') || text.contains(['?', '[']) {
        return Err("use only `*` and `**`, with no `!`, `?` or `[`".into());
    }
    names::pattern(text)
}

fn ban(node: &Node, reader: &mut Reader) -> Option<Spanned<Ban>> {
    let key = reader.exactly_one(node, &["package", "host"])?;
    only_beside(node, "ecosystem", "package", reader);
    if key == "host" {
        return Some(node.span.with(Ban::Host(reader.property(node, key, Host::parse)?.value)));
    }
    let ecosystem = node.property("ecosystem").and_then(|value| reader.keyword::<Registry>(value));
    let name = reader.property(node, key, banned_name)?.value;
    Some(node.span.with(Ban::Package { name, ecosystem: ecosystem.map(|it| it.value) }))
}

/// A name with a version would match nothing, and so ban nothing.
fn banned_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix('@').unwrap_or(text);
    let is_plain = |next: char| next.is_ascii_alphanumeric() || "-_.+/:*".contains(next);
    if name.is_empty() || !name.chars().all(is_plain) {
        return Err("write a name with no version, where `*` is any text".into());
    }
    Ok(text.into())
}

fn only_beside(node: &Node, key: &str, other: &str, reader: &mut Reader) {
    if let Some(value) = node.property(key).filter(|_| node.property(other).is_none()) {
        reader.refuse(value.span, format!("`{key}=` goes only with `{other}=`"), "remove it");
    }
}

fn servers(node: &Node, reader: &mut Reader) -> Vec<Spanned<McpServer>> {
    let registry = match node.name.as_str() {
        "command" => {
            let words = reader.arguments(node, "word", names::line).into_iter();
            return vec![node.span.with(McpServer::Command(words.map(|it| it.value).collect()))];
        }
        "url" => {
            let all = reader.arguments(node, "URL", server_url).into_iter();
            return all.map(|it| it.span.with(McpServer::Url(it.value))).collect();
        }
        "npm" => Registry::Npm,
        _ => Registry::Python,
    };
    let all = reader.arguments(node, "package", names::line).into_iter();
    all.map(|it| it.span.with(McpServer::Package { registry, name: it.value })).collect()
}

fn server_url(text: &str) -> Result<String, String> {
    if HostAccess::of_url(text).is_none() || text.contains(['@', '?', '#']) {
        return Err("write such as \"https://mcp.example/*\", with no login or query".into());
    }
    Ok(text.into())
}

pub(super) fn waiver(node: &Node, reader: &mut Reader) -> Option<Spanned<Waiver>> {
    let reason = reader.property(node, "reason", names::text);
    let on = reader.property(node, "on", names::line).map(|subject| subject.value);
    let until = reader.property(node, "until", parse_date).map(|date| date.value);
    let file = reader.property(node, "file", names::inner_path).map(|path| path.value);
    let repository = reader.property(node, "repository", repository_name).map(|name| name.value);
    let rule = reader.rule(node.arguments.first()?)?.value;
    Some(node.span.with(Waiver { rule, reason: reason?.value, on, until, file, repository }))
}
