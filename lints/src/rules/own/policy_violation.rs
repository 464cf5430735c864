use envc_schema::matches_glob;
use envc_schema::{Span, Spanned};

use crate::hosts::covers;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "policy-violation",
    severity: Error,
    summary: "The environment is outside what a policy permits",
    why: "The policy is the limit that the repository's or the machine's owners have set for \
        every environment.",
    fix: "Stay within the policy, or ask its owners to change it.",
    container_fix: ContainerFix::Same,
    details: "Compares the base and the cache with `images`, every destination with \
        `egress`, and credentials and waivers with `limits`. A distribution is \
        matched as `debian:trixie`. In other formats every image that is pulled \
        counts, and an open network is outside any `egress`. A push may reach only the \
        `branches=` that `egress` lists, and a hand-off branch with no `{task}` counts as one. \
        Under `--policy-from`, a change that repairs a broken policy may widen nothing.",
    fires: &[
        (
            Error,
            r#"image { from "other.example/base" }
--- envc.policy.kdl
envc 1
policy { images "registry.example/acme/*" }"#,
        ),
        (
            Error,
            r#"image { debian trixie }
--- envc.policy.kdl
envc 1
policy { images "ubuntu:*" }"#,
        ),
        (
            Error,
            r#"network { allow "docs.example" }
--- envc.policy.kdl
envc 1
policy { egress { allow "docs.example" methods=GET } }"#,
        ),
        (
            Error,
            r#"network { allow "a.corp.example" address="10.0.0.1" }
--- envc.policy.kdl
envc 1
policy { egress { allow "*.corp.example" } }"#,
        ),
        (
            Error,
            r#"network { allow "git.example" git=push branches="fix/*" }
--- envc.policy.kdl
envc 1
policy { egress { allow "git.example" git=push } }"#,
        ),
        (
            Error,
            r#"network { allow "git.example" git=push }
handoff branch=staging
--- envc.policy.kdl
envc 1
policy { egress { allow "git.example" git=push branches="fix/*" } }"#,
        ),
        (
            Error,
            "network { allow registry=npm }
--- envc.policy.kdl
envc 1
policy { egress { } }",
        ),
        (
            Error,
            r#"network { forward db host="127.0.0.1:5432" port=5432 }
--- envc.policy.kdl
envc 1
policy { egress { } }"#,
        ),
        (
            Error,
            r#"user root
waive agent-is-root reason=Installer
--- envc.policy.kdl
envc 1
policy { limits waiver="90d" }"#,
        ),
        (
            Error,
            r#"user root
waive agent-is-root reason=Installer until="2099-01-01"
--- envc.policy.kdl
envc 1
policy { limits waiver="90d" }"#,
        ),
        (
            Error,
            r#"credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; ttl "8h" }
--- envc.policy.kdl
envc 1
policy { limits credential="4h" }"#,
        ),
        (
            Error,
            r#"service: image: other.example/dev
--- envc.policy.kdl
envc 1
policy { images "registry.example/*" }"#,
        ),
        (
            Error,
            r#"devcontainer: "name": "shop"
--- envc.policy.kdl
envc 1
policy { egress { } }"#,
        ),
    ],
    passes: &[
        r#"network { allow "git.example" git=push branches="fix/docs-*" }
--- envc.policy.kdl
envc 1
policy { egress { allow "git.example" git=push branches="fix/*" } }"#,
        r#"image { debian trixie }
--- envc.policy.kdl
envc 1
policy { images "debian:*" }"#,
        r#"network { allow "a.corp.example" path="/docs/*"; allow registry=npm }
--- envc.policy.kdl
envc 1
policy { egress { allow "*.corp.example"; allow registry=npm } }"#,
        r#"credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; ttl "4h" }
--- envc.policy.kdl
envc 1
policy { limits credential="4h" }"#,
        r#"service: user: dev
--- envc.policy.kdl
envc 1
policy { images "registry.example/*" }"#,
        r#"devcontainer: "runArgs": ["--network=none"]
--- envc.policy.kdl
envc 1
policy { egress { } }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for policy in cx.policies.iter() {
        let mut breach = |span, message: String, limit: Span| {
            hits.push(Hit::new(span, message).see(limit, "the policy's limit"))
        };
        check_images(cx, policy, &mut breach);
        check_egress(cx, policy, &mut breach);
        check_lifetimes(cx, policy, &mut breach);
    }
}

