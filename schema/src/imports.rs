//! Imports from a registry or from git: where they come from, and their copies in the repository.
//!
//! The pin and the copy are beside the file that has the `import`. Nothing here uses the network.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::lock::{self, LARGEST_LOCK, Lock, LockedImport, Release, Signers};
use crate::model::Policy;
use crate::{Repository, Span, decode};

/// It does not start with `.env`, which many projects have git ignore.
pub const COPIES: &str = "envc.imports";
/// Ends the name of each copied file, so that no search, formatter or fix takes it for the
/// repository's own.
const SUFFIX: &str = ".pinned";
pub const LARGEST_FILE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImportSource {
    /// A reference, without `oci://`.
    Registry(String),
    /// `folder` is empty for the root.
    Git { url: String, reference: String, folder: String },
}

/// An `import` line.
#[derive(Clone)]
pub struct Wanted {
    pub source: ImportSource,
    pub span: Span,
    /// That of the file which has the line.
    pub folder: PathBuf,
    /// The keys and their file. `None` if the line says `unsigned=#true`.
    pub signers: Option<(Signers, PathBuf)>,
}

/// An import whose copy has been verified.
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    pub source: ImportSource,
    /// The fingerprints of the trusted keys. `None` if it is unsigned.
    pub signers: Option<BTreeSet<String>>,
    pub date: Timestamp,
    pub digest: String,
    /// The keys, the list of the release, and the copies that were read.
    pub inputs: Vec<PathBuf>,
    /// In a definition's import, the copies that hold its templates.
    pub templates: Vec<PathBuf>,
    /// In a policy's import, the release's policy and its copy.
    pub policy: Option<(Policy, PathBuf)>,
}

impl ImportSource {
    /// Whether an `import`'s argument is an address and not a path.
    pub fn is_address(text: &str) -> bool {
        text.contains("://")
    }

    /// The error says how to write it, and never repeats it: it may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let usage = "write \"oci://registry.example/team/envc:1\" or \
            \"git+https://git.example/team/envc.git\", with no login";
        let (scheme, rest) = text.split_once("://").ok_or(usage)?;
        let (server, path) = rest.split_once('/').ok_or(usage)?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-~/+%=,:@[]".contains(c);
        let has_login = server
            .rsplit_once('@')
            .is_some_and(|(login, _)| scheme != "git+ssh" || login.contains(':'));
        let is_valid = !(server.is_empty() || path.is_empty() || has_login)
            && rest.len() <= 1024
            && rest.chars().all(is_plain);
        match scheme {
            "oci" if is_valid => Ok(Self::Registry(rest.into())),
            "git+https" | "git+ssh" if is_valid => Ok(Self::Git {
                url: text["git+".len()..].into(),
                reference: "HEAD".into(),
                folder: String::new(),
            }),
            _ => Err(usage.into()),
        }
    }

    /// The host and the path, which all of its versions and spellings share.
    pub fn name(&self) -> String {
        match self {
            Self::Registry(reference) => {
                let tagged = reference.split('@').next().unwrap_or_default();
                let name = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
                name.map_or(tagged, |(name, _)| name).to_ascii_lowercase()
            }
            Self::Git { url, .. } => {
                let rest = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
                let (server, path) = rest.split_once('/').unwrap_or((rest, ""));
                let host = server.rsplit('@').next().unwrap_or_default();
                let host = host.rsplit_once(':').map_or(host, |(host, _)| host);
                let path = path.trim_end_matches('/');
                let path = path.strip_suffix(".git").unwrap_or(path);
                format!("{}/{path}", host.to_ascii_lowercase())
            }
        }
    }
}

/// As the lock has it.
impl fmt::Display for ImportSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(reference) => write!(f, "oci://{reference}"),
            Self::Git { url, reference, folder } => {
                let colon = if folder.is_empty() { "" } else { ":" };
                write!(f, "git+{url}#{reference}{colon}{folder}")
            }
        }
    }
}

/// Where the files in `folder` keep their copy of `source`, which is written as in the lock.
pub fn copy_folder(folder: &Path, source: &str) -> PathBuf {
    let kind = if source.starts_with("oci:") { "oci" } else { "git" };
    folder.join(COPIES).join(format!("{kind}-{}", &lock::hash(source.as_bytes())[..12]))
}

/// If `path` is a copied file, the folder of the file that imports it.
pub fn importer_folder(path: &Path) -> Option<&Path> {
    let copies = path.ancestors().nth(2).filter(|folder| folder.ends_with(COPIES))?;
    copies.parent().filter(|_| path.to_string_lossy().ends_with(SUFFIX))
}

