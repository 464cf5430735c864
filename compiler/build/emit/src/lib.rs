//! The files that Compose, a devcontainer and Kubernetes start a task from. Text only: no I/O.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod agent;
mod compose;
mod kubernetes;
mod sidecar;
mod yaml;

use envc_schema::model::{Credential, CredentialSource, Environment, Registry};

pub use agent::CERTIFICATES;
pub use compose::{Compose, GATEWAY_USER};
pub use kubernetes::Kubernetes;

/// Where the agent's clients find the gateway.
pub const PROXY_PORT: u16 = 3128;
pub const CONTROL_PORT: u16 = 3129;
pub const GATEWAY_PORT: u16 = 3130;
pub const CANARY_PORT: u16 = 3131;
/// The sidecar's working folder.
pub const SIDECAR_FOLDER: &str = "/envc";

/// What every emitted file is made from. It holds no secret.
pub struct EmittedTask<'a> {
    pub environment: &'a Environment,
    /// These two have only lower-case letters, digits and `-`.
    pub project: &'a str,
    pub name: &'a str,
    pub image: &'a str,
    pub sidecar: &'a str,
    pub ids: (u32, u32),
    pub command: &'a [String],
    /// Shell lines that run before it.
    pub preamble: &'a str,
    /// The agent's, besides its image's.
    pub variables: &'a [(String, String)],
    /// What each `allow registry=` opens.
    pub sources: &'a [(Registry, Vec<String>)],
    /// The path and text of each file that points a client at one of those.
    pub source_files: &'a [(String, String)],
    /// The workspace's folder in its repository.
    pub prefix: &'a str,
    /// The files that define the environment, from the workspace's root.
    pub inputs: &'a [String],
    /// The folder of the emitted files, likewise, if it is inside.
    pub out: Option<&'a str>,
}

impl EmittedTask<'_> {
    /// Each credential of the task, and the variable that its value is expected in.
    fn credentials(&self) -> impl Iterator<Item = (&Credential, String)> {
        self.environment.run_credentials().enumerate().map(|(index, credential)| {
            let variable = match &credential.from.value {
                CredentialSource::Env(name) => name.clone(),
                // The number keeps `a-b` and `a.b` apart.
                CredentialSource::File { .. } | CredentialSource::Command(_) => format!(
                    "ENVC_{}_{}",
                    credential.name.to_uppercase().replace(['.', '-'], "_"),
                    index + 1
                ),
            };
            (&credential.value, variable)
        })
    }

    /// The variables that the gateway needs a secret in.
    fn injected(&self) -> std::collections::BTreeSet<String> {
        let injected = self.credentials().filter(|(credential, _)| !credential.inject.is_empty());
        injected.map(|(_, variable)| variable).collect()
    }

    /// Comment lines that name them all.
    fn needed_secrets(&self) -> String {
        let line = |(it, variable): (&Credential, _)| {
            format!("#   {variable}: the credential `{}`\n", it.name)
        };
        self.credentials().map(line).collect()
    }
}
