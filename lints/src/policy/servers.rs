//! A policy's list of MCP servers. A server is known by what it runs, and never by its name.

use envc_schema::model::*;
use envc_schema::{Spanned, matches_glob};

use super::unseen;
use crate::agents::masked;
use crate::context::Context;
use crate::finding::Hit;

const RUNNERS: &[(&[&str], Registry)] = &[
    (&["npx"], Registry::Npm),
    (&["bunx"], Registry::Npm),
    (&["pnpm", "dlx"], Registry::Npm),
    (&["yarn", "dlx"], Registry::Npm),
    (&["uvx"], Registry::Python),
    (&["uv", "tool", "run"], Registry::Python),
    (&["pipx", "run"], Registry::Python),
];
/// Any other option could name another registry, or a further package.
const HARMLESS: &[&str] = &["-y", "--yes", "-q", "--quiet", "--silent"];
/// Variables that make a permitted command run other code.
const REDIRECTS: &str = "PATH NODE_OPTIONS NODE_PATH PYTHONPATH PYTHONHOME LD_PRELOAD \
    LD_LIBRARY_PATH DYLD_* BASH_ENV DOCKER_HOST NPM_CONFIG_* YARN_* BUN_CONFIG_* PIP_* UV_*INDEX* \
    UV_FIND_LINKS UV_CONFIG_FILE UV_OVERRIDE UV_CONSTRAINT";

pub(super) fn unlisted(cx: &Context, permitted: &[Spanned<McpServer>]) -> Vec<Hit> {
    let mut hits = Vec::new();
    let starts_one = cx.settings().iter().any(|it| matches!(it.value, Setting::Server { .. }));
    for Spanned { value, span } in cx.settings() {
        let refused = |name: &str, what: &str| {
            let what = masked(what);
            let message = format!("the policy does not list the MCP server `{name}` (`{what}`)");
            let help = "Remove it, or start a listed server exactly as the policy has it.";
            Hit::new(*span, message).on(what).help(help)
        };
        hits.push(match value {
            Setting::Server { name, words } if !permitted.iter().any(|it| runs(it, words)) => {
                let program = words.first().map_or("", String::as_str);
                refused(name, package(words).map_or(program, |(_, spec)| spec))
            }
            Setting::RemoteServer { name, url, shown }
                if !permitted.iter().any(|it| serves(it, url)) =>
            {
                refused(name, shown)
            }
            Setting::Runs { what, .. } if what.to_lowercase().contains("servercommand") => {
                Hit::new(
                    *span,
                    "the policy lists MCP servers, and this starts one outside any list",
                )
            }
            Setting::Literal { name, .. } if starts_one && redirects(name) => {
                let message = format!("`{name}` can make a listed MCP server run other code");
                Hit::new(*span, message).on(name).help("Remove it.")
            }
            Setting::Unread(_) => {
                unseen(*span, "the policy lists MCP servers, and envc did not read this")
            }
            _ => continue,
        });
    }
    // These formats can name servers too, in ways that the model does not tell apart.
    let span = cx.environment.name.span;
    let can_name = cx.is_from(ContainerFormat::Devcontainer) || cx.is_from(ContainerFormat::Sbxenv);
    if can_name && !cx.service.is_neighbour() {
        let mut texts = cx.definition.files.first().into_iter().map(|it| &cx.sources.get(*it).text);
        let signs = ["\"mcp\"", "\"mcp.servers\"", "\"mcpServers\"", "\nmcp:"];
        if texts.any(|text| signs.iter().any(|sign| text.contains(*sign))) {
            let message =
                "the MCP servers in this format cannot be compared with the policy's list";
            hits.push(Hit::new(span, message).on("mcp").help("Move them to an `mcp.json`."));
        }
    }
    hits
}

fn redirects(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    REDIRECTS.split_whitespace().any(|pattern| matches_glob(pattern, &variable))
}

fn runs(permitted: &McpServer, words: &[String]) -> bool {
    match permitted {
        McpServer::Command(patterns) => {
            let is_open = patterns.last().is_some_and(|last| last == "*");
            let fixed = &patterns[..patterns.len() - usize::from(is_open)];
            (words.len() == fixed.len() || (is_open && words.len() > fixed.len()))
                && fixed.iter().zip(words).all(|(pattern, word)| matches_glob(pattern, word))
        }
        McpServer::Package { registry, name } => package(words).is_some_and(|(from, spec)| {
            let (given, version) = split_version(spec);
            let (name, versions) = split_version(name);
            // In place of a version, npm takes an address or another package.
            let is_plain = |text: &str, more: &str| {
                text.chars().all(|next| next.is_ascii_alphanumeric() || more.contains(next))
            };
            from == *registry
                && is_plain(given, if given.starts_with('@') { "-_.@/" } else { "-_." })
                && given.matches('/').count() <= 1
                && is_plain(version, "-.+^~")
                && ![given, version].into_iter().any(is_file)
                && matches_glob(name, given)
                && (versions.is_empty() || matches_glob(versions, version))
        }),
        McpServer::Url(_) => false,
    }
}

fn is_file(text: &str) -> bool {
    text.starts_with('.')
        || [".tgz", ".gz", ".tar", ".whl", ".zip"].iter().any(|it| text.ends_with(*it))
}

/// The package that the command fetches and runs, if it does nothing else.
fn package(words: &[String]) -> Option<(Registry, &str)> {
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let (runner, registry) = RUNNERS.iter().find(|(runner, _)| words.starts_with(runner))?;
    let spec = words[runner.len()..].iter().copied().find(|word| !HARMLESS.contains(word))?;
    (!spec.starts_with('-')).then_some((*registry, spec))
}

fn split_version(spec: &str) -> (&str, &str) {
    let at = spec.match_indices('@').map(|(at, _)| at).find(|at| *at > 0);
    let split = spec.split_once("==").or(at.map(|at| (&spec[..at], &spec[at + 1..])));
    split.unwrap_or((spec, ""))
}

fn serves(permitted: &McpServer, url: &str) -> bool {
    let McpServer::Url(pattern) = permitted else { return false };
    HostAccess::of_url(pattern).zip(HostAccess::of_url(url)).is_some_and(|(most, to)| {
        most.host.covers(&to.host)
            && most.port == to.port
            && most.path.zip(to.path).is_some_and(|(most, path)| matches_glob(&most, &path))
    })
}
