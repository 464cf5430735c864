//! What a policy says. No policy is the same as an empty one.

use envc_schema::Spanned;
use envc_schema::grants::{Ability, Actor};
use envc_schema::model::{Ban, McpServer, Policy, Requirement};

use super::statement::{Meaning, Statement, Surroundings};
use super::wording::describe;
use crate::Rule;
use crate::policy::permitted;

pub(super) fn statements(policy: &Policy) -> Vec<Statement> {
    let Policy {
        // Each is compared as a policy of its own.
        imports: _,
        levels,
        forbid,
        production,
        exclude,
        waivers,
        egress,
        requirements,
        bans,
        sources,
        mcp,
        counted_waivers,
        permit,
        reasons: _,
        // These are among what it permits.
        waiver_limit: _,
        credential_limit: _,
        image_age_limit: _,
        images: _,
    } = policy;
    let waived = waivers.iter().map(|it| (Ability::Waive(it.value.clone()), Some(it.span)));
    let grants = permitted(policy).into_iter().chain(waived).map(|(can, span)| {
        let (text, _) = describe(Actor::Agent, &can);
        let text = match can {
            Ability::Connect(_) | Ability::Waive(_) => format!("let environments {text}"),
            _ => text,
        };
        Statement::new(Meaning::Grant(Actor::Agent, can, Surroundings::None), text, span)
    });
    let mut all = Vec::from_iter(grants);
    // One level can lower some of a rule's findings and raise others.
    for Spanned { value: level, span } in levels {
        let cases = crate::rule(&level.rule).map(Rule::cases).unwrap_or_default();
        let usual = || cases.iter().filter_map(|(severity, _)| *severity);
        let to = format!("`{}` to {}", level.rule, level.severity);
        if usual().any(|usual| usual > level.severity) {
            all.push(Statement::new(Meaning::Lowers(level.clone()), format!("lower {to}"), *span));
        }
        if usual().any(|usual| usual < level.severity) {
            all.push(Statement::new(Meaning::Raises(level.clone()), format!("raises {to}"), *span));
        }
    }
    all.extend(exclude.iter().map(|it| {
        let text = format!("leave `{}` unchecked", it.value);
        Statement::new(Meaning::Excludes(it.value.clone()), text, it.span)
    }));
    let forbidden = forbid.iter().map(|it| (format!("forbids `{}`", it.value), it.span));
    let listed =
        production.iter().map(|it| (format!("treats `{}` as production", it.value), it.span));
    let egress = egress.iter().map(|it| ("limits where environments may connect".into(), it.span));
    let required = requirements.iter().map(|it| (requirement(it), it.span));
    let banned = bans.iter().map(|it| (ban(it), it.span));
    let own = counted_waivers.iter().map(|it| ("counts only its own waivers".to_owned(), it.span));
    let mut limits = Vec::from_iter(forbidden.chain(listed).chain(egress));
    limits.extend(required.chain(banned).chain(own));
    let mut permits = Vec::from_iter(
        permit.iter().map(|it| ("let a baseline hide what it forbids".to_owned(), Some(it.span))),
    );
    // With no list, everything is permitted. With `egress`, though, `sources` can permit more.
    let entry = |text: String, span| (text, Some(span));
    if let Some(sources) = sources {
        let each = sources.value.iter();
        permits.extend(each.map(|it| entry(format!("{CONTENT}`{}`", it.value), it.span)));
        limits.push(("has a list of sources for images".into(), sources.span));
    } else if policy.egress.is_none() {
        permits.push((format!("{CONTENT}any source"), None));
    }
    match mcp {
        Some(mcp) => {
            permits.extend(mcp.value.iter().map(|it| entry(server(it), it.span)));
            limits.push(("has a list of MCP servers".into(), mcp.span));
        }
        None => permits.push((format!("{SERVERS}of any kind"), None)),
    }
    all.extend(permits.into_iter().map(|(text, span)| {
        let meaning = Meaning::Permits { text: text.clone(), is_any: span.is_none() };
        Statement::new(meaning, text, span)
    }));
    let limits = limits.into_iter();
    all.extend(limits.map(|(text, span)| Statement::new(Meaning::Limit(text.clone()), text, span)));
    all
}

const CONTENT: &str = "let images take content from ";
const SERVERS: &str = "let agents use MCP servers ";

/// Whether two texts of [`Meaning::Permits`] are about the same list.
pub(super) fn share_a_list(one: &str, other: &str) -> bool {
    [CONTENT, SERVERS].iter().any(|start| one.starts_with(*start) && other.starts_with(*start))
}

fn requirement(requirement: &Requirement) -> String {
    match requirement {
        Requirement::Template { name, from: None } => format!("requires the template `{name}`"),
        Requirement::Template { name, from: Some(from) } => {
            format!("requires the template `{name}` from `{from}`")
        }
        Requirement::Protect(pattern) => format!("requires `{pattern}` to be protected"),
        Requirement::Timeout(most) => format!("requires a timeout of at most {most}"),
    }
}

fn ban(ban: &Ban) -> String {
    match ban {
        Ban::Host(host) => format!("bans the host `{host}`"),
        Ban::Package { name, ecosystem: None } => format!("bans the package `{name}`"),
        Ban::Package { name, ecosystem: Some(kind) } => format!("bans the {kind} package `{name}`"),
    }
}

fn server(server: &McpServer) -> String {
    match server {
        McpServer::Package { registry, name } => format!("{SERVERS}in {registry}'s `{name}`"),
        McpServer::Command(words) => {
            format!("{SERVERS}run by `{}`", envc_schema::shell::join(words))
        }
        McpServer::Url(url) => format!("{SERVERS}at `{url}`"),
    }
}

/// A grant in words that follow "can". They quote no command.
pub fn describe_grant(who: Actor, can: &Ability) -> String {
    match can {
        Ability::Pull(image) => format!("pull the image `{image}`"),
        _ => describe(who, can).0,
    }
}
