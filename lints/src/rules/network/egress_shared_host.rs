use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-shared-host",
    severity: Warning,
    properties: &[],
    summary: "An allowed host takes uploads for any account",
    why: "The host is trustworthy, but not all of its users are. With an attacker's token, the \
        agent can upload to the attacker's account there.",
    fix: "Narrow it with `git=fetch`, `methods=\"GET HEAD\"`, or a `path=` of your own account.",
    container_fix: ContainerFix::All(
        "A packet filter cannot tell accounts apart. Send this host through a proxy that limits \
        methods and paths.",
    ),
    details: "Covers forges, object stores, chat services, and hosts whose name starts with \
        `registry.` or `upload.`. Paste, webhook, tunnel and DNS-over-HTTPS services are errors \
        even for reads, since a request's address carries data. A model's API is a note, and is \
        not reported when a credential is injected for it. The names that a firewall script lists \
        count too.",
    cases: r#"
        warning: network { allow "github.com" }
        warning: network { allow "github.com" path="/*" }
        warning: network { allow "registry.packages.example" }
        error: network { allow "webhook.site" methods=GET }
        note: network { allow "api.anthropic.com" }
        warning: firewall: for name in github.com; do
              iptables -A OUTPUT -d "$name" -j ACCEPT
            done
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        warning: devcontainer: "capAdd": ["NET_ADMIN"],
            "postStartCommand": "sh start.sh",
            "waitFor": "postStartCommand"
            --- start.sh
            ranges=$(curl https://api.github.com/meta)
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: network { allow "github.com" git=fetch }
        passes: network { allow "storage.googleapis.com" path="/acme-builds/*" }
        passes: network { allow registry=npm }
        passes: network { allow "*.github.com"; deny "*.github.com" }
        passes: network { allow "api.anthropic.com" }
            credential model { from env=KEY; inject "api.anthropic.com" header=x-api-key }
        passes: firewall: for name in docs.rs; do
              iptables -A OUTPUT -d "$name" -j ACCEPT
            done
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in &cx.reach.exits {
        let Exit::SharedHost(host) = &path.to else { continue };
        let hit = path.can(&format!("upload to anyone's account at `{host}`"));
        hits.push(match path.risk {
            Some(Error) => hit.help("Remove it: this service exists to pass data on."),
            Some(Note) if cx.container().is_none() => hit.help(
                "Declare a `credential` with `inject` for it, which replaces any key that the \
                guest sends.",
            ),
            _ => hit,
        });
    }
}
