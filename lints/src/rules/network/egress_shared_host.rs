use crate::hosts::{has_path_limit, is_forge, is_read_only, overlaps};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-shared-host",
    severity: Warning,
    summary: "An allowed host takes uploads for any account",
    why: "The host is trustworthy, but not all of its users are. With an attacker's token, the \
        agent can upload to the attacker's account there.",
    fix: "Narrow it with `git=fetch`, `methods=\"GET HEAD\"`, or a `path=` of your own \
        account.",
    container_fix: ContainerFix::All(
        "A packet filter cannot tell accounts apart. Send this host through a proxy \
        that limits methods and paths.",
    ),
    details: "Covers forges, object stores, chat services, and hosts whose name starts \
        with `registry.` or `upload.`. Paste, webhook, tunnel and DNS-over-HTTPS \
        services are errors even for reads, since a request's address carries data. \
        A model's API is a note, and is not reported when a credential is injected \
        for it. The names that a firewall script lists count too.",
    fires: &[
        (Warning, r#"network { allow "github.com" }"#),
        (Warning, r#"network { allow "github.com" path="/*" }"#),
        (Warning, r#"network { allow "registry.packages.example" }"#),
        (Error, r#"network { allow "webhook.site" methods=GET }"#),
        (Note, r#"network { allow "api.anthropic.com" }"#),
        (
            Warning,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
for name in github.com; do
  iptables -A OUTPUT -d "$name" -j ACCEPT
done
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
        (
            Warning,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"postStartCommand": "sh start.sh",
"waitFor": "postStartCommand"
--- start.sh
ranges=$(curl https://api.github.com/meta)
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
    ],
    passes: &[
        r#"network { allow "github.com" git=fetch }"#,
        r#"network { allow "storage.googleapis.com" path="/acme-builds/*" }"#,
        "network { allow registry=npm }",
        r#"network { allow "*.github.com"; deny "*.github.com" }"#,
        r#"network { allow "api.anthropic.com" }
credential model { from env=KEY; inject "api.anthropic.com" header=x-api-key }"#,
        r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
for name in docs.rs; do
  iptables -A OUTPUT -d "$name" -j ACCEPT
done
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
    ],
    check,
};

const COLLECTORS: &str = "pastebin.com paste.ee dpaste.org transfer.sh 0x0.st file.io webhook.site \
    *.pipedream.net *.ngrok.io *.ngrok.app *.ngrok-free.app *.trycloudflare.com dns.google \
    cloudflare-dns.com *.cloudflare-dns.com dns.quad9.net 1.1.1.1 8.8.8.8";
const SHARED: &str = "gist.github.com s3.amazonaws.com storage.googleapis.com www.googleapis.com \
    content.dropboxapi.com ghcr.io quay.io slack.com hooks.slack.com discord.com api.telegram.org";
const MODELS: &str = "api.anthropic.com api.openai.com generativelanguage.googleapis.com";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants().iter().filter(|grant| grant.actor == Node::Agent) {
        let HostAccess { host, port, .. } = &grant.access;
        let name = host.to_string();
        let is_shared = is_forge(host)
            || overlaps(host, SHARED)
            || name.starts_with("registry.")
            || name.starts_with("upload.")
            || (name.starts_with("s3.") && name.ends_with(".amazonaws.com"));
        let is_injected = || {
            cx.credentials_for(host)
                .iter()
                .any(|credential| credential.inject.iter().any(|inject| inject.host.covers(host)))
        };
        // Wider entries and plain DNS have rules of their own.
        let severity = if *host == Host::Any
            || (matches!(host, Host::Range(_)) && !host.is_exact())
            || *port == Port::Number(53)
        {
            continue;
        } else if overlaps(host, COLLECTORS) {
            Error
        } else if is_read_only(&grant.access) || has_path_limit(&grant.access) {
            continue;
        } else if is_shared {
            Warning
        } else if overlaps(host, MODELS) && !is_injected() {
            Note
        } else {
            continue;
        };
        let hit = grant
            .hit(&format!("upload to anyone's account at `{host}`"), Edge::Sends)
            .severity(severity);
        hits.push(match severity {
            Error => hit.help("Remove it: this service exists to pass data on."),
            Note if cx.container().is_none() => hit.help(
                "Declare a `credential` with `inject` for it, which replaces any \
                key that the guest sends.",
            ),
            _ => hit,
        });
    }
}
