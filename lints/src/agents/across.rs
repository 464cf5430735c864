//! What an agent's settings come to in the environments that are defined beside them.

use std::path::Path;

use envc_facts::Checkout;
use envc_schema::model::*;
use envc_schema::{Files, Repository, Sources};

use crate::context::Context;
use crate::services::Services;
use crate::{Finding, Inputs, Judgement, Policies, rules};

/// With one of these, whoever steers the agent can run any command.
const UNASKED: &[&str] = &["approvals-off", "allow-runs-anything"];
/// A tight environment makes up for these too.
const UNCONFINED: &[&str] = &["confinement-disabled", "egress-open"];
/// With one of these, any command is a command on the host.
const TO_HOST: &[&str] = &["runtime-socket", "runtime-api-tcp", "privileged-container"];
/// An environment with a finding of one of these, at least this severe, is not tight.
const LEAKS: &[(&str, Severity)] = &[
    ("egress-open", Severity::Warning),
    ("mount-home", Severity::Warning),
    ("mount-system-path", Severity::Warning),
    ("mount-beyond-repo", Severity::Warning),
    ("host-namespace", Severity::Warning),
    ("host-bus-socket", Severity::Warning),
    ("key-agent-socket", Severity::Warning),
    ("dangerous-capability", Severity::Error),
    ("credential-file-mounted", Severity::Error),
    ("secret-env-passthrough", Severity::Error),
];

/// Lowers loose settings to notes where every environment around them is tight. Where one reaches
/// the host, joins the two into one finding.
pub fn across_files(
    checked: &mut [(&Definition, &mut Judgement)],
    files: &dyn Files,
    sources: &Sources,
    today: Date,
) {
    let mut tight = vec![None; checked.len()];
    for index in 0..checked.len() {
        let definition = checked[index].0;
        let is_local = |it: &Environment| it.agent.as_ref().is_some_and(|it| it.job.is_none());
        let is_loose = |it: &Finding| is_one_of(it, UNASKED) || is_one_of(it, UNCONFINED);
        let Some(path) = path_of(definition, sources) else { continue };
        if !definition.environments.iter().any(is_local)
            || !checked[index].1.findings.iter().any(is_loose)
        {
            continue;
        }
        let around = Vec::from_iter((0..checked.len()).filter(|other| {
            let other = checked[*other].0;
            other.environments.iter().any(is_guest)
                && path_of(other, sources).is_some_and(|it| path.starts_with(project_of(it)))
        }));
        let are_tight = around.iter().all(|other| {
            *tight[*other].get_or_insert_with(|| is_tight(checked[*other].0, files, sources, today))
        });
        if let Some(&first) = around.first().filter(|_| are_tight) {
            let name = checked[first].0.environments[0].name.span;
            for finding in checked[index].1.findings.iter_mut().filter(|it| is_loose(it)) {
                // What else is wrong on its line stays as bad.
                let is_all =
                    finding.related.iter().all(|it| it.severity == Severity::Note || is_loose(it));
                if is_all && !finding.with_related().any(|it| it.is_levelled) {
                    finding.severity = Severity::Note;
                    finding.related.iter_mut().for_each(|it| it.severity = Severity::Note);
                    let label = "this is safe only while the agent runs in this environment";
                    finding.see = Some(Box::new(name.with(label.into())));
                }
            }
            continue;
        }
        let unasked = checked[index].1.findings.iter().position(|it| is_one_of(it, UNASKED));
        let to_host = around.iter().find_map(|other| {
            let mut findings = checked[*other].1.findings.iter();
            Some((*other, findings.position(|it| is_one_of(it, TO_HOST))?))
        });
        if let Some((unasked, (other, at))) = unasked.zip(to_host) {
            let to_host = checked[other].1.findings.remove(at);
            join(&mut checked[index].1.findings[unasked], to_host, sources);
        }
    }
}

fn join(unasked: &mut Finding, mut to_host: Finding, sources: &Sources) {
    let file = &sources.get(to_host.span.file).name;
    let start = ["untrusted text", "steers the agent", "runs commands without asking"];
    let rest = to_host.path.iter().skip(1).cloned();
    unasked.path = start.into_iter().map(String::from).chain(rest).collect();
    unasked.message += &format!(", and `{file}` gives it a way to the host");
    unasked.severity = unasked.severity.max(to_host.severity);
    unasked.help.clone_from(&to_host.help);
    unasked.see = Some(Box::new(to_host.span.with(to_host.message.clone())));
    let others = std::mem::take(&mut to_host.related);
    unasked.related.push(to_host);
    unasked.related.extend(others);
}

/// This asks the rules again, since a waiver, a policy or `--since` hides a finding and leaves the
/// way open.
fn is_tight(definition: &Definition, files: &dyn Files, sources: &Sources, today: Date) -> bool {
    let Some(folder) = path_of(definition, sources).and_then(Path::parent) else { return false };
    let repository = Repository::around(files, folder);
    let (checkout, policies) = (Checkout::new(&repository), Policies::default());
    let inputs = Inputs { sources, checkout: &checkout, policies: &policies, today, target: None };
    let services = Services::new(definition, sources, &checkout);
    let leaks = || TO_HOST.iter().map(|id| (*id, Severity::Warning)).chain(LEAKS.iter().copied());
    (0..services.all.len()).all(|index| {
        let cx = Context::shallow(definition, &services, index, &inputs);
        // A neighbour may have a network of its own, as a proxy does.
        let mut leaks = leaks().filter(|it| !cx.service.is_neighbour() || TO_HOST.contains(&it.0));
        let is_found = |(id, least): (&str, Severity)| {
            rules::rule(id).is_some_and(|rule| {
                let mut hits = Vec::new();
                (rule.check)(&cx, &mut hits);
                hits.iter().any(|hit| hit.severity.unwrap_or(rule.severity) >= least)
            })
        };
        cx.each(|container| &container.unread).is_empty() && !leaks.any(is_found)
    })
}

fn is_one_of(finding: &Finding, rules: &[&str]) -> bool {
    finding.severity > Severity::Note && rules.contains(&finding.rule.id)
}

/// Whether an agent is started in it.
fn is_guest(environment: &Environment) -> bool {
    let is_started =
        |it: &Container| it.role == Role::Agent && it.format != ContainerFormat::Dockerfile;
    environment.agent.is_none() && environment.container.as_ref().is_none_or(is_started)
}

fn path_of<'a>(definition: &Definition, sources: &'a Sources) -> Option<&'a Path> {
    Some(sources.get(*definition.files.first()?).path.as_path())
}

/// The folder whose work a definition is for.
fn project_of(definition: &Path) -> &Path {
    let own = definition.ancestors().take(3).find(|it| it.ends_with(".devcontainer"));
    own.unwrap_or(definition).parent().unwrap_or(definition)
}
