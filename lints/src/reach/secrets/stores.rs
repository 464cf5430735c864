//! The places where people and programs keep credentials on the host.

use std::borrow::Cow;
use std::sync::LazyLock;

use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::*;

use super::{Origin, Secret};
use crate::binds::Bind;
use crate::context::Context;
use crate::places::{ancestor, canonical, contains, file_name, place, places};
use crate::reach::Path;
use crate::words::has_word;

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

fn stores() -> impl Iterator<Item = (Severity, &'static str, &'static HostPath)> {
    static ALL: LazyLock<Vec<(Severity, &str, HostPath)>> = LazyLock::new(|| {
        Vec::from_iter(STORES.iter().flat_map(|&(severity, what, paths)| {
            places(paths).map(move |path| (severity, what, path))
        }))
    });
    ALL.iter().map(|(severity, what, path)| (*severity, *what, path))
}

pub(super) fn find(cx: &Context) -> Vec<Path<Secret>> {
    let mut all = Vec::new();
    let outside = Vec::from_iter(cx.binds.all.iter().filter(|bind| !cx.is_in_repository(bind)));
    for (risk, what, store) in stores().flat_map(|(risk, what, store)| {
        with_namesakes(&outside, store).map(move |store| (risk, what, store))
    }) {
        for route in cx.binds.routes(&store) {
            let name = file_name(&route.bind.source);
            let is_public = (what == "your SSH keys" && is_public_ssh_file(&name))
                || is_public_part(&route.bind.source);
            let (risk, what) = match (risk, what) {
                _ if route.is_partial && is_public => continue,
                // It names profiles, and seldom holds their keys.
                (_, "your AWS credentials") if route.is_partial && name == "config" => {
                    (Note, "any tokens of yours")
                }
                // Whoever mounts the very file wants the token in it.
                (Note, _) if route.guest == route.bind.at => (Error, what),
                usual => usual,
            };
            let secret = Secret::new(Origin::Store, what, cx.name_reached(&route, &store));
            let path = Path::through(cx, &route, &store, secret).risking(risk);
            all.push(path.reading(route.guest, what));
        }
    }
    let unknown = cx.binds.all.iter().filter(|bind| !all.iter().any(|it| it.cause == bind.cause));
    let lookalikes = unknown.filter(|bind| may_be_store(cx, bind) && looks_like_store(bind));
    let lookalikes = Vec::from_iter(lookalikes.map(|bind| {
        let source = cx.name(&bind.source);
        let secret = Secret::new(Origin::Store, "what look like credentials", &source);
        let path = Path::new(bind.cause, secret).on(&source).on(&bind.written).on(&bind.at);
        path.risking(Warning).reading(bind.at.clone(), &format!("the secrets in {source}"))
    }));
    all.extend(lookalikes);
    all
}

/// Whether a file is in a store of powerful credentials.
pub(super) fn is_in_store(cx: &Context, file: &HostPath) -> bool {
    let path = canonical(&cx.checkout.resolve(file));
    stores().any(|(risk, _, store)| risk == Error && contains(store, &path))
}

/// Whether a path of the home is, or is in, a place where some program keeps credentials.
pub fn is_credential_store(path: &HostPath) -> bool {
    stores().any(|(_, _, store)| contains(store, path))
}

pub(crate) fn may_be_store(cx: &Context, bind: &Bind) -> bool {
    let name = file_name(&bind.source);
    bind.source != place("/dev/null")
        && !name.ends_with(".sock")
        && !name.ends_with(".pub")
        && !cx.is_in_repository(bind)
}

/// Whether its name or its place in the guest says that a bind holds credentials.
fn looks_like_store(bind: &Bind) -> bool {
    let name = match (&bind.source.anchor, file_name(&bind.source)) {
        (Anchor::Variable(variable), name) if name.is_empty() => variable.to_lowercase(),
        (_, name) => name,
    };
    let endings = [".key", ".p12", ".pfx", ".keytab", "key.pem", "key.json", "auth.json"];
    let guest = canonical(&place(&bind.at));
    let is_setting = is_public_ssh_file(&file_name(&guest))
        || is_public_ssh_file(&name)
        || is_public_part(&guest);
    has_word(&name, &["secret", "secrets", "credentials", "creds", "token", "kubeconfig"])
        || ["id_rsa", "id_ecdsa", "id_ed25519"].iter().any(|start| name.starts_with(start))
        || endings.iter().any(|end| name.ends_with(end))
        || name.replace(['-', '_'], "").contains("serviceaccount")
        || [".env", "vault_pass", ".vault_pass"].contains(&name.as_str())
        || stores().any(|(risk, _, store)| {
            risk == Error && (*store == guest || (contains(store, &guest) && !is_setting))
        })
}

/// Whether `path` is a part of a store that holds only settings, caches or public keys.
fn is_public_part(path: &HostPath) -> bool {
    const PARTS: &str = "~/.kube/cache ~/.kube/http-cache ~/.gnupg/pubring.kbx ~/.gnupg/pubring.gpg \
        ~/.gnupg/trustdb.gpg ~/.gnupg/gpg.conf ~/.config/gh/config.yml ~/.ssh/config.d \
        ~/.aws/cli/alias ~/.minikube/cache";
    file_name(path).ends_with(".crt") || places(PARTS).any(|part| contains(&part, path))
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
fn with_namesakes(
    outside: &[&Bind],
    store: &'static HostPath,
) -> impl Iterator<Item = Cow<'static, HostPath>> + use<> {
    let is_dotted = store.anchor == Anchor::Home && store.parts[0].starts_with('.');
    let mut all = vec![Cow::Borrowed(store)];
    all.extend(outside.iter().filter(|_| is_dotted).filter_map(|bind| {
        let depth = bind.source.parts.iter().position(|part| *part == store.parts[0])?;
        Some(Cow::Owned(ancestor(&bind.source, depth).join(&store.parts.join("/"))))
    }));
    all.sort();
    all.dedup();
    all.into_iter()
}
