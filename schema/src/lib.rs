//! Text to a typed model with source spans.
//!
//! [`syntax`] reads KDL within fixed limits, `grammar` says which nodes may stand where, and
//! `lower` composes them into the [`model`] that everything else reads. `formats` has the table of
//! all formats, and lowers the others to the same model. [`shell`] reads the scripts in them.

pub mod agents;
pub mod assist;
mod files;
pub mod formats;
mod grammar;
pub mod grants;
pub mod imports;
pub mod lock;
mod lower;
pub mod model;
mod patterns;
mod problem;
pub mod projects;
pub mod ranges;
pub mod settings;
pub mod shell;
mod source;
pub mod syntax;
#[cfg(test)]
mod tests;
mod version;

pub use files::{Disk, FileKind, Files, MemoryFiles, Repository, follow_links, resolve_links};
pub use formats::{Data, is_checked_when_named, is_definition};
pub use formats::{may_start_an_agent, starts_an_agent};
pub use lower::Loader;
pub use patterns::{Patterns, matches_glob};
pub use problem::{Fix, Problem, nearest};
pub use shell::shell_quoted;
pub use source::{FileId, Source, Sources, Span, Spanned, decode, decode_lossy, decode_verbatim};
pub use version::compare_versions;

/// What a definition and a policy mean once imports and templates are applied.
#[derive(schemars::JsonSchema)]
#[schemars(title = "envc", untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Document {
    Definition(model::Definition),
    Policy(Box<model::Policy>),
}

/// The JSON Schema of the model, pretty-printed.
pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Document).as_value())
}
