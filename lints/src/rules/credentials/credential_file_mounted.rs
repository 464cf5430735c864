use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "credential-file-mounted",
    severity: Error,
    summary: "A store of the host's credentials is visible",
    why: "The agent can read these credentials and act as you, and so can anyone whose text it \
        follows. A read-only mount does not stop that.",
    fix: "Remove it. Declare a `credential` with `inject`, so that the secret stays on the \
        host and works for one destination.",
    details: "Covers the usual stores of SSH, GPG, clouds, forges, package publishing and \
        browsers, and a credential's `expose file=`. A coding agent's own login, and an \
        exposed secret that comes from no such store, are warnings.",
    fires: &[
        (Error, r#"mount "~/.aws" at="~/.aws""#),
        (Error, r#"mount "/Users/sam/.SSH/id_ed25519" at="/key""#),
        (Error, r#"mount "$HOME/.docker" at="/d""#),
        (Warning, r#"mount "~/.claude" at="~/.claude""#),
        (Error, r#"credential cloud { from file="~/.aws/credentials"; expose file="/run/cloud" }"#),
        (Warning, r#"credential api { from env=API_KEY; expose file="/run/key" }"#),
    ],
    passes: &[
        r#"mount "~/.ssh/id_ed25519.pub" at="/key.pub""#,
        r#"mount "~/.ssh/known_hosts" at="/k""#,
        r#"mount ".npmrc" at="/npmrc""#,
        r#"mount "~/.awsome" at="/a""#,
        r#"mount "~/.docker" at="/d"
mount "/dev/null" at="/d/config.json""#,
        r#"credential api { from file="~/.netrc"; inject "api.example" bearer=#true }"#,
    ],
    check,
};

const STORES: &[(Severity, &str, &str)] = &[
    (Error, "your SSH keys", "~/.ssh /etc/ssh"),
    (Error, "your AWS credentials", "~/.aws"),
    (Error, "your Azure credentials", "~/.azure"),
    (Error, "your Google Cloud credentials", "~/.config/gcloud"),
    (Error, "your Kubernetes credentials", "~/.kube /etc/kubernetes"),
    (Error, "your GPG keys", "~/.gnupg"),
    (
        Error,
        "your forge logins",
        "~/.config/gh ~/.config/glab-cli ~/.git-credentials ~/.config/git/credentials",
    ),
    (Error, "your registry logins", "~/.docker/config.json ~/.config/containers/auth.json"),
    (
        Error,
        "your publishing tokens",
        "~/.npmrc ~/.pypirc ~/.cargo/credentials.toml ~/.cargo/credentials ~/.gem/credentials \
         ~/.m2/settings.xml ~/.gradle/gradle.properties",
    ),
    (
        Error,
        "your saved passwords",
        "~/.netrc ~/.pgpass ~/.vault-token ~/.terraform.d/credentials.tfrc.json ~/.password-store \
         ~/.local/share/keyrings ~/Library/Keychains",
    ),
    (
        Error,
        "your browser sessions",
        "~/.mozilla ~/.config/google-chrome ~/.config/chromium \
         ~/Library/Application Support/Google/Chrome ~/Library/Application Support/Firefox",
    ),
    (
        Warning,
        "your coding agent's login",
        "~/.claude/.credentials.json ~/.claude.json ~/.codex/auth.json ~/.gemini/oauth_creds.json",
    ),
];

fn stores() -> impl Iterator<Item = (Severity, &'static str, HostPath)> {
    STORES.iter().flat_map(|&(severity, what, paths)| {
        crate::places::places(paths).map(move |path| (severity, what, path))
    })
}

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (severity, what, store) in stores() {
        for route in cx.binds.routes(&store) {
            let name = file_name(&route.bind.source);
            if route.is_partial && (name.ends_with(".pub") || name.ends_with("known_hosts")) {
                continue;
            }
            let message =
                format!("the agent can read {what} in `{}`", cx.name_reached(&route, &store));
            let hit = cx.hit(&route, &store, message).severity(severity);
            hits.push(
                hit.then(Edge::Reads, Node::Path(route.guest))
                    .then(Edge::Holds, Node::Credential(what.into())),
            );
        }
    }
    for credential in &cx.environment.credentials {
        for exposure in &credential.expose {
            if let Exposure::File(path) = &exposure.value {
                let severity = if is_from_store(cx, credential) {
                    Error
                } else {
                    super::worth(credential, "").max(Warning)
                };
                hits.push(super::exposed(credential, exposure.span, path).severity(severity));
            }
        }
    }
}

/// Whether the secret is taken from a store of powerful credentials.
pub(super) fn is_from_store(cx: &Context, credential: &Credential) -> bool {
    let CredentialSource::File { path, .. } = &credential.from.value else { return false };
    let path = crate::places::canonical(&cx.checkout.resolve(path));
    stores().any(|(severity, _, store)| severity == Error && contains(&store, &path))
}
