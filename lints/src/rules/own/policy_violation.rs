use crate::covers::covers;
use crate::policy::{breaches, permitted};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "policy-violation",
    severity: Error,
    properties: &[Property::Unwaivable],
    summary: "The environment is outside what a policy permits",
    why: "The policy is the limit that the repository's or the machine's owners have set for every \
        environment.",
    fix: "Stay within the policy, or ask its owners to change it.",
    container_fix: ContainerFix::Same,
    details: "Compares the base and the cache with `images`, every destination with `egress`, and \
        credentials and waivers with `limits`. A distribution is matched as `debian:trixie`. In \
        other formats every image that is pulled counts, and an open network is outside any \
        `egress`. A push may reach only the `branches=` that `egress` lists, and a hand-off branch \
        with no `{task}` in its name counts as such a branch. `tls=opaque` needs an entry that has \
        it too. It also applies the policy's `require`, `ban`, `sources` and `mcp`; what a \
        file does not show either way is a warning. Only a waiver in the policy that is broken \
        clears a finding. Under `--policy-from`, a change that fixes a broken policy must not grant \
        anything new.",
    cases: r#"
        error: image { from "other.example/base" }
            --- policy { images "registry.example/acme/*" }
        error: image { debian trixie }
            --- policy { images "ubuntu:*" }
        error: network { allow "docs.example" }
            --- policy { egress { allow "docs.example" methods=GET } }
        error: network { allow "a.corp.example" address="10.0.0.1" }
            --- policy { egress { allow "*.corp.example" } }
        error: network { allow "git.example" git=push branches="fix/*" }
            --- policy { egress { allow "git.example" git=push } }
        error: network { allow "git.example" git=push }
            handoff branch=staging
            --- policy { egress { allow "git.example" git=push branches="fix/*" } }
        error: network { allow "api.example" tls=opaque }
            --- policy { egress { allow "api.example" } }
        error: network { allow registry=npm }
            --- policy { egress { } }
        error: network { forward db host="127.0.0.1:5432" port=5432 }
            --- policy { egress { } }
        error: user root
            waive agent-is-root reason=Installer
            --- policy { limits waiver="90d" }
        error: user root
            waive agent-is-root reason=Installer until="2099-01-01"
            --- policy { limits waiver="90d" }
        error: credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; ttl "8h" }
            --- policy { limits credential="4h" }
        error: service: image: other.example/dev
            --- policy { images "registry.example/*" }
        error: devcontainer: "name": "shop"
            --- policy { egress { } }
        passes: network { allow "api.example" tls=opaque; allow "docs.example" }
            --- policy { egress { allow "api.example" "docs.example" tls=opaque } }
        passes: network { allow "git.example" git=push branches="fix/docs-*" }
            --- policy { egress { allow "git.example" git=push branches="fix/*" } }
        passes: image { debian trixie }
            --- policy { images "debian:*" }
        passes: network { allow "a.corp.example" path="/docs/*"; allow registry=npm }
            --- policy { egress { allow "*.corp.example"; allow registry=npm } }
        passes: credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; ttl "4h" }
            --- policy { limits credential="4h" }
        passes: service: user: dev
            --- policy { images "registry.example/*" }
        passes: devcontainer: "runArgs": ["--network=none"]
            --- policy { images "registry.example/*"; egress { } }
        error: resources timeout="12h"
            --- policy { require timeout="8h" reason="Machines are patched every night" }
        error: network { allow "*.paste.example" }
            --- policy { ban host="www.paste.example" }
        passes: workspace { protect ".github" }
            --- policy { require protect=".github/workflows" }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for policy in cx.policies.iter() {
        let permitted = permitted(policy);
        let mut found = breaches(cx, policy);
        for (span, can, message, limit) in claims(cx, policy) {
            if let Some(limit) = limit
                && !permitted.iter().any(|(most, _)| covers(most, &can))
            {
                let subject = match &can {
                    Ability::Connect(Allow::Host(access)) => Some(access.host.to_string()),
                    Ability::Connect(Allow::Registry(kind)) => Some(kind.to_string()),
                    Ability::Pull(image) => Some(image.clone()),
                    _ => None,
                };
                let hit = Hit::new(span, message).see(limit, "the policy's limit");
                found.push(Hit { subjects: Vec::from_iter(subject), ..hit });
            }
        }
        hits.extend(found);
    }
}

/// Each grant that a policy can limit, with what to say if it is outside, and the line of the limit.
fn claims(cx: &Context, policy: &Policy) -> Vec<(Span, Ability, String, Option<Span>)> {
    let refuses = |what: &str| format!("the policy does not permit {what}");
    let egress = policy.egress.as_ref().map(|egress| egress.span);
    let mut all = Vec::new();
    for Grant { can, cause, .. } in cx.grants() {
        let (can, message, limit) = match (can, &policy.credential_limit) {
            (Ability::Pull(image), _) => {
                let limit = policy.images.first().map(|first| first.span);
                (can.clone(), refuses(&format!("the image `{image}`")), limit)
            }
            (Ability::Connect(Allow::Registry(kind)), _) => {
                (can.clone(), refuses(&format!("the {kind} registry")), egress)
            }
            (Ability::Borrow(Secret { name, ttl, .. }), Some(limit)) => (
                Ability::Consume(Resource::SecretLifetime, ttl.map(|ttl| ttl.0 as f64)),
                format!("credential `{name}` needs a `ttl` of at most {}", limit.value),
                Some(limit.span),
            ),
            _ => continue,
        };
        all.push((*cause, can, message, limit));
    }
    for path in &cx.reach.connections {
        // A name may resolve to any range that the policy lists.
        let address = path.to.address.clone().filter(|address| !lists_range(policy, address));
        let can = Ability::Connect(Allow::Host(HostAccess { address, ..path.to.clone() }));
        all.push((path.cause, can, refuses(&format!("this access to `{}`", path.end())), egress));
    }
    if let Some(span) = cx.open_network().filter(|_| !cx.service.is_neighbour()) {
        all.push((span, Ability::Route, refuses("a network that bypasses the gateway"), egress));
    }
    let Some(limit) = &policy.waiver_limit else { return all };
    // A machine's waivers are not the project's to limit.
    let of_policies = cx.policies.limited_by(policy).flat_map(|policy| &policy.waivers);
    for waiver in cx.environment.waivers.iter().chain(of_policies) {
        let left = waiver.until.map(|until| cx.today.duration_until(until).as_secs_f64());
        let message = format!("this waiver needs an `until` at most {} away", limit.value);
        let can = Ability::Consume(Resource::WaiverLifetime, left);
        all.push((waiver.span, can, message, Some(limit.span)));
    }
    all
}

fn lists_range(policy: &Policy, address: &Host) -> bool {
    policy.egress.iter().flat_map(|egress| &egress.value).any(|allow| {
        matches!(&allow.value, Allow::Host(HostAccess { host: host @ Host::Range(_), .. }) if host.covers(address))
    })
}
