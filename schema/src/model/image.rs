//! What is built into the image.

use std::path::PathBuf;

use super::{Allow, Duration, Registry};
use crate::Spanned;

model! {
    /// The image's contents, applied in the order of the fields.
    #[derive(Default)]
    pub struct Image {
        pub base: Option<Spanned<Base>>,
        /// Empty if the definition names none.
        pub platforms: Vec<Spanned<Platform>>,
        pub repositories: Vec<Spanned<AptRepository>>,
        pub apt: Vec<Spanned<AptPackage>>,
        /// Conda match specifications.
        pub conda: Vec<Spanned<String>>,
        pub tools: Vec<Spanned<Tool>>,
        pub downloads: Vec<Spanned<Download>>,
        pub copies: Vec<Spanned<FileCopy>>,
        pub dependencies: Vec<Spanned<Dependencies>>,
        pub steps: Vec<Spanned<Step>>,
        pub cache: Option<Spanned<Cache>>,
        pub max_age: Option<Spanned<Duration>>,
    }

    /// What the image starts from.
    pub enum Base {
        Distribution {
            distribution: Distribution,
            /// The release's code name.
            suite: String,
            /// Replaces the distribution's archive keys, for a mirror that signs with its own.
            key: Option<Spanned<RepositoryFile>>,
        },
        /// An OCI image reference.
        From(String),
    }

    /// A path inside the repository, with links resolved. It may not exist.
    pub struct RepositoryFile {
        /// From the repository's root, with `/` separators.
        pub path: String,
        #[serde(skip)]
        pub absolute: PathBuf,
    }

    /// A further apt archive.
    pub struct AptRepository {
        /// With no trailing slash.
        pub url: String,
        /// Ends in `/` for a flat repository.
        pub suite: String,
        /// Empty for a flat repository.
        pub components: Vec<String>,
        pub key: Spanned<RepositoryFile>,
    }

    /// A Debian package to install.
    pub struct AptPackage {
        pub name: String,
        pub version: Option<String>,
    }

    /// A program from a language's registry, pinned in the lock.
    pub struct Tool {
        #[schemars(extend("enum" = super::ecosystems::TOOL_KEYS))]
        pub registry: Registry,
        pub name: String,
        /// The newest, if absent.
        pub version: Option<String>,
    }

    /// A file fetched by its hash.
    pub struct Download {
        pub url: String,
        pub sha256: String,
        pub to: String,
        pub unpack: bool,
        pub platform: Option<Platform>,
    }

    /// A file or folder of the repository, placed in the image.
    pub struct FileCopy {
        pub source: Spanned<RepositoryFile>,
        pub to: String,
    }

    /// A project's dependencies, fetched by the hashes in its lock file.
    pub struct Dependencies {
        #[schemars(extend("enum" = super::ecosystems::DEPENDENCY_KEYS))]
        pub ecosystem: Registry,
        pub lock_file: RepositoryFile,
    }

    /// Shell commands that run while the image is built.
    #[derive(Default)]
    pub struct Step {
        pub name: String,
        pub inputs: Vec<Spanned<RepositoryFile>>,
        pub run: Vec<Spanned<String>>,
        /// Root if absent.
        pub user: Option<Spanned<String>>,
        pub allow: Vec<Spanned<Allow>>,
        pub discard: Vec<Spanned<String>>,
        /// Whether its downloads are pinned in the lock, and replayed from there.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub record: bool,
    }

    /// Where a signed build of this image can be pulled from.
    pub struct Cache {
        pub reference: String,
        pub signer: Spanned<RepositoryFile>,
    }
}

keywords! {
    /// A distribution that envc builds from its packages.
    Distribution, "distribution" { Debian = "debian", Ubuntu = "ubuntu" }
}

keywords! {
    /// An operating system and processor.
    Platform, "platform" { Amd64 = "linux/amd64", Arm64 = "linux/arm64" }
}

impl Platform {
    /// The one that this program runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The processor as Debian and OCI call it.
    pub fn architecture(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl Distribution {
    /// The code names of the supported releases.
    pub fn suites(self) -> &'static [&'static str] {
        match self {
            Self::Debian => &["bookworm", "trixie"],
            Self::Ubuntu => &["jammy", "noble", "resolute"],
        }
    }
}