fn check_images(cx: &Context, policy: &Policy, breach: &mut impl FnMut(Span, String, Span)) {
    let Some(first) = policy.images.first() else { return };
    let Image { base, cache, .. } = &cx.environment.image;
    let pulled = cx.each(|container| &container.build.images).iter().cloned();
    let base = base.iter().filter(|_| cx.container().is_none()).map(|base| match &base.value {
        Base::Distribution { distribution, suite, .. } => {
            base.span.with(format!("{distribution}:{suite}"))
        }
        Base::From(reference) => base.span.with(reference.clone()),
    });
    for image in
        base.chain(pulled).chain(cache.iter().map(|cache| cache.span.with(cache.reference.clone())))
    {
        if !policy.images.iter().any(|pattern| matches_glob(pattern, &image)) {
            breach(
                image.span,
                format!("the policy does not permit the image `{}`", image.value),
                first.span,
            );
        }
    }
}

fn check_egress(cx: &Context, policy: &Policy, breach: &mut impl FnMut(Span, String, Span)) {
    let Some(egress) = &policy.egress else { return };
    let mut refuse =
        |span, what: &str| breach(span, format!("the policy does not permit {what}"), egress.span);
    let permitted = || {
        egress.iter().filter_map(|allow| match &allow.value {
            Allow::Host(access) => Some(access),
            Allow::Registry(_) => None,
        })
    };
    for grant in cx.grants() {
        let is_listed = |address| {
            permitted().any(|most| matches!(most.host, Host::Range(_)) && most.host.covers(address))
        };
        let fits = |most: &HostAccess| {
            let may_resolve = |address| {
                most.address.as_ref().is_some_and(|most| most.covers(address)) || is_listed(address)
            };
            covers(most, &grant.access) && grant.access.address.as_ref().is_none_or(may_resolve)
        };
        if !permitted().any(fits) {
            refuse(grant.span, &format!("this access to `{}`", grant.destination()));
        }
    }
    let Environment { network, image, .. } = cx.environment;
    for allow in network.allow.iter().chain(image.steps.iter().flat_map(|step| &step.allow)) {
        if let Allow::Registry(kind) = allow.value
            && !egress.contains(allow)
        {
            refuse(allow.span, &format!("the {kind} registry"));
        }
    }
    if let Some(span) = cx.open_network().filter(|_| !cx.service.is_neighbour()) {
        refuse(span, "a network that passes no gateway");
    }
}

fn check_lifetimes(cx: &Context, policy: &Policy, breach: &mut impl FnMut(Span, String, Span)) {
    if let Some(Spanned { value: limit, span }) = policy.credential_limit {
        for credential in &cx.environment.credentials {
            if credential.ttl.as_ref().is_none_or(|ttl| ttl.value > limit) {
                let message =
                    format!("credential `{}` needs a `ttl` of at most {limit}", credential.name);
                breach(
                    credential.ttl.as_ref().map_or(credential.span, |ttl| ttl.span),
                    message,
                    span,
                );
            }
        }
    }
    if let Some(Spanned { value: limit, span }) = policy.waiver_limit {
        // A machine's waivers are not the project's to limit.
        let is_machine =
            cx.policies.machine.as_ref().is_some_and(|machine| std::ptr::eq(machine, policy));
        let policies =
            cx.policies.machine.iter().filter(|_| is_machine).chain(&cx.policies.project);
        for waiver in
            cx.environment.waivers.iter().chain(policies.flat_map(|policy| &policy.waivers))
        {
            let seconds_left = waiver.until.map(|until| cx.today.duration_until(until).as_secs());
            if seconds_left.is_none_or(|left| i128::from(left) > limit.0.into()) {
                breach(
                    waiver.span,
                    format!("this waiver needs an `until` at most {limit} away"),
                    span,
                );
            }
        }
    }
}
