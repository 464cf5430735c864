//! Ways of writing rules, hosts and paths that several agents share.

use std::path::Path;

use super::SettingsBuilder;
use crate::Span;
use crate::formats::tree::Node;
use crate::formats::without_credentials;
use crate::model::Setting;

pub(super) fn is_in(path: &Path, folder: &str) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(folder))
}

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Whether this is a JSON object that has one of `marks`, and is no devcontainer that embeds them.
pub(super) fn is_json_with(text: &str, marks: &[&str]) -> bool {
    crate::formats::first_line(text).starts_with('{')
        && marks.iter().any(|mark| text.contains(mark))
        && !text.contains("\"customizations\"")
}

/// A string, number or boolean as text. Anything else is empty.
pub(super) fn word(node: &Node) -> String {
    node.text().map(|text| text.value()).unwrap_or_default()
}

/// The strings of a list, with their places.
pub(super) fn strings(nodes: &[Node]) -> Vec<(Span, String)> {
    nodes.iter().filter_map(|node| Some((node.span, node.text()?.value()))).collect()
}

/// The entries of a map that may be absent.
pub(super) fn entries<'a>(node: &'a Node, keys: &[&str]) -> Vec<(&'a str, Span, &'a Node)> {
    node.at(keys).map(Node::entries).unwrap_or_default()
}

/// `Tool(argument)` as its two parts. A bare tool takes any argument.
pub(super) fn tool_and_argument(rule: &str) -> (&str, &str) {
    let parts = rule.trim().strip_suffix(')').and_then(|rule| rule.split_once('('));
    parts.map_or((rule.trim(), "*"), |(tool, argument)| (tool.trim(), argument.trim()))
}

/// Every command that starts with these words.
pub(super) fn allow_prefix(builder: &mut SettingsBuilder, span: Span, prefix: &str) {
    let prefix = prefix.trim();
    let rest = if prefix.ends_with('*') { "" } else { " *" };
    builder.allow_command(span, &format!("{prefix}{rest}"));
}

/// A host or an address, with wildcards, that the agent reaches unasked.
pub(super) fn allow_host(builder: &mut SettingsBuilder, span: Span, pattern: &str, through: &str) {
    let rest = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let host = rest.split(['/', ':']).next().unwrap_or(rest);
    let is_wild = host.contains('*') && host.chars().all(|next| matches!(next, '*' | '.'));
    if is_wild || matches!(pattern, "0.0.0.0/0" | "::/0") {
        builder.add(span, Setting::OpenNetwork(through.into()));
    } else {
        let shown = without_credentials(pattern);
        builder.reaches(span, pattern, format!("reach `{shown}` through {through}"));
    }
}

/// The folder that holds all that a glob matches.
pub(super) fn folder_of(glob: &str) -> &str {
    let Some((before, _)) = glob.split_once('*') else { return glob };
    before.rfind('/').map_or(".", |at| &before[..=at])
}

/// What is written out in the settings of a model's provider, whose key is the agent's own.
pub(super) fn literals(builder: &mut SettingsBuilder, map: &Node) {
    let start = builder.agent.settings.len();
    builder.variables(map, "the model's provider");
    let added = builder.agent.settings.split_off(start).into_iter();
    builder.agent.settings.extend(added.filter(|it| matches!(it.value, Setting::Literal { .. })));
}
