//! A policy's `require`.

use envc_schema::model::*;
use envc_schema::{FileKind, Patterns, Span, Spanned, matches_glob};

use crate::context::Context;
use crate::finding::Hit;
use crate::places::{canonical, descent};

/// Stands for any name. No pattern can spell it, so only a wildcard matches it.
const ANY_NAME: &str = "{";

pub(super) fn unmet(cx: &Context, policy: &Policy, required: &Spanned<Requirement>) -> Option<Hit> {
    // A template is judged in the environments that use it.
    if cx.definition.environments.is_empty() || cx.service.is_neighbour() {
        return None;
    }
    let (what, subject) = match &required.value {
        Requirement::Template { name, .. } => (format!("the template `{name}`"), name.as_str()),
        Requirement::Protect(pattern) => (format!("`{pattern}` to be protected"), pattern.as_str()),
        Requirement::Timeout(most) => (format!("a `timeout` of at most {most}"), "timeout"),
    };
    let name = cx.environment.name.span;
    let hit = |span: Span, rest: &str| {
        Hit::new(span, format!("the policy requires {what}{rest}")).on(subject)
    };
    let is_kdl = cx.container().is_none() && cx.agent().is_none();
    if !is_kdl && !cx.is_started_container() && cx.job().is_none() {
        let says_something = cx.container().is_some() || !cx.settings().is_empty();
        let hit = hit(name, ", and this file does not say how the agent is started");
        let help = "Start the agent only in an environment that meets the policy.";
        return says_something.then(|| hit.severity(Severity::Note).help(help));
    }
    match &required.value {
        Requirement::Protect(pattern) if cx.agent().is_none() => {
            let help = match is_kdl {
                true => "Add it to the workspace's `protect`, after any pattern with `!`.",
                false => "Bind that path read-only, or move the agent to an envc.kdl.",
            };
            match writable_bind(cx, pattern) {
                Some(cause) => Some(hit(cause, ", and this lets the agent write it").help(help)),
                None if is_kdl && is_protected(cx, pattern) => None,
                None if !is_kdl && !cx.binds.routes(&cx.root).is_empty() => None,
                None => Some(hit(name, "").help(help)),
            }
        }
        _ if !is_kdl => {
            let help = "Move the agent to an envc.kdl, or ask the policy's owners for a waiver.";
            Some(hit(name, ", which this format cannot show").help(help))
        }
        Requirement::Template { name: wanted, from } => {
            let path = format!("template.{wanted}");
            let Some(used) = cx.environment.written.iter().find(|it| it.value == path) else {
                return Some(hit(name, "").help(format!("Add `use \"{wanted}\"`.")));
            };
            match is_the_owners(cx, policy, used.span, from.as_deref()) {
                Some(true) => None,
                Some(false) => {
                    let help = "Import the template from the policy's owners, and remove this one.";
                    Some(hit(used.span, ", and this is another of that name").help(help))
                }
                None => {
                    let help = "Have the policy import the signed release, so that its keys count.";
                    let hit = hit(used.span, ", and has no key to tell whose this one is");
                    Some(hit.severity(Severity::Warning).on("unchecked").help(help))
                }
            }
        }
        Requirement::Timeout(most) => {
            let timeout = cx.environment.resources.timeout.as_ref();
            let help = format!("Write `resources timeout=\"{most}\"`, or less.");
            let is_met = timeout.is_some_and(|it| it.value <= *most);
            (!is_met).then(|| hit(timeout.map_or(name, |it| it.span), "").help(help))
        }
        Requirement::Protect(_) => None,
    }
}

