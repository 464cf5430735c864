use crate::reach::secrets::may_be_store;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "credential-file-mounted",
    severity: Error,
    properties: &[Property::RootCause],
    summary: "A store of the host's credentials is visible",
    why: "The agent can read these credentials and act as you. So can anyone who gets instructions \
        to it, such as through a prompt injection. A read-only mount does not stop that.",
    fix: "Remove it. Declare a `credential` with `inject`, so that the secret stays on the host \
        and works for one destination.",
    container_fix: ContainerFix::All(
        "Remove the mount. Do that work on the host after review, or have a proxy outside the \
        guest add a short-lived token.",
    ),
    details: "Covers the usual stores of SSH, GPG, clouds, forges, package publishing and \
        browsers, and a credential's `expose file=`. A coding agent's own login, and an exposed \
        secret that comes from no such store, are warnings. A folder with a store's name, such as \
        `.aws`, counts anywhere outside the repository. A tool's folder that might hold a token, \
        such as `~/.m2`, is a note. Any other host path is a warning if its name or its place in \
        the guest suggests credentials.",
    cases: r#"
        error: mount "~/.aws" at="~/.aws"
        error: mount "/Users/sam/.SSH/id_ed25519" at="/key"
        error: mount "$HOME/.docker" at="/d"
        warning: mount "~/.claude" at="~/.claude"
        error: credential cloud { from file="~/.aws/credentials"; expose file="/run/cloud" }
        warning: credential api { from env=API_KEY; expose file="/run/key" }
        error: devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.ssh,target=/home/dev/.ssh,readonly"]
        error: service: volumes: ["${HOST_HOME}/.aws:/root/.aws"]
        error: compose: agent:
              image: registry.example/dev
              secrets: [npm]
            secrets:
              npm: { file: ~/.npmrc }
        note: service: volumes: ["~/.claude-work:/home/dev/.claude"]
        note: service: volumes: ["~/.m2:/root/.m2"]
        warning: service: volumes: ["~/.config/shop/secrets:/secrets:ro"]
        warning: service: volumes: ["${KEYS}:/root/.ssh"]
        warning: service: volumes: ["${DEPLOY}:/root/.ssh/id_rsa:ro"]
        warning: service: volumes: ["~/keys/service-account.json:/sa.json:ro"]
        error: service: volumes: ["/etc/rancher/k3s/k3s.yaml:/cluster:ro"]
        note: service: volumes: ["~/.aws/config:/root/.aws/config:ro"]
        passes: mount "~/.ssh/id_ed25519.pub" at="/key.pub"
        passes: mount "~/.ssh/known_hosts" at="/k"
        passes: mount ".npmrc" at="/npmrc"
        passes: mount "~/.awsome" at="/a"
        passes: mount "~/.docker" at="/d"
            mount "/dev/null" at="/d/config.json"
        passes: credential api { from file="~/.netrc"; inject "api.example" bearer=#true }
        passes: devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.ssh/known_hosts,target=/k"]
        passes: service: volumes: ["~/.ssh/config:/root/.ssh/config:ro", "/root/.aws"]
        passes: service: volumes: ["~/.kube/cache:/root/.kube/cache", "~/.gnupg/pubring.kbx:/ring:ro"]
        passes: service: volumes: ["${HOSTS}:/root/.ssh/known_hosts:ro", "~/certs/ca.pem:/ca.pem:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.secrets_in(Origin::Store).map(super::readable));
    // A folder that stands in for the agent's own keeps the login that is made in the guest.
    let logins = ["~/.claude", "~/.codex", "~/.gemini"].map(place);
    for bind in cx.binds.all.iter().filter(|bind| logins.contains(&canonical(&place(&bind.at)))) {
        if may_be_store(cx, bind) && !hits.iter().any(|hit| hit.span == bind.cause) {
            let source = cx.name(&bind.source);
            let message = format!("the agent can read what look like credentials in `{source}`");
            let hit = Hit::new(bind.cause, message).severity(Note);
            hits.push(hit.on(source).on(&bind.written).on(&bind.at));
        }
    }
    hits.extend(cx.reach.secrets_in(Origin::ExposedFile).map(super::exposed));
}
