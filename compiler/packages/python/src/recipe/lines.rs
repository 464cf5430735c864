//! What a resolution's lines in envc.lock mean. `archive` is a line's role, and `path` its origin.

use envc_error::{Error, Result};
use envc_packages::git::GitSource;
use envc_schema::lock::LockedPackage;
use url::Url;

/// A package of the project's environment.
pub(crate) const INSTALLED: &str = "environment";
/// A wheel that builds the repository's own packages.
pub(crate) const BACKEND: &str = "backend";
/// One of those packages. Its path is its folder.
pub(crate) const PROJECT: &str = "project";
/// The line is there if uv accepts the project's uv.lock with no network.
pub(crate) const CURRENT: &str = "current";
pub(crate) const RELOCK: &str = "run `envc lock --update`";
const SUBDIRECTORY: &str = "#subdirectory=";

/// The role of a wheel that builds `package` from source.
pub(crate) fn builds(package: &str) -> String {
    format!("builds {package}")
}

pub(crate) enum Origin {
    /// A file's name.
    Index(String),
    Url(Url),
    Git(GitSource),
}

impl Origin {
    /// With the project's folder in it, which may be empty.
    pub(crate) fn of(line: &LockedPackage) -> Result<(Self, &str)> {
        let (path, folder) = line.path.split_once(SUBDIRECTORY).unwrap_or((&line.path, ""));
        let origin = match path.strip_prefix("git+") {
            Some(rest) => rest.rsplit_once('@').map(|(url, commit)| {
                Self::Git(GitSource { url: url.into(), commit: commit.into() })
            }),
            None if path.contains("://") => {
                let url = Url::parse(path).ok();
                url.filter(|url| matches!(url.scheme(), "http" | "https")).map(Self::Url)
            }
            None => Some(Self::Index(path.into())),
        };
        Ok((origin.ok_or_else(|| damaged(line))?, folder))
    }

    pub(crate) fn path(&self, folder: &str) -> String {
        let path = match self {
            Self::Index(file) => file.clone(),
            Self::Url(url) => url.to_string(),
            Self::Git(GitSource { url, commit }) => format!("git+{url}@{commit}"),
        };
        if folder.is_empty() { path } else { format!("{path}{SUBDIRECTORY}{folder}") }
    }
}

pub(crate) fn damaged(line: &LockedPackage) -> Error {
    Error::input(format!("the lock's line for `{}` is not valid", line.name)).help(RELOCK)
}
