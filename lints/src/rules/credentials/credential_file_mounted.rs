use crate::binds::Bind;
use crate::places::canonical;
use crate::rules::prelude::*;
use crate::words::has_word;

pub(crate) const RULE: Rule = Rule {
    id: "credential-file-mounted",
    severity: Error,
    summary: "A store of the host's credentials is visible",
    why: "The agent can read these credentials and act as you, and so can anyone whose text it \
        follows. A read-only mount does not stop that.",
    fix: "Remove it. Declare a `credential` with `inject`, so that the secret stays on the \
        host and works for one destination.",
    container_fix: ContainerFix::All(
        "Remove the mount. Do that work on the host after review, or have a proxy \
        outside the guest add a short-lived token.",
    ),
    details: "Covers the usual stores of SSH, GPG, clouds, forges, package publishing and \
        browsers, and a credential's `expose file=`. A coding agent's own login, and \
        an exposed secret that comes from no such store, are warnings. A store's \
        name counts in any folder outside the repository. A tool's folder that only \
        may hold a token, such as `~/.m2`, is a note. Any other host path is a \
        warning if its name or its place in the guest is that of credentials.",
    fires: &[
        (Error, r#"mount "~/.aws" at="~/.aws""#),
        (Error, r#"mount "/Users/sam/.SSH/id_ed25519" at="/key""#),
        (Error, r#"mount "$HOME/.docker" at="/d""#),
        (Warning, r#"mount "~/.claude" at="~/.claude""#),
        (Error, r#"credential cloud { from file="~/.aws/credentials"; expose file="/run/cloud" }"#),
        (Warning, r#"credential api { from env=API_KEY; expose file="/run/key" }"#),
        (
            Error,
            r#"devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.ssh,target=/home/dev/.ssh,readonly"]"#,
        ),
        (Error, r#"service: volumes: ["${HOST_HOME}/.aws:/root/.aws"]"#),
        (
            Error,
            "compose: agent:
  image: registry.example/dev
  secrets: [npm]
secrets:
  npm: { file: ~/.npmrc }",
        ),
        (Note, r#"service: volumes: ["~/.claude-work:/home/dev/.claude"]"#),
        (Note, r#"service: volumes: ["~/.m2:/root/.m2"]"#),
        (Warning, r#"service: volumes: ["~/.config/shop/secrets:/secrets:ro"]"#),
        (Warning, r#"service: volumes: ["${KEYS}:/root/.ssh"]"#),
        (Warning, r#"service: volumes: ["${DEPLOY}:/root/.ssh/id_rsa:ro"]"#),
        (Warning, r#"service: volumes: ["~/keys/service-account.json:/sa.json:ro"]"#),
        (Error, r#"service: volumes: ["/etc/rancher/k3s/k3s.yaml:/cluster:ro"]"#),
        (Note, r#"service: volumes: ["~/.aws/config:/root/.aws/config:ro"]"#),
    ],
    passes: &[
        r#"mount "~/.ssh/id_ed25519.pub" at="/key.pub""#,
        r#"mount "~/.ssh/known_hosts" at="/k""#,
        r#"mount ".npmrc" at="/npmrc""#,
        r#"mount "~/.awsome" at="/a""#,
        r#"mount "~/.docker" at="/d"
mount "/dev/null" at="/d/config.json""#,
        r#"credential api { from file="~/.netrc"; inject "api.example" bearer=#true }"#,
        r#"devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.ssh/known_hosts,target=/k"]"#,
        r#"service: volumes: ["~/.ssh/config:/root/.ssh/config:ro", "/root/.aws"]"#,
        r#"service: volumes: ["~/.kube/cache:/root/.kube/cache", "~/.gnupg/pubring.kbx:/ring:ro"]"#,
        r#"service: volumes: ["${HOSTS}:/root/.ssh/known_hosts:ro", "~/certs/ca.pem:/ca.pem:ro"]"#,
    ],
    check,
};

const STORES: &[(Severity, &str, &str)] = &[
    (Error, "your SSH keys", "~/.ssh /etc/ssh"),
    (Error, "your AWS credentials", "~/.aws"),
    (Error, "your Azure credentials", "~/.azure"),
    (Error, "your Google Cloud credentials", "~/.config/gcloud"),
    (
        Error,
        "your Kubernetes credentials",
        "~/.kube /etc/kubernetes /etc/rancher ~/.minikube ~/.talos",
    ),
    (
        Error,
        "your cloud credentials",
        "~/.oci ~/.boto ~/.s3cfg ~/.config/doctl ~/.config/hcloud ~/.config/rclone ~/.fly \
         ~/.databrickscfg ~/.terraformrc ~/.pulumi/credentials.json ~/AppData/Roaming/gcloud \
         ~/.aliyun ~/.cloudflared ~/.wrangler ~/.config/.wrangler ~/.config/openstack ~/.config/scw \
         ~/.snowflake ~/.kaggle ~/.config/stripe ~/.sentryclirc ~/.huggingface",
    ),
    (Error, "your GPG keys", "~/.gnupg"),
    (Warning, "the host's TLS keys", "/etc/letsencrypt"),
    (Error, "your decryption keys", "~/.config/sops ~/.config/op"),
    (
        Error,
        "your forge logins",
        "~/.config/gh ~/.config/glab-cli ~/.git-credentials \
         ~/.config/hub ~/AppData/Roaming/GitHub CLI",
    ),
    (Error, "your registry logins", "~/.docker/config.json ~/.config/containers/auth.json"),
    (
        Error,
        "your publishing tokens",
        "~/.npmrc ~/.pypirc ~/.cargo/credentials.toml ~/.cargo/credentials ~/.gem/credentials",
    ),
    (
        Note,
        "any tokens of yours",
        "~/.m2/settings.xml ~/.gradle/gradle.properties ~/.cache/huggingface/token \
         ~/.composer/auth.json ~/.config/composer/auth.json ~/.config/pypoetry/auth.toml \
         ~/.config/git/credentials ~/.nuget/NuGet/NuGet.Config ~/.bundle/config \
         ~/.yarnrc.yml ~/.aider.conf.yml \
         ~/.dbt/profiles.yml ~/.config/ngrok/ngrok.yml ~/.config/configstore/firebase-tools.json \
         ~/.copilot/config.json ~/.continue/config.yaml ~/.config/goose/secrets.yaml",
    ),
    (
        Error,
        "your saved passwords",
        "~/.netrc ~/.pgpass ~/.vault-token ~/.terraform.d/credentials.tfrc.json ~/.password-store \
         ~/.local/share/keyrings ~/Library/Keychains ~/.my.cnf ~/.microsoft/usersecrets \
         ~/AppData/Roaming/Microsoft/UserSecrets",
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
        "~/.claude/.credentials.json ~/.claude.json ~/.codex/auth.json ~/.gemini/oauth_creds.json \
         ~/.local/share/opencode/auth.json ~/.config/github-copilot ~/.qwen/oauth_creds.json \
         ~/.pi/agent/auth.json ~/.local/share/amp/secrets.json ~/.config/cursor/auth.json",
    ),
];

fn stores() -> impl Iterator<Item = (Severity, &'static str, HostPath)> {
    STORES.iter().flat_map(|&(severity, what, paths)| {
        crate::places::places(paths).map(move |path| (severity, what, path))
    })
}

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (severity, what, store) in stores().flat_map(|(severity, what, store)| {
        with_namesakes(cx, store).into_iter().map(move |store| (severity, what, store))
    }) {
        for route in cx.binds.routes(&store) {
            let name = file_name(&route.bind.source);
            let is_public = (what == "your SSH keys" && is_public_ssh_file(&name))
                || is_public_part(&route.bind.source);
            if route.is_partial && is_public {
                continue;
            }
            // Whoever mounts the very file wants the token in it.
            let severity =
                if severity == Note && route.guest == route.bind.at { Error } else { severity };
            // It names profiles, and seldom holds their keys.
            let is_profiles =
                route.is_partial && what == "your AWS credentials" && name == "config";
            let (severity, what) =
                if is_profiles { (Note, "any tokens of yours") } else { (severity, what) };
            let message =
                format!("the agent can read {what} in `{}`", cx.name_reached(&route, &store));
            let hit = cx.hit(&route, &store, message).severity(severity);
            hits.push(
                hit.then(Edge::Reads, Node::Path(route.guest))
                    .then(Edge::Holds, Node::Credential(what.into())),
            );
        }
    }
    let known: Vec<_> = hits.iter().map(|hit| hit.span).collect();
    hits.extend(
        cx.binds
            .all
            .iter()
            .filter(|bind| !known.contains(&bind.cause))
            .filter_map(|bind| by_name(cx, bind)),
    );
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

/// A hit on a bind of no known store, whose name or place in the guest says that it is one.
fn by_name(cx: &Context, bind: &Bind) -> Option<Hit> {
    let name = match (&bind.source.anchor, file_name(&bind.source)) {
        (Anchor::Variable(variable), name) if name.is_empty() => variable.to_lowercase(),
        (_, name) => name,
    };
    let is_named =
        has_word(&name, &["secret", "secrets", "credentials", "creds", "token", "kubeconfig"])
            || ["id_rsa", "id_ecdsa", "id_ed25519"].iter().any(|start| name.starts_with(start))
            || [".key", ".p12", ".pfx", ".keytab", "key.pem", "key.json", "auth.json"]
                .iter()
                .any(|end| name.ends_with(end))
            || name.replace(['-', '_'], "").contains("serviceaccount")
            || [".env", "vault_pass", ".vault_pass"].contains(&name.as_str());
    let guest = canonical(&place(&bind.at));
    let is_setting = is_public_ssh_file(&file_name(&guest))
        || is_public_ssh_file(&name)
        || is_public_part(&guest);
    let is_placed = stores().any(|(severity, _, store)| {
        severity == Error && (store == guest || (contains(&store, &guest) && !is_setting))
    });
    // A folder that stands in for the agent's own keeps the login that is made in the guest.
    let keeps_login = ["~/.claude", "~/.codex", "~/.gemini"].map(place).contains(&guest);
    let is_other = bind.source == place("/dev/null")
        || name.ends_with(".sock")
        || name.ends_with(".pub")
        || cx.is_in_repository(bind);
    ((is_named || is_placed || keeps_login) && !is_other).then(|| {
        let source = cx.name(&bind.source);
        let hit = Hit::new(
            bind.cause,
            format!("the agent can read what look like credentials in `{source}`"),
        );
        let hit = hit.on(&source).on(&bind.written).on(&bind.at);
        if !is_named && !is_placed {
            return hit.severity(Note);
        }
        let hit = hit.severity(Warning);
        hit.then(Edge::Reads, Node::Path(bind.at.clone()))
            .then(Edge::Holds, Node::Credential(format!("the secrets in {source}")))
    })
}

/// Whether `path` is a part of a store that holds only settings, caches or public keys.
fn is_public_part(path: &HostPath) -> bool {
    const PARTS: &str = "~/.kube/cache ~/.kube/http-cache ~/.gnupg/pubring.kbx ~/.gnupg/pubring.gpg \
        ~/.gnupg/trustdb.gpg ~/.gnupg/gpg.conf ~/.config/gh/config.yml ~/.ssh/config.d \
        ~/.aws/cli/alias ~/.minikube/cache";
    file_name(path).ends_with(".crt")
        || crate::places::places(PARTS).any(|part| contains(&part, path))
}

fn is_public_ssh_file(name: &str) -> bool {
    let settings = ["config", "ssh_config", "authorized_keys", "allowed_signers"];
    // An agent's socket has a rule of its own.
    name.ends_with(".pub")
        || name.ends_with(".sock")
        || name.contains("known_hosts")
        || settings.contains(&name)
}

/// A store of the home, and each bound path that has its name in a home that is spelled otherwise.
fn with_namesakes(cx: &Context, store: HostPath) -> Vec<HostPath> {
    let is_dotted = store.anchor == Anchor::Home && store.parts[0].starts_with('.');
    let outside = cx.binds.all.iter().filter(|bind| is_dotted && !cx.is_in_repository(bind));
    let mut all: Vec<_> = outside
        .filter_map(|bind| {
            let depth = bind.source.parts.iter().position(|part| *part == store.parts[0])?;
            let home = HostPath {
                anchor: bind.source.anchor.clone(),
                parts: bind.source.parts[..depth].to_vec(),
            };
            Some(home.join(&store.parts.join("/")))
        })
        .collect();
    all.push(store);
    all.sort();
    all.dedup();
    all
}

/// Whether the secret is taken from a store of powerful credentials.
pub(super) fn is_from_store(cx: &Context, credential: &Credential) -> bool {
    let CredentialSource::File { path, .. } = &credential.from.value else { return false };
    let path = canonical(&cx.checkout.resolve(path));
    stores().any(|(severity, _, store)| severity == Error && contains(&store, &path))
}
