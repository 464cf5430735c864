//! Lists of MCP servers, in each agent's spelling.

use std::path::Path;

use super::SettingsBuilder;
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, json, name_and_extension, without_credentials};
use crate::model::Setting;
use crate::{Loader, Sources, Span};

/// The folders in which some agent reads an `mcp.json`.
const FOLDERS: &[&str] = &[
    ".vscode",
    ".cursor",
    ".roo",
    ".amazonq",
    ".github",
    ".copilot",
    ".windsurf",
    ".kilocode",
    ".trae",
    ".factory",
    ".junie/mcp",
];

const GEMINI_EXTENSION: &str = "gemini-extension.json";

pub(in crate::formats) struct ServerList;

impl Format for ServerList {
    fn is_discovered(&self, path: &Path) -> bool {
        let is_in = |folder: &Path| {
            FOLDERS.iter().any(|name| folder.ends_with(name)) || folder.ends_with(".kiro/settings")
        };
        path.ends_with(".mcp.json")
            || path.ends_with(GEMINI_EXTENSION)
            || ((path.ends_with("mcp.json") || path.ends_with("mcp-config.json"))
                && path.parent().is_some_and(is_in))
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_named = name.split(['.', '-', '_']).any(|part| part == "mcp")
            || path.ends_with(GEMINI_EXTENSION);
        (is_named && extension.starts_with("json")).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        text.trim_start().starts_with('{')
            && text.contains("\"mcpServers\"")
            && !text.contains("\"customizations\"")
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read(path, loader, sources, json::parse, |root, _, builder| {
            let lists = ["mcpServers", "servers", "context_servers"];
            let lists = Vec::from_iter(lists.iter().filter_map(|key| root.get(key)));
            for list in &lists {
                builder.servers(list);
            }
            // A plugin's list has its servers at the top.
            for (name, key, entry) in root.entries() {
                if lists.is_empty() && entry.get("command").or(entry.get("url")).is_some() {
                    builder.server(name, key, entry);
                }
            }
        })
    }
}

impl SettingsBuilder {
    /// A map from names to servers.
    pub(in crate::formats) fn servers(&mut self, list: &Node) {
        if list.map().is_none() && !list.items().is_empty() {
            self.misshapen(list.span, "list of MCP servers");
        }
        for (name, key, entry) in list.entries() {
            self.server(name, key, entry);
        }
    }

