//! The findings that nearly every devcontainer has, which are told as one.
//!
//! Most devcontainers are made for people. That they would not hold an agent is worth a note, and
//! becomes a fault only where an agent is put in one.

use std::cmp::Reverse;

use envc_facts::Checkout;
use envc_schema::model::{ContainerFormat, Definition, Environment, Privilege, Role, Severity};

use crate::finding::Topic;
use crate::places::{canonical, contains};
use crate::services::Service;
use crate::words::has_listed;
use crate::{Finding, Judgement};

/// Words that show an agent, or an attempt to confine one.
const SIGNS: &str = "claude anthropic codex chatgpt opencode aider gemini cline openhands firewall";

/// Whether `finding` follows from how devcontainers are usually made, and from no grant of its own.
pub(crate) fn is_ordinary(
    finding: &Finding,
    topic: Topic,
    service: &Service,
    checkout: &Checkout,
) -> bool {
    let container = service.container().filter(|it| it.format == ContainerFormat::Devcontainer);
    let Some(container) = container else { return false };
    let Finding { span, severity, .. } = *finding;
    let is_feature = container.features.iter().any(|feature| feature.span == span);
    match finding.rule.id {
        "git-hooks-writable"
        | "git-config-writable"
        | "git-dir-redirectable"
        | "git-linked-dir-writable"
        | "git-hooks-path-writable"
        | "hook-manager-config-writable"
        | "env-loader-writable"
        | "editor-config-writable"
        | "agent-config-writable"
        | "env-definition-writable"
        | "ignored-executables-writable"
        | "live-worktree-writable"
        | "workspace-secret-visible" => {
            let root = canonical(checkout.root());
            // Many templates bind the parent. What that adds is for `mount-beyond-repo` to say.
            let parent = root.join("..");
            let mut binds = service.binds.all.iter().filter(|bind| bind.cause == span).peekable();
            binds.peek().is_some()
                && binds.all(|bind| contains(&root, &bind.source) || bind.source == parent)
        }
        "egress-open" | "secret-exfiltration-path" => {
            topic == Topic::Network
                && service.host_network().is_none()
                && service.startup.firewall.is_none()
        }
        "agent-is-root" | "image-unpinned" | "editor-credential-forwarding" => true,
        "audit-missing" => topic == Topic::Audit,
        "shared-writable-cache" => container.volumes.iter().any(|volume| volume.span == span),
        "build-input-unverified" => severity < Severity::Error,
        "analysis-incomplete" => {
            topic == Topic::Inputs && (is_feature || severity == Severity::Note)
        }
        // The Features and templates for Go, Rust and C++ ask for this pair for their debuggers.
        "confinement-disabled" | "dangerous-capability" => {
            let privileges = || service.environment.privileges.iter();
            let pair = [Privilege::SeccompUnconfined, Privilege::Capability("SYS_PTRACE".into())];
            let is_here =
                |one: &Privilege| privileges().any(|it| it.span == span && it.value == *one);
            let has_pair = pair.iter().all(|one| privileges().any(|it| it.value == *one));
            severity < Severity::Error
                && ((is_feature && is_here(&pair[0])) || (has_pair && pair.iter().any(is_here)))
        }
        _ => false,
    }
}

impl Judgement {
    /// With the ordinary findings as notes, unless `definition` shows that an agent works there.
    #[must_use]
    pub fn eased_without_agent(mut self, definition: &Definition) -> Self {
        if !definition.environments.iter().any(shows_agent) {
            self.findings.iter_mut().filter(|finding| finding.is_ordinary).for_each(make_note);
        }
        Self { findings: Finding::arrange(self.findings), ..self }
    }

    /// With one definition's ordinary findings as one, which has the others as related.
    #[must_use]
    pub fn with_ordinary_as_one(self) -> Self {
        let (mut ordinary, mut findings): (Vec<_>, Vec<_>) =
            self.findings.into_iter().partition(|finding| finding.is_ordinary);
        ordinary.sort_by_key(|it| {
            (Reverse((it.severity, it.rule.severity)), it.rule.id != "git-hooks-writable")
        });
        let mut ordinary = ordinary.into_iter();
        if let Some(mut first) = ordinary.next() {
            if ordinary.len() > 0 {
                summarise(&mut first);
            }
            for mut other in ordinary {
                let related = std::mem::take(&mut other.related);
                first.related.push(other);
                first.related.extend(related);
            }
            first.related.sort_by_key(|related| Reverse(related.severity));
            findings.push(first);
        }
        Self { findings: Finding::arrange(findings), waived: self.waived }
    }
}

fn summarise(finding: &mut Finding) {
    let (lead, help) = match finding.severity {
        Severity::Note => (
            "like most devcontainers, this one would not confine an agent",
            "Nothing needs to change while only people work here. Before an agent does, give it \
             an environment of its own with `envc init --safe --from FILE`.",
        ),
        _ => (
            "this devcontainer does not confine its agent",
            "Move the agent to an environment of its own with `envc init --safe --from FILE`, \
             which gives it a private clone, a list of hosts and a locked image.",
        ),
    };
    finding.message = format!("{lead}: {}", finding.message);
    finding.help = Some(help.into());
}

fn make_note(finding: &mut Finding) {
    finding.severity = Severity::Note;
    finding.related.iter_mut().for_each(make_note);
}

fn shows_agent(environment: &Environment) -> bool {
    let Environment { name, container, env, mounts, command, .. } = environment;
    let Some(container) = container.as_ref().filter(|it| it.role == Role::Agent) else {
        return false;
    };
    let build = &container.build;
    let mut texts = (container.features.iter().map(|feature| &feature.reference))
        .chain(build.images.iter().map(|image| &image.value))
        .chain(build.commands.iter().map(|command| &command.0))
        .chain(container.hooks.iter().map(|hook| &hook.1))
        .chain(container.volumes.iter().map(|volume| &volume.at))
        .chain(container.passed.iter().map(|passed| &passed.name))
        .chain(env.iter().map(|variable| &variable.name))
        .chain(mounts.iter().map(|mount| &mount.at))
        .chain(command.iter().flat_map(|words| &words.value))
        .chain([&name.value]);
    // Templates list Copilot's extension for its completions, so only its program counts.
    texts.any(|text| has_listed(text, SIGNS) || has_listed(text, "copilot"))
        || container.extensions.iter().any(|extension| has_listed(extension, SIGNS))
        || matches!(name.value.as_str(), "agent" | "sandbox")
}
