//! Credentials.

mod credential_file_mounted;
mod credential_long_lived;
mod credential_overbroad;
mod editor_credential_forwarding;
mod login_exposed;
mod production_endpoint;
mod secret_build_arg;
mod secret_env_passthrough;
mod secret_in_image;
mod secret_literal;
mod workspace_secret_visible;

use crate::reach::secrets::Secret;
use crate::rules::prelude::*;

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
        login_exposed::RULE,
        production_endpoint::RULE,
        editor_credential_forwarding::RULE,
    ],
};

/// A hit on a declared credential whose value can be read at `place`.
fn exposed((path, place): (&reach::Path<Secret>, &str)) -> Hit {
    path.hit(format!("the secret of credential `{}` can be read in `{place}`", path.to.what))
}

/// A hit on a secret in a file of the host.
fn readable((path, file): (&reach::Path<Secret>, &str)) -> Hit {
    path.can(&format!("read {} in `{file}`", path.to.what))
}

/// A hit that says "credential `name` …".
fn about(credential: &Credential, span: Span, fault: &str) -> Hit {
    Hit::new(span, format!("credential `{}` {fault}", credential.name))
        .on(&credential.name)
        .by(credential.during.into())
        .then(Edge::Uses, format!("credential {}", credential.name))
}