/// Anyone can write an empty template and give it the required name. `None` if it is imported,
/// and the policy has nothing to verify that with.
fn is_the_owners(
    cx: &Context,
    policy: &Policy,
    template: Span,
    from: Option<&str>,
) -> Option<bool> {
    if cx.sources.is_shipped(template) {
        return Some(true);
    }
    let path = &cx.sources.get(template.file).path;
    let is_projects = cx.policies.project.iter().any(|each| std::ptr::eq(each, policy));
    let Some(used) = cx.definition.imports.iter().find(|it| it.templates.contains(path)) else {
        let file = cx.name(&HostPath::from_absolute(path));
        return Some(is_projects && from.is_none_or(|from| matches_glob(from, &file)));
    };
    let source = used.source.name();
    if from.is_some_and(|from| !matches_glob(from, &source)) {
        return Some(false);
    }
    if is_projects {
        return Some(true);
    }
    // A copy is only as good as its signature, and the definition chooses its own keys. So those
    // count that this policy was imported with, or that it imports with.
    let imports = cx.policies.iter().flat_map(|each| &each.imports);
    let own = imports.filter(|it| it.policy.iter().any(|(each, _)| std::ptr::eq(each, policy)));
    let mut known = Vec::from_iter(own.chain(&policy.imports));
    if from.is_none() && !known.is_empty() {
        known.retain(|it| it.source.name() == source);
        if known.is_empty() {
            return Some(false);
        }
    }
    if known.iter().any(|it| it.digest == used.digest) {
        return Some(true);
    }
    let trusted = Vec::from_iter(known.iter().filter_map(|it| it.signers.as_ref()));
    let is_trusted = used.signers.iter().any(|keys| trusted.iter().any(|all| keys.is_subset(all)));
    (!trusted.is_empty()).then_some(is_trusted)
}

/// The parts of a pattern, as from the root. One with no `/` matches at any depth.
fn parts(pattern: &str) -> Vec<&str> {
    let body = pattern.trim_end_matches('/');
    let anywhere = (!body.contains('/')).then_some("**");
    anywhere.into_iter().chain(body.trim_start_matches('/').split('/')).collect()
}

/// A bind through which what `pattern` names can be written.
fn writable_bind(cx: &Context, pattern: &str) -> Option<Span> {
    let parts = parts(pattern);
    let fixed = Vec::from_iter(parts.iter().copied().take_while(|part| !part.contains('*')));
    let target = cx.checkout.root().join(&fixed.join("/"));
    // With a wildcard, the workspace's own patterns decide.
    let asks_patterns = cx.container().is_none() && fixed.len() < parts.len();
    let mut routes = cx.binds.writable(&target);
    routes.find(|route| !(asks_patterns && route.bind.is_workspace)).map(|route| route.bind.cause)
}

fn is_protected(cx: &Context, pattern: &str) -> bool {
    let workspace = &cx.environment.workspace;
    let source = canonical(&cx.checkout.absolute(&workspace.source));
    let mut parts = Vec::from_iter(parts(pattern).into_iter().map(String::from));
    let kind = cx.checkout.kind(&cx.checkout.root().join(&parts.join("/")));
    let is_folder = pattern.ends_with('/') || kind == Some(FileKind::Directory);
    // The environment's patterns start at its workspace, which need not be the root.
    if let Some(way) = descent(&cx.root, &source) {
        for folder in &way {
            match parts.first() {
                Some(first) if first != "**" && !matches_glob(first, folder) => return true,
                Some(first) if first != "**" => _ = parts.remove(0),
                // A later part may match this folder, and then all of the workspace is meant.
                Some(_) if parts[1..].iter().any(|part| matches_glob(part, folder)) => {
                    parts.clear()
                }
                _ => {}
            }
        }
    } else if let Some(way) = descent(&source, &cx.root) {
        parts = [way, parts].concat();
    }
    if parts.is_empty() {
        parts.push("*".into());
    }
    covers_all(&workspace.protect, &parts, is_folder)
}

/// Whether `patterns` cover every path that `required` matches, whether it exists yet or not.
fn covers_all(patterns: &[Spanned<String>], required: &[String], is_folder: bool) -> bool {
    let path = required.join("/");
    if !path.contains('*')
        && Patterns::of(patterns)
            .is_ok_and(|all| all.covers(&path, true) && (is_folder || all.covers(&path, false)))
    {
        return true;
    }
    // A later `!` could take back any part, and `?` or `[` could match the stand-in by chance.
    let last = patterns.iter().rev().take_while(|it| !it.starts_with('!'));
    last.filter(|it| !it.contains(['?', '['])).any(|pattern| {
        let Ok(compiled) = Patterns::compile([pattern.as_str()], false) else { return false };
        // No pattern can follow a path that is deeper than itself, except with `**`.
        (0..=pattern.split('/').count() + 1).all(|depth| {
            let names = required.iter().enumerate().flat_map(|(at, part)| match part.as_str() {
                "**" => vec![ANY_NAME.to_owned(); depth + usize::from(at + 1 == required.len())],
                _ => vec![part.replace('*', ANY_NAME)],
            });
            let path = Vec::from_iter(names).join("/");
            compiled.covers(if is_folder { format!("{path}/{ANY_NAME}") } else { path }, false)
        })
    })
}
