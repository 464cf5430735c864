//! The jobs of a GitLab pipeline, with its local includes, `extends` and `!reference` applied.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::condition::{CHOSEN, Chance, Value as Worth, evaluate};
use super::{AGENT_WORDS, Pipeline, commands, in_repository, mentions, open_yaml, text_of};
use crate::Span;
use crate::formats::reader::FileReader;
use crate::formats::tree::{Node, Value};
use crate::model::*;

const KEYWORDS: &[&str] = &["default", "include", "spec", "stages", "variables", "workflow"];
/// GitLab's own limits on `extends` and on includes.
const MAX_DEPTH: usize = 11;
const MAX_INCLUDES: usize = 150;
/// Where a pipeline comes from, its name in `only`, what it brings, and the variables that hold that.
const SOURCES: &[(&str, &str, &str, &[&str])] = &[
    ("trigger", "triggers", "a webhook's text", RELAYED),
    ("api", "api", "a webhook's text", RELAYED),
    ("merge_request_event", "merge_requests", "a merge request", REQUESTED),
];
const RELAYED: &[&str] =
    &["ai_flow_", "trigger_payload", "$issue_", "${issue_", "$comment", "${comment", "$note_"];
const REQUESTED: &[&str] = &["ci_merge_request_description", "ci_merge_request_title"];
/// A project's variables are not in the file, so a token shows only by its name or its use.
const TOKENS: &[&str] = &[
    "access_token",
    "gitlab_api_token",
    "gitlab_pat",
    "gitlab_token",
    "gl_token",
    "glab ",
    "mcp__gitlab",
    "private-token",
];

pub(super) fn jobs(pipeline: &Pipeline, reader: &mut FileReader) -> Option<Vec<Environment>> {
    let root = with_includes(&pipeline.root, &mut BTreeSet::new(), reader);
    let mut entries = root.entries();
    let start = pipeline.root.entries().first().map_or(0, |it| it.1.start);
    entries
        .retain(|it| !KEYWORDS.contains(&it.0) && !it.0.starts_with('.') && it.2.map().is_some());
    let mut environments = Vec::new();
    for &(name, key, written) in &entries {
        let mut missing = Vec::new();
        let job = extended(written, &root, 0, &mut missing, reader)?;
        let mut lines = Vec::new();
        for part in ["before_script", "script", "after_script"] {
            if let Some(node) = job.get(part).or(root.at(&["default", part])).or(root.get(part)) {
                flatten(node, &root, 0, &mut lines, reader)?;
            }
        }
        let variables =
            Vec::from_iter([&root, &job].into_iter().filter_map(|it| it.get("variables")));
        let has = |words: &[&str]| {
            lines.iter().any(|it| mentions(it, words))
                || variables.iter().any(|it| mentions(it, words))
        };
        if !has(AGENT_WORDS) {
            continue;
        }
        let mut builder = pipeline.builder(name, key, written);
        let text = Vec::from_iter(lines.iter().map(text_of)).join("\n");
        let places = Vec::from_iter(lines.iter().map(|line| line.span));
        let found = commands::started(&text, &places, &pipeline.file, &mut builder, reader);
        let is_unread =
            builder.agent.settings.iter().any(|it| matches!(it.value, Setting::Unread(_)));
        if found.is_empty() && !is_unread {
            continue;
        }
        for template in missing {
            let subject = text_of(&template);
            let message = format!("the template `{subject}` is in no file that envc read");
            builder.unread(template.span, &subject, message, "include it with `local:`");
        }
        for map in &variables {
            builder.variables(map, &format!("the job `{name}`"));
        }
        let token = match (has(&["git push"]), has(TOKENS)) {
            (true, _) => Some(("a token that pushes", TokenWrites::Code)),
            (_, true) => Some(("a GitLab token", TokenWrites::Unknown)),
            _ => None,
        };
        let token = token.map(|(name, writes)| JobToken { name: name.into(), writes });
        let opening = opening(&root, &job, key, &has, reader);
        let agents = found.into_iter().map(|it| JobAgent {
            opening: opening.clone(),
            token: token.clone(),
            ..it.agent
        });
        environments.push(pipeline.finish(builder, agents.collect(), start, &entries));
    }
    Some(environments)
}