    /// One server, whose name is written at `key`.
    pub(in crate::formats) fn server(&mut self, name: &str, key: Span, entry: &Node) {
        let to = format!("the MCP server `{name}`");
        let start = self.agent.settings.len();
        let each = |keys: &'static [&'static str]| keys.iter().filter_map(move |it| entry.get(it));
        if let Some(command) = entry.get("command") {
            let nodes = Vec::from_iter(command.items().iter().chain(entry.list("args")));
            let mut words = Vec::from_iter(nodes.iter().filter_map(|it| Some(it.text()?.value())));
            if words.len() < nodes.len() {
                self.misshapen(command.span, "command");
            }
            self.arguments(&nodes, &to);
            self.reach(&nodes, &to);
            // Some agents split a lone command as a shell would.
            if command.text().is_some() && words.len() == 1 {
                words = command.command_words();
            }
            self.add(command.span, Setting::Server { name: name.into(), words });
        }
        for url in each(&["url", "httpUrl", "serverUrl"]) {
            let Some(address) = url.text().map(|text| text.value()) else { continue };
            let shown = without_credentials(&address);
            let server = Setting::RemoteServer { name: name.into(), url: address.clone(), shown };
            self.add(url.span, server);
            self.value(url.span, "url", &address, &to);
            let query = address.split_once('?').map_or("", |(_, query)| query);
            for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
                self.value(url.span, name, value, &to);
            }
        }
        for map in each(&["env", "environment", "headers", "http_headers", "oauth", "auth"]) {
            self.variables(map, &to);
        }
        for token in each(&["bearer_token"]) {
            let value = token.text().map(|text| text.value()).unwrap_or_default();
            self.value(token.span, "bearer_token", &value, &to);
        }
        let headers = each(&["env_http_headers"]).flat_map(Node::entries).map(|(_, _, it)| it);
        let named = each(&["env_vars", "bearer_token_env_var"]).flat_map(Node::items);
        for node in named.chain(headers) {
            if let Some(name) = node.text().map(|text| text.value()).or(node.string("name")) {
                self.add(node.span, Setting::Passes { name, to: to.clone() });
            }
        }
        for command in each(&["headersHelper"]) {
            self.runs(&format!("the `headersHelper` of `{name}`"), command);
        }
        if let Some(file) = entry.string("envFile") {
            self.add(key, Setting::Other(format!("give {to} the variables in `{file}`")));
        }
        if entry.is_on("trust") {
            self.add(key, Setting::Other(format!("use every tool of {to} without asking")));
        }
        for tool in each(&["autoApprove", "alwaysAllow"]).flat_map(Node::items) {
            let name = tool.text().map(|text| text.value()).unwrap_or_default();
            self.add(tool.span, Setting::Other(format!("use `{name}` of {to} without asking")));
        }
        // A server that is off starts nothing, but what is written in it can still be read.
        if entry.is_on("disabled") || entry.string("enabled").as_deref() == Some("false") {
            let added = self.agent.settings.split_off(start).into_iter();
            let kept = added.filter(|it| matches!(it.value, Setting::Literal { .. }));
            self.agent.settings.extend(kept);
        }
    }

    /// What of the host a server is given, if it is a container or serves files.
    fn reach(&mut self, nodes: &[&Node], to: &str) {
        let words = nodes.iter().filter_map(|node| Some((node.span, node.text()?.value())));
        let words = Vec::from_iter(words);
        let is_path = |word: &str| word.starts_with(['/', '~', '.', '$']);
        let served = words.iter().skip_while(|(_, word)| !word.contains("server-filesystem"));
        for (span, word) in served.skip(1).filter(|(_, word)| is_path(word)) {
            self.folder(*span, word, true);
        }
        let program = words.first().map(|(_, word)| crate::shell::program(word));
        if !matches!(program, Some("docker" | "podman")) {
            return;
        }
        for (at, (span, word)) in words.iter().enumerate() {
            let next = words.get(at + 1).map_or((*span, ""), |(span, next)| (*span, next.as_str()));
            let (option, (span, value)) = match word.split_once('=') {
                Some((option, value)) => (option, (*span, value)),
                None => (word.as_str(), next),
            };
            let source = match option {
                "-v" | "--volume" => value.split_once(":/").map(|(source, _)| source),
                "--mount" => value
                    .split(',')
                    .find_map(|field| field.strip_prefix("source=").or(field.strip_prefix("src="))),
                "-e" | "--env" if !value.contains('=') => {
                    self.add(span, Setting::Passes { name: value.into(), to: to.into() });
                    None
                }
                "--privileged" => {
                    let can = format!("use {to}, which is a privileged container");
                    self.add(words[at].0, Setting::SandboxException(can));
                    None
                }
                _ => None,
            };
            if let Some(source) = source.filter(|source| is_path(source)) {
                let is_read_only = value.split([':', ',']).any(|it| it == "ro" || it == "readonly");
                self.folder(span, source, !is_read_only);
            }
        }
    }

    /// Each argument as a value, named by its `NAME=` or `Name:`, or by the option before it.
    fn arguments(&mut self, nodes: &[&Node], to: &str) {
        let mut option = String::new();
        for node in nodes {
            let word = node.text().map(|text| text.value()).unwrap_or_default();
            let is_name = |name: &str| {
                name.chars().all(|next| next.is_ascii_alphanumeric() || "-_".contains(next))
            };
            let pair = word.split_once(['=', ':']);
            match pair.filter(|(name, value)| is_name(name) && !value.starts_with("//")) {
                Some((name, value)) => {
                    self.value(node.span, name.trim_start_matches('-'), value.trim(), to);
                }
                None if word.starts_with('-') => {}
                None => self.value(node.span, option.trim_start_matches('-'), &word, to),
            }
            option =
                if word.starts_with('-') && !word.contains('=') { word } else { String::new() };
        }
    }
}
