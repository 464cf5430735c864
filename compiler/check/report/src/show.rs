//! A definition with its templates applied, and all that it grants and promises.

mod details;
mod hiding;

use envc_lints::diff::describe_grant;
use envc_schema::grants::{Actor, Grant, Promise};
use envc_schema::model::{Definition, Environment, Setting};
use envc_schema::{Sources, Span, Spanned};
use serde_json::{Value, json};

use crate::masked::MaskedSources;
use crate::safe;
use details::kind;

pub fn show_json(definition: &Definition, sources: &Sources) -> String {
    format!("{:#}\n", document(definition, sources))
}

/// Made from the JSON, so that it hides the same.
pub fn show_human(definition: &Definition, sources: &Sources) -> String {
    let document = document(definition, sources);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let place = |it: &Value| format!("{}:{}", text(&it["place"]["file"]), it["place"]["line"]);
    let mut lines = Vec::new();
    for (list, word) in [("environments", "Environment"), ("templates", "Template")] {
        for each in items(&document[list]) {
            lines.push(format!("{word} `{}` ({})", text(&each["name"]), place(&each)));
            for it in items(&each["uses"]) {
                lines.push(format!("  uses {} ({})", text(&it["name"]), place(&it)));
            }
            for it in items(&each["grants"]) {
                let (who, can) = (text(&it["who"]), text(&it["description"]));
                lines.push(format!("  the {who} can {can} ({})", place(&it)));
            }
            for it in items(&each["promises"]) {
                let details = Some(&it["details"]).filter(|details| !details.is_null());
                let details = details.map(|it| format!(" {}", text(it))).unwrap_or_default();
                lines.push(format!("  promises {}{details} ({})", text(&it["kind"]), place(&it)));
            }
        }
    }
    if lines.is_empty() {
        lines.push("This file defines no environment.".into());
    }
    lines.iter().map(|line| safe::text(line) + "\n").collect()
}

fn document(definition: &Definition, sources: &Sources) -> Value {
    let masked = MaskedSources::new(sources);
    let [environments, templates] = [&definition.environments, &definition.templates]
        .map(|all| Vec::from_iter(all.iter().map(|it| environment(it, &masked))));
    let files = Vec::from_iter(definition.files.iter().map(|file| &sources.get(*file).name));
    let mut document = json!({ "version": 1, "files": files, "environments": environments, "templates": templates });
    hiding::hide(&mut document, &hiding::secrets_of(definition, sources));
    document
}

fn environment(environment: &Environment, masked: &MaskedSources) -> Value {
    let place = |span: Span| {
        let (line, column) = masked.position(span.file, span.start);
        json!({ "file": masked.sources.get(span.file).name, "line": line, "column": column })
    };
    let via = |span: Span| Vec::from_iter(masked.sources.uses(span).map(place));
    let format = match (&environment.container, &environment.agent) {
        (Some(container), _) => kind(&container.format),
        (None, Some(agent)) if agent.job.is_some() => "ci-job".to_owned(),
        (None, Some(_)) => "agent-settings".to_owned(),
        (None, None) => "kdl".to_owned(),
    };
    // The other formats take values from `.env` files, which no mask of their own text would find.
    let is_kdl = format == "kdl";
    let all = environment.grants();
    let grants = Vec::from_iter(all.in_effect().map(|Grant { who, can, cause }| {
        let actor = if *who == Actor::Agent { "agent" } else { "build" };
        json!({
            "who": actor,
            "kind": kind(can),
            "description": masked.message(&describe_grant(*who, can), *cause),
            "details": details::of_grant(can),
            "place": place(*cause),
            "via": via(*cause),
        })
    }));
    // envc does not start the others, so its own defaults say nothing about them.
    let is_kept = |it: &&Spanned<Promise>| {
        is_kdl
            || !matches!(
                it.value,
                Promise::ClosedNetwork
                    | Promise::RecordCommands
                    | Promise::RecordReads
                    | Promise::RecordConnections
            )
    };
    let promises = Vec::from_iter(all.promises.iter().filter(is_kept).map(|it| {
        json!({
            "kind": kind(&it.value),
            "details": details::of_promise(&it.value, is_kdl),
            "place": place(it.span),
            "via": via(it.span),
        })
    }));
    let uses = Vec::from_iter(environment.written.iter().filter_map(|it| {
        let name = it.value.strip_prefix("template.")?;
        Some(json!({ "name": name, "place": place(it.span) }))
    }));
    let settings = environment.agent.iter().flat_map(|agent| &agent.settings);
    let servers = Vec::from_iter(settings.filter_map(|it| match &it.value {
        Setting::Server { name, words } => {
            Some(json!({ "name": name, "command": words, "place": place(it.span) }))
        }
        Setting::RemoteServer { name, shown, .. } => {
            Some(json!({ "name": name, "url": shown, "place": place(it.span) }))
        }
        _ => None,
    }));
    let model = is_kdl.then_some(environment);
    json!({
        "name": environment.name,
        "format": format,
        "place": place(environment.name.span),
        "uses": uses,
        "grants": grants,
        "promises": promises,
        "mcp-servers": servers,
        "model": model,
    })
}