fn opening(
    root: &Node,
    job: &Node,
    key: Span,
    has: &dyn Fn(&[&str]) -> bool,
    reader: &mut FileReader,
) -> Option<Opening> {
    let mut openings = Vec::new();
    let (workflow, own) = (root.at(&["workflow", "rules"]), job.get("rules"));
    for &(source, plural, text, variables) in SOURCES {
        let is_request = source == "merge_request_event";
        let lists = |key: &str| {
            let refs = job.at(&[key, "refs"]).or(job.get(key))?;
            Some(refs.items().iter().any(|it| text_of(it) == plural))
        };
        // A job is in a merge request's pipeline only if something asks for that.
        let by_default = !is_request || own.is_some() || workflow.is_some();
        let is_listed = lists("only").unwrap_or(by_default) && lists("except") != Some(true);
        let is_manual = job.string("when").as_deref() == Some("manual");
        let mut chance = if is_manual { Chance::Maybe } else { Chance::Yes };
        for rules in workflow.into_iter().chain(own) {
            let mut flat = Vec::new();
            flatten(rules, root, 0, &mut flat, reader)?;
            chance = chance.min(passes(&flat, source));
        }
        let starter = match (chance, has(variables)) {
            (Chance::No, _) => continue,
            (Chance::Yes, true) => Starter::Indirect,
            (_, true) => Starter::Unsure,
            // A fork's pipeline has the project's variables only if a member starts it.
            _ if is_request => Starter::Maintainer,
            _ => continue,
        };
        let event = own.or(job.get("only")).map_or(key, |it| it.span).with(source.to_owned());
        openings.extend(is_listed.then_some(Opening { event, text, starter, bypass: None }));
    }
    openings.into_iter().rev().max_by_key(|it| it.starter)
}

/// The first rule that matches decides.
fn passes(rules: &[Node], source: &str) -> Chance {
    let is_request = source == "merge_request_event";
    let lookup = |name: &str| match name {
        "$ci_pipeline_source" => Worth::Text(source.into()),
        _ if name.starts_with("$ci_merge_request_") && !is_request => Worth::Text(String::new()),
        "$ci_commit_branch" | "$ci_commit_tag" if is_request => Worth::Text(String::new()),
        "$gitlab_user_login" | "$gitlab_user_id" | "$gitlab_user_email" => Worth::Stranger,
        _ if name.starts_with("$ci_merge_request_source_project_") => Worth::Stranger,
        "$ci_merge_request_labels" => super::condition::UNKNOWN,
        "$ci_merge_request_id" | "$ci_merge_request_iid" => Worth::known(true),
        _ => CHOSEN,
    };
    let (mut best, mut reached) = (Chance::No, Chance::Yes);
    for rule in rules {
        let value = rule.string("if").map_or(Worth::known(true), |it| evaluate(&it, &lookup));
        let (yes, no) = value.chances();
        let runs = match rule.string("when").as_deref() {
            Some("never") => Chance::No,
            Some("manual") => Chance::Maybe,
            _ => Chance::Yes,
        };
        best = best.max(reached.min(yes).min(runs));
        if rule.get("changes").or(rule.get("exists")).is_none() {
            reached = reached.min(no);
        }
    }
    best
}

fn with_includes(root: &Node, seen: &mut BTreeSet<String>, reader: &mut FileReader) -> Node {
    let mut all = Node::new(Value::Null, root.span);
    for include in root.list("include") {
        let path = text_of(include.get("local").unwrap_or(include));
        if path.is_empty() || seen.len() == MAX_INCLUDES || !seen.insert(path.clone()) {
            continue;
        }
        if let Some(other) = open_yaml(reader, &in_repository(&path), |_| true) {
            all = merged(&all, &with_includes(&other, seen, reader));
        }
    }
    merged(&all, root)
}

/// Adds to `missing` the names of templates that are not there. `None` past a limit.
fn extended(
    job: &Node,
    root: &Node,
    depth: usize,
    missing: &mut Vec<Node>,
    reader: &mut FileReader,
) -> Option<Node> {
    reader.spend(job.weight(), job.span)?;
    let mut all = Node::new(Value::Null, job.span);
    for name in job.list("extends") {
        match root.get(&text_of(name)).filter(|_| depth < MAX_DEPTH) {
            Some(base) => all = merged(&all, &extended(base, root, depth + 1, missing, reader)?),
            None => missing.push(name.clone()),
        }
    }
    Some(merged(&all, job))
}

/// Maps are merged key by key, and any other value replaces the one under it.
fn merged(under: &Node, over: &Node) -> Node {
    let Some((old, new)) = under.map().zip(over.map()) else { return over.clone() };
    let mut map = old.clone();
    for (name, (key, value)) in new {
        let value = old.get(name).map_or_else(|| value.clone(), |it| merged(&it.1, value));
        map.insert(name.clone(), (*key, value));
    }
    Node::new(Value::Map(Rc::new(map)), over.span)
}

/// The items of nested lists. A list that spells a path of the file is a `!reference` to it.
fn flatten(
    node: &Node,
    root: &Node,
    depth: usize,
    flat: &mut Vec<Node>,
    reader: &mut FileReader,
) -> Option<()> {
    reader.spend(node.weight(), node.span)?;
    let Value::List(items) = &node.value else {
        flat.push(node.clone());
        return Some(());
    };
    let target = items.iter().try_fold(root, |node, key| node.get(&text_of(key)));
    let inner = target.filter(|_| items.len() > 1).map_or(items.as_slice(), std::slice::from_ref);
    for item in inner.iter().filter(|_| depth < 2 * MAX_DEPTH) {
        flatten(item, root, depth + 1, flat, reader)?;
    }
    Some(())
}
