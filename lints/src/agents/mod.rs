//! What the rules that were made for guests find in an agent's own settings, or in a CI job.

mod across;
pub(crate) mod fetches;
pub(crate) mod hosts;
pub(crate) mod patterns;
mod secrets;
#[cfg(test)]
mod tests;

pub use across::across_files;
use envc_schema::model::Severity::{Note, Warning};
use envc_schema::model::{Definition, Setting, Severity};
use envc_schema::shell::program;
pub(crate) use secrets::masked;

use crate::context::Context;
use crate::finding::{Finding, Hit};
use crate::rules::Rule;
use crate::{Judgement, Policies};

/// The rules that judge an added folder as they do a mount.
const OF_FOLDERS: &[&str] = &[
    "mount-system-path",
    "mount-home",
    "mount-beyond-repo",
    "credential-file-mounted",
    "runtime-socket",
    "key-agent-socket",
];

pub(crate) fn check(rule: &Rule, cx: &Context, hits: &mut Vec<Hit>) {
    match rule.id {
        "policy-violation" => (rule.check)(cx, hits),
        "secret-literal" => secrets::written(cx, hits),
        "secret-env-passthrough" => secrets::passed(cx, hits),
        id if OF_FOLDERS.contains(&id) => folders(rule, cx, hits),
        id => hits.extend(cx.settings().iter().filter_map(|setting| {
            judge(id, cx, &setting.value, |message| Hit::new(setting.span, message))
        })),
    }
}

fn judge(rule: &str, cx: &Context, setting: &Setting, hit: impl Fn(String) -> Hit) -> Option<Hit> {
    let runs = |message: String, subject: &str| {
        let help = "Review changes to it, and to what it runs, as code that runs on your machine.";
        hit(message).on(subject).severity(Note).help(help)
    };
    let open = |through: &str| {
        let message = format!("the agent can send data to any host through {through}, unasked");
        let hit = hit(message).on(through.trim_matches('`')).severity(capped(cx, Warning));
        hit.help("Allow only the hosts that the work needs, and let the agent ask for the rest.")
    };
    Some(match (rule, setting) {
        ("host-command", Setting::Runs { what, .. }) if cx.job().is_none() => {
            runs(format!("{what} runs on the host without asking"), what)
        }
        ("host-command", Setting::Server { name, words }) if cx.job().is_none() => {
            let first = words.first().filter(|_| !fetches::is_published(cx, words))?;
            let first = masked(program(first));
            runs(format!("the MCP server `{name}` runs `{first}` on the host"), name)
        }
        ("egress-open", Setting::OpenNetwork(through)) => open(through),
        ("egress-open", Setting::AllowCommand(pattern)) if patterns::reaches_any_host(pattern) => {
            open(&format!("`{}`", masked(pattern)))
        }
        ("confinement-disabled", Setting::SandboxOff) => {
            let hit = hit("the agent's own sandbox is off".into()).severity(capped(cx, Warning));
            hit.on("sandbox").help("Turn it on, or run the agent in an environment of its own.")
        }
        ("confinement-disabled", Setting::SandboxException(can)) => {
            let hit = hit(format!("the agent can {}", masked(can))).on("sandbox").severity(Note);
            hit.help("Remove it, unless the work needs it.")
        }
        ("protection-ineffective", Setting::Ineffective { subject, message, help, .. }) => {
            hit(masked(message)).on(masked(subject)).severity(Warning).help(masked(help))
        }
        ("analysis-incomplete", Setting::Unread(unread)) => {
            let (first, rest) = unread.help.split_at(unread.help.ceil_char_boundary(1));
            let help = format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'));
            hit(unread.message.clone()).on(&unread.subject).help(help)
        }
        _ => return None,
    })
}

fn folders(rule: &Rule, cx: &Context, hits: &mut Vec<Hit>) {
    (rule.check)(cx, hits);
    let others = cx.reach.folders.iter().filter(|_| rule.id == "mount-beyond-repo");
    for path in others.filter(|path| path.risk.is_none() && !cx.is_in_repository(path.to.bind)) {
        if !hits.iter().any(|hit| hit.span == path.cause) {
            let bind = path.to.bind;
            let verb = if bind.writable { "write" } else { "read" };
            let hit = path.can(&format!("{verb} `{}`, outside this repository", bind.written));
            hits.push(hit.severity(Note));
        }
    }
    for hit in hits {
        hit.severity = Some(capped(cx, hit.severity.unwrap_or(rule.severity)));
        hit.help = Some("Remove it, or name only the one folder that the work needs.".into());
        // There is no guest, so a path has one name.
        hit.steps.retain(|(edge, _)| *edge != crate::reach::Edge::Is);
    }
}

/// What holds only in CI is for `untrusted-trigger` to weigh, and what holds only while a person
/// uses a skill is that person's choice.
pub(crate) fn capped(cx: &Context, severity: Severity) -> Severity {
    let is_bounded = cx.agent().is_some_and(|agent| agent.job.is_some() || agent.is_on_demand);
    if is_bounded { Note } else { severity }
}

/// Adds the certain fixes, and marks the findings whose severity a policy has settled.
pub(crate) fn complete(judgement: &mut Judgement, definition: &Definition, policies: &Policies) {
    let agents = definition.environments.iter().flat_map(|environment| &environment.agent);
    let fixes = agents.flat_map(|agent| &agent.settings).filter_map(|it| match &it.value {
        Setting::Ineffective { fix: Some(fix), .. } => Some((it.span, fix)),
        _ => None,
    });
    let fixes = std::collections::BTreeMap::from_iter(fixes);
    let complete = |finding: &mut Finding| {
        let id = finding.rule.id;
        if let Some(fix) = fixes.get(&finding.span).filter(|_| id == "protection-ineffective") {
            finding.fix = Some(Box::new((*fix).clone()));
        }
        finding.is_levelled = policies.iter().any(|policy| {
            policy.levels.iter().any(|level| level.rule == id)
                || policy.forbid.iter().any(|rule| rule.value == id)
        });
    };
    for finding in &mut judgement.findings {
        complete(finding);
        finding.related.iter_mut().chain(&mut finding.parts).for_each(complete);
    }
}
