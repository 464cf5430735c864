//! The commands that only read or rewrite a repository's files: `check`, `diff`, `fmt` and `init`.
//! None of them uses the network, or runs anything that a file names.

pub mod assumed;
pub mod baseline;
pub mod check;
pub mod diff;
mod exclusions;
mod failure;
mod fix;
pub mod fleet;
pub mod fmt;
pub mod identity;
pub mod init;
mod judging;
pub mod load;
mod policies;
mod remembered;
mod rewrite;
mod selection;
pub mod show;

pub use failure::{Failure, FailureKind};
pub use rewrite::is_kdl;
pub use selection::Selection;
pub use selection::widening::only_allowing;

/// The words of `text` in lower case, with `-` between them.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_lowercase()
}
