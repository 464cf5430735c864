//! What an environment holds and may reach, whichever format it was written in.
//!
//! Values are validated and normalised, and templates are already applied.

/// Derives what every part of the model has.
macro_rules! model {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        $item)*
    };
}

/// An enum whose variants are written as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($variant:ident = $word:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, schemars::JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),*
        }

        impl $crate::model::Keyword for $name {
            const WHAT: &str = $what;
            const ALL: &[(&str, Self)] = &[$(($word, Self::$variant)),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }
    };
}

mod agent;
mod container;
mod credential;
mod ecosystems;
mod environment;
mod host_path;
mod image;
mod job;
mod login;
mod network;
mod policy;
mod units;

pub use agent::*;
pub use container::*;
pub use credential::*;
pub use ecosystems::*;
pub use environment::*;
pub use host_path::*;
pub use image::*;
pub use job::*;
pub use login::*;
pub use network::*;
pub use policy::*;
pub use units::*;

/// A value that is one of a few fixed words.
pub trait Keyword: Copy + 'static {
    /// What messages call such a value.
    const WHAT: &str;
    const ALL: &[(&str, Self)];

    fn words() -> Vec<&'static str> {
        Self::ALL.iter().map(|(word, _)| *word).collect()
    }

    fn from_word(text: &str) -> Option<Self> {
        Self::ALL.iter().find(|(word, _)| *word == text).map(|(_, keyword)| *keyword)
    }
}
