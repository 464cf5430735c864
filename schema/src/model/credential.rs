//! Secrets of the host, and how the guest may use them.

use super::{Duration, Host, HostPath};
use crate::Spanned;

model! {
    /// A secret that the host holds.
    pub struct Credential {
        pub name: String,
        pub from: Spanned<CredentialSource>,
        pub inject: Vec<Spanned<Injection>>,
        pub expose: Vec<Spanned<Exposure>>,
        /// What the secret permits: a claim for reviewers and lints.
        pub scope: Vec<Spanned<String>>,
        pub ttl: Option<Spanned<Duration>>,
        pub during: Phase,
    }

    /// Where the host finds the secret.
    pub enum CredentialSource {
        Env(String),
        File {
            path: HostPath,
            /// A JSON pointer into the file.
            json: Option<String>,
        },
        /// A shell command that runs on the host.
        Command(String),
    }

    /// The gateway adds the secret to requests for one host; the guest never sees it.
    pub struct Injection {
        pub host: Host,
        pub header: Header,
        /// The guest's variable that holds a placeholder.
        pub placeholder: Option<String>,
    }

    /// How a request carries the secret.
    pub enum Header {
        Named(String),
        Bearer,
        Basic { user: String },
    }

    /// The guest gets the secret itself.
    pub enum Exposure {
        Env(String),
        File(String),
    }
}

keywords! {
    /// When a credential is available.
    Phase, "phase" { Run = "run", Build = "build" }
}
