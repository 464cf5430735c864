//! Releases of templates and policy, on their way to and from a registry or git.

mod pin;
mod publish;

use std::collections::BTreeMap;
use std::path::Path;

use envc_error::{Error, Result};
use envc_fetch::{FetchSettings, Fetcher};
use envc_oci::{Access, Client, Reference};
use envc_packages::git::{self, GitSource};
use envc_reporter::Reporter;
use envc_schema::imports::{ImportSource, LARGEST_FILE};
use envc_schema::lock::Release;
use envc_store::{Digest, Store};
use jiff::Timestamp;

pub struct Releases<'a> {
    pub store: &'a Store,
    pub settings: FetchSettings,
    pub reporter: &'a dyn Reporter,
}

/// A release whose files match its list. Who signed it has not been checked.
struct Fetched {
    release: Release,
    texts: BTreeMap<String, String>,
    revision: String,
}

impl Releases<'_> {
    pub const ARTIFACT_TYPE: &'static str = "application/vnd.envc.release.v1";

    /// What `source` has now, or had at `revision`.
    fn fetch(&self, source: &ImportSource, revision: Option<&str>) -> Result<Fetched> {
        let (files, revision) = match source {
            ImportSource::Registry(reference) => {
                let mut reference = Reference::parse(reference)?;
                let pinned = revision.and_then(|text| Digest::try_from(text.to_owned()).ok());
                reference.digest = pinned.or(reference.digest);
                let repository =
                    Client::new(self.store, &self.settings).repository(&reference, Access::Pull);
                let top = repository.named(&reference)?;
                let files = repository.files(&top, Self::ARTIFACT_TYPE)?.ok_or_else(|| {
                    Error::input(format!("{source} is not a release of templates or policy"))
                        .help("check the address; `envc publish` makes a release")
                })?;
                (files, top.digest.to_string())
            }
            ImportSource::Git { url, reference, folder } => {
                let fetcher = Fetcher::new(self.store, &self.settings);
                let commit = git::resolve(url, revision.unwrap_or(reference), &fetcher)?;
                let at = GitSource { url: url.clone(), commit };
                let is_wanted = |name: &str| Release::takes(name) || name == Release::FILE_NAME;
                (git::files_in(&at, Path::new(folder), is_wanted, &fetcher)?, at.commit)
            }
        };
        let (release, texts) = unpack(source, files).map_err(|why| {
            Error::outside(format!("{source} is not a sound release: {why}"))
                .help("check the address, or ask its owner to run `envc publish` again")
        })?;
        Ok(Fetched { release, texts, revision })
    }
}

fn unpack(
    source: &ImportSource,
    files: BTreeMap<String, Vec<u8>>,
) -> Result<(Release, BTreeMap<String, String>), String> {
    let mut texts = BTreeMap::new();
    for (name, bytes) in files {
        let text = envc_schema::decode(&bytes).ok().filter(|text| text.len() <= LARGEST_FILE);
        texts.insert(name, text.ok_or("a file is not text, or is larger than 1 MiB")?);
    }
    let release = match texts.remove(Release::FILE_NAME) {
        Some(text) => Release::parse(&text)?,
        // A plain folder in git has no date and no signature, so only an unsigned import takes it.
        None => Release::new(source.name(), Timestamp::UNIX_EPOCH, &texts)?,
    };
    let mut names = release.files.keys().chain(texts.keys());
    let differs = |name: &&String| !texts.get(*name).is_some_and(|text| release.has(name, text));
    if let Some(name) = names.find(differs) {
        return Err(format!("`{}` differs from what was published", name.escape_debug()));
    }
    Ok((release, texts))
}
