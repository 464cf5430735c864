//! Where a pod may connect, going by the network policies that select it.

use super::{Workload, namespace, objects};
use crate::formats::builder::ContainerBuilder;
use crate::formats::reader::{File, FileReader};
use crate::formats::tree::Node;
use crate::formats::yaml;
use crate::model::{Allow, Host, HostAccess, Port};
use crate::{FileKind, Span};

const MAX_NEIGHBOURS: usize = 256;
/// It stands for the cluster's resolver, which answers for any name.
const RESOLVER: &str = "kube-dns.kube-system.svc";

pub(super) fn is_policy(object: &Node) -> bool {
    object.string("kind").is_some_and(|kind| kind.ends_with("NetworkPolicy"))
}

/// The policies in the other files of the folder, which `kubectl apply -f FOLDER` applies too.
pub(super) fn policies_beside(file: &File, reader: &mut FileReader) -> Vec<Node> {
    let (folder, repository) = (file.folder(), reader.loader.repository);
    if folder.is_outside_repository() {
        return Vec::new();
    }
    // A policy that is not found leaves the network open, so a failure hides no finding.
    let entries = repository.files.list(&repository.root.join(folder.parts.join("/")));
    let names = entries.unwrap_or_default().into_iter().filter(|(_, kind)| *kind == FileKind::File);
    let names = names.filter_map(|(name, _)| name.into_string().ok());
    let names = names.filter(|name| name.ends_with(".yaml") || name.ends_with(".yml"));
    let mut policies = Vec::new();
    for name in names.filter(|name| name != file.path.name()).take(MAX_NEIGHBOURS) {
        let path = folder.join(&name);
        // A file with pods of its own is another example or another application.
        let is_wanted =
            |text: String| text.contains("NetworkPolicy") && !text.contains("containers:");
        if !reader.read(&path).is_ok_and(is_wanted) {
            reader.inputs.remove(&path);
        } else if let Ok(other) = reader.open(&path)
            && let Ok((documents, _)) = yaml::parse(&other)
        {
            policies.extend(objects(&documents).filter(|object| is_policy(object)).cloned());
        }
    }
    policies
}

pub(super) fn lower(workload: &Workload, policies: &[Node], builder: &mut ContainerBuilder) {
    // No policy holds for a pod on the node's own network.
    if workload.spec.is_on("hostNetwork") {
        return;
    }
    let (mut is_limited, mut rules) = (false, Vec::<&Node>::new());
    let own = workload.object.get("spec").filter(|spec| {
        workload.object.string("kind").as_deref() == Some("SandboxTemplate")
            && spec.string("networkPolicyManagement").as_deref() != Some("Unmanaged")
    });
    // The policy that a template gets by default lets it reach the whole internet.
    let is_open = own.is_some_and(|spec| spec.get("networkPolicy").is_none());
    if let Some(policy) = own.and_then(|spec| spec.get("networkPolicy")) {
        is_limited = true;
        rules.extend(policy.list("egress"));
    }
    for policy in policies.iter().filter(|policy| namespace(policy) == namespace(workload.object)) {
        let Some(spec) = policy.get("spec") else { continue };
        let is_standard =
            policy.string("apiVersion").is_some_and(|it| it.starts_with("networking.k8s.io/"));
        if !is_standard && spec.get("egress").is_some() {
            let kind = policy.string("kind").unwrap_or_default();
            let message = format!("envc does not read what this `{kind}` lets out");
            builder.unread(spec.span, &kind, message, "review its `egress`, and waive this");
        } else if is_standard && limits_egress(spec) && selects(spec, workload.template) {
            is_limited = true;
            rules.extend(spec.list("egress"));
        }
    }
    if is_open || !is_limited {
        builder.attach("default", false, builder.environment.name.span);
    }
    rules.into_iter().for_each(|rule| egress(rule, builder));
}

fn limits_egress(policy: &Node) -> bool {
    match policy.list("policyTypes") {
        [] => !policy.list("egress").is_empty(),
        types => types.iter().filter_map(Node::text).any(|kind| kind.value() == "Egress"),
    }
}

fn selects(policy: &Node, pod: &Node) -> bool {
    let label = |key: &str| pod.at(&["metadata", "labels"])?.string(key);
    let wanted = policy.at(&["podSelector", "matchLabels"]).map(Node::entries).unwrap_or_default();
    let holds = |expression: &Node| {
        let value = expression.string("key").and_then(|key| label(&key));
        let mut listed = expression.list("values").iter().filter_map(Node::text);
        let is_listed = listed.any(|text| Some(text.value()) == value);
        match expression.string("operator").as_deref() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => value.is_some(),
            Some("DoesNotExist") => value.is_none(),
            _ => false,
        }
    };
    wanted.iter().all(|(key, _, value)| label(key) == value.text().map(|text| text.value()))
        && policy.list_at(&["podSelector", "matchExpressions"]).iter().all(holds)
}

fn egress(rule: &Node, builder: &mut ContainerBuilder) {
    let port = |entry: &Node| {
        let number = entry.string("port").filter(|_| entry.get("endPort").is_none());
        number.and_then(|number| number.parse().ok()).map_or(Port::Any, Port::Number)
    };
    let mut ports = Vec::from_iter(rule.list("ports").iter().map(port));
    ports.dedup();
    if ports.is_empty() {
        ports.push(Port::Any);
    }
    let is_dns = ports == [Port::Number(53)];
    let anywhere = rule.list("to").is_empty().then_some((Some(Host::Any), rule.span));
    let mut peers = Vec::from_iter(anywhere);
    for peer in rule.list("to") {
        let range = peer.get("ipBlock").map(|block| block.string("cidr").unwrap_or_default());
        match range.map(|range| Host::parse(&range)).transpose() {
            Ok(host) => peers.push((host, peer.span)),
            Err(_) => builder.misshapen(peer.span, "address range"),
        }
    }
    for (host, span) in peers {
        let is_everywhere = |host: &Host| match host {
            Host::Range(range) => range.prefix_len() == 0,
            other => *other == Host::Any,
        };
        match host {
            Some(host) if !is_everywhere(&host) => {
                ports.iter().for_each(|port| allow(host.clone(), *port, span, builder));
            }
            _ if is_dns => allow(Host::Name(RESOLVER.into()), Port::Number(53), span, builder),
            Some(_) => builder.attach("default", false, span),
            None => builder.allow("connect to the pods that a network policy selects".into(), span),
        }
    }
}

fn allow(host: Host, port: Port, span: Span, builder: &mut ContainerBuilder) {
    let (methods, path, git, branches, address, tls) = Default::default();
    let access = HostAccess { host, port, methods, path, git, branches, address, tls };
    builder.environment.network.allow.push(span.with(Allow::Host(access)));
}