impl Wanted {
    pub fn copy_folder(&self) -> PathBuf {
        copy_folder(&self.folder, &self.source.to_string())
    }

    /// The copy of the release's file `name`.
    pub fn copy_of(&self, name: &str) -> PathBuf {
        self.copy_folder().join(format!("{name}{SUFFIX}"))
    }

    /// Whether the line trusts `release`. The error completes "the release …".
    pub fn accept(&self, release: &Release) -> Result<(), String> {
        let Some((signers, _)) = &self.signers else { return Ok(()) };
        if !release.is_signed_by(signers) {
            return Err("has no valid signature by a key in `key`".into());
        }
        if release.name != self.source.name() {
            return Err(format!("was signed as `{}`", release.name.escape_debug()));
        }
        Ok(())
    }

    /// The pinned release, once its copy is verified. The error is a message and a next step.
    pub(crate) fn pinned(&self, repository: &Repository) -> Result<Release, (String, String)> {
        let source = self.source.to_string();
        let unpinned = |why: String| {
            let help = format!("run `envc lock`, and commit {} and {COPIES}", lock::FILE_NAME);
            (format!("this import is not pinned: {why}"), help)
        };
        let text = read_text(repository, &self.folder.join(lock::FILE_NAME), LARGEST_LOCK)
            .map_err(|why| unpinned(format!("{} {why}", lock::FILE_NAME)))?;
        let locked = Lock::parse(&text).map_err(|error| {
            let place = format!("{}:{}", lock::FILE_NAME, error.line);
            (format!("{place}: {}", error.message), error.help.to_owned())
        })?;
        let pin = locked.imports.iter().find(|pin| pin.source == source);
        let pin = pin.ok_or_else(|| unpinned(format!("{} lacks it", lock::FILE_NAME)))?;
        self.verify_copy(repository, pin).map_err(|message| {
            let help = format!(
                "`envc lock` restores the pinned release, and `envc lock --update` takes the \
                 newest; commit {COPIES}, and do not edit it"
            );
            (message, help)
        })
    }

    /// Checks the copy against the pin and the keys.
    pub fn verify_copy(
        &self,
        repository: &Repository,
        pin: &LockedImport,
    ) -> Result<Release, String> {
        let fault = |name: &str, why: &str| format!("the copy of the imported `{name}` {why}");
        let read = |name: &str| {
            read_text(repository, &self.copy_of(name), LARGEST_FILE)
                .map_err(|why| fault(name, &why))
        };
        let list = Release::FILE_NAME;
        let release = Release::parse(&read(list)?)
            .map_err(|why| fault(list, &format!("is damaged: {why}")))?;
        if (&release.digest(), release.date) != (&pin.sha256, pin.date) {
            return Err(fault(list, "is not the release that the lock pins"));
        }
        self.accept(&release).map_err(|why| format!("the imported release {why}"))?;
        for name in release.files.keys() {
            if !release.has(name, &read(name)?) {
                return Err(fault(name, "has been changed"));
            }
        }
        Ok(release)
    }
}

/// The error completes "the file …". A path that starts in the repository must stay there.
pub(crate) fn read_text(
    repository: &Repository,
    path: &Path,
    limit: usize,
) -> Result<String, String> {
    if path.starts_with(&repository.root) && repository.resolve_inside(path).is_none() {
        return Err("does not stay inside the repository".into());
    }
    let bytes = repository.files.read_whole(path, limit).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "is missing".to_owned(),
        _ => format!("cannot be read: {error}"),
    })?;
    decode(&bytes).map_err(|_| "is not text".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_spellings_share_a_name_and_logins_are_refused() {
        let name = |text| ImportSource::parse(text).map(|source| source.name());
        for text in ["oci://r.example:5000/a/b", "oci://r.example:5000/a/b:1@sha256:00"] {
            assert_eq!(name(text).unwrap(), "r.example:5000/a/b");
        }
        for text in ["git+https://g.example/a/b.git", "git+ssh://git@g.example:22/a/b/"] {
            assert_eq!(name(text).unwrap(), "g.example/a/b");
        }
        for text in [
            "git+https://token@g.example/a",
            "git+ssh://me:secret@g.example/a",
            "git+http://g.example/a",
            "git+https://g.example/a#v1",
            "https://g.example/a",
            "oci://r.example",
        ] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
