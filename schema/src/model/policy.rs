//! What an organisation permits, and the exceptions to it.

use super::{Allow, Date, Duration};
use crate::Spanned;

model! {
    /// Limits on every environment of a repository or a machine.
    #[derive(Default)]
    pub struct Policy {
        /// Each has a policy of its own, which applies beside this one.
        #[serde(skip)]
        pub imports: Vec<Spanned<crate::imports::Import>>,
        pub levels: Vec<Spanned<Level>>,
        /// Rules whose findings are errors that no waiver clears.
        pub forbid: Vec<Spanned<String>>,
        /// How far ahead a waiver may end.
        pub waiver_limit: Option<Spanned<Duration>>,
        pub credential_limit: Option<Spanned<Duration>>,
        pub image_age_limit: Option<Spanned<Duration>>,
        /// Patterns for the permitted bases. Empty permits any.
        pub images: Vec<Spanned<String>>,
        /// The most that an environment may allow.
        pub egress: Option<Spanned<Vec<Spanned<Allow>>>>,
        /// Patterns for the hosts and the credential names of production.
        pub production: Vec<Spanned<String>>,
        /// Gitignore patterns for the files that a search passes over.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub exclude: Vec<Spanned<String>>,
        pub waivers: Vec<Spanned<Waiver>>,
    }

    /// The severity of all of a rule's findings.
    pub struct Level {
        pub rule: String,
        pub severity: Severity,
    }

    /// An accepted finding.
    pub struct Waiver {
        pub rule: String,
        pub reason: String,
        /// The one subject that it covers.
        pub on: Option<String>,
        /// The last day on which it holds.
        #[schemars(with = "Option<String>")]
        pub until: Option<Date>,
        /// In a policy, the one file that it covers, from the repository's root.
        pub file: Option<String>,
    }
}

keywords! {
    /// How much a finding matters. Errors fail a check.
    Severity, "severity" { Note = "note", Warning = "warning", Error = "error" }
}
