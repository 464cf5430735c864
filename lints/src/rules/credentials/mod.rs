//! Credentials.

mod credential_file_mounted;
mod credential_long_lived;
mod credential_overbroad;
mod editor_credential_forwarding;
mod production_endpoint;
mod secret_build_arg;
mod secret_env_passthrough;
mod secret_in_image;
mod secret_literal;
mod workspace_secret_visible;

use envc_schema::Span;

use crate::context::holder;
use crate::rules::prelude::*;
use crate::words::has_word;

pub(super) const FAMILY: Family = Family {
    title: "Credentials",
    rules: &[
        credential_file_mounted::RULE,
        workspace_secret_visible::RULE,
        secret_env_passthrough::RULE,
        secret_literal::RULE,
        secret_in_image::RULE,
        secret_build_arg::RULE,
        credential_long_lived::RULE,
        credential_overbroad::RULE,
        production_endpoint::RULE,
        editor_credential_forwarding::RULE,
    ],
};

const POWERFUL: &[&str] = &[
    "aws",
    "azure",
    "gcp",
    "gcloud",
    "cloudflare",
    "digitalocean",
    "kube",
    "vault",
    "github",
    "gh",
    "gitlab",
    "bitbucket",
    "npm",
    "pypi",
    "twine",
    "cargo",
    "docker",
    "dockerhub",
    "glab",
    "ghcr",
    "arm",
    "hcloud",
    "heroku",
    "rubygems",
    "nuget",
    "ssh",
];
const MODELS: &[&str] = &[
    "anthropic",
    "claude",
    "openai",
    "gemini",
    "mistral",
    "openrouter",
    "model",
    "codex",
    "llm",
    "groq",
    "deepseek",
    "xai",
];

/// How much is lost with a credential, going by the name of its source and its name in the guest.
fn worth(credential: &Credential, guest_name: &str) -> Severity {
    let source = match &credential.from.value {
        CredentialSource::Env(text) | CredentialSource::Command(text) => text.clone(),
        CredentialSource::File { path, .. } => path.to_string(),
    };
    worth_by_name(&source, guest_name)
}

fn worth_by_name(source: &str, guest_name: &str) -> Severity {
    let is_model = has_word(source, MODELS);
    // A cloud's name in a model's key, as in `AZURE_OPENAI_API_KEY`, says only who hosts the model.
    if (has_word(source, POWERFUL) && !is_model)
        || (has_word(guest_name, POWERFUL) && !has_word(guest_name, MODELS))
    {
        Error
    } else if is_model {
        Note
    } else {
        Warning
    }
}

/// A hit on a credential whose value can be read at `place`.
fn exposed(credential: &Credential, span: Span, place: &str) -> Hit {
    Hit::new(
        span,
        format!("the secret of credential `{}` can be read in `{place}`", credential.name),
    )
    .on(&credential.name)
    .by(holder(credential))
    .then(Edge::Reads, Node::Path(place.into()))
    .then(Edge::Holds, Node::Credential(format!("credential {}", credential.name)))
}

/// A hit that says "credential `name` …".
fn about(credential: &Credential, span: Span, fault: &str) -> Hit {
    Hit::new(span, format!("credential `{}` {fault}", credential.name))
        .on(&credential.name)
        .by(holder(credential))
        .then(Edge::Uses, Node::Credential(format!("credential {}", credential.name)))
}
