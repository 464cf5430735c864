//! `envc publish`.

use std::collections::BTreeMap;
use std::path::Path;

use envc_driver::{Failure, FailureKind, load};
use envc_error::{Context, Error, Result};
use envc_oci::{Access, Client, Manifest, PrivateKey, Reference};
use envc_schema::imports::{ImportSource, LARGEST_FILE};
use envc_schema::lock::Release;
use envc_schema::{Disk, Files, Loader, Repository, decode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Releases;

impl Releases<'_> {
    /// Makes a release of the KDL files in `folder`, and gives its digest. A registry is sent it.
    /// For git, its list is written in the folder, to be committed.
    pub fn publish(
        &self,
        to: &ImportSource,
        folder: &Path,
        keys: &[PrivateKey],
    ) -> Result<String, Failure> {
        let folder = &load::real_path(folder);
        let texts = texts_in(folder)?;
        let now = Timestamp::from_second(Timestamp::now().as_second()).map_err(Error::outside)?;
        let release = Release::new(to.name(), now, &texts).map_err(|why| {
            Error::input(format!("{} cannot be published: {why}", folder.display()))
                .help("name a folder that has templates, an envc.policy.kdl, or both")
        })?;
        let (repository, mut sources) = (&Repository::around(&Disk, folder), load::sources());
        let loader = Loader { repository, rules: &envc_lints::rule_ids() };
        if let Err(problems) = loader.check_release(folder, &release, &mut sources) {
            return Err(Failure::new(FailureKind::Input, problems).within(sources));
        }
        let ImportSource::Registry(reference) = to else {
            let path = folder.join(Release::FILE_NAME);
            let previous = Disk.read(&path, LARGEST_FILE).ok();
            let release = signed(release, previous.as_deref(), keys)?;
            envc_store::replace(&path, release.to_string().as_bytes())
                .could_not(format_args!("write {}", path.display()))?;
            let text = format!("{}; commit it with the files, and push", sources.name(&path));
            self.reporter.status("Wrote", &text);
            return Ok(release.digest());
        };
        Ok(self.send(&Reference::parse(reference)?, release, texts, keys)?)
    }

    fn send(
        &self,
        reference: &Reference,
        release: Release,
        mut texts: BTreeMap<String, String>,
        keys: &[PrivateKey],
    ) -> Result<String> {
        if reference.digest.is_some() {
            return Err(Error::input("a release goes to a tag, not to a digest")
                .help("leave out the `@` and what follows it"));
        }
        let repository =
            Client::new(self.store, &self.settings).repository(reference, Access::Push);
        let tag = reference.tag_or_latest();
        let previous = match repository.tagged(tag)? {
            Some(top) => repository.files(&top, Self::ARTIFACT_TYPE)?.ok_or_else(|| {
                Error::input(format!("{reference} is something other than a release"))
                    .help("publish under another name or tag")
            })?,
            None => BTreeMap::new(),
        };
        let release = signed(release, previous.get(Release::FILE_NAME).map(Vec::as_slice), keys)?;
        texts.insert(Release::FILE_NAME.into(), release.to_string());
        let top = Manifest::of_files(self.store, Self::ARTIFACT_TYPE, &texts)?;
        repository.push(&top)?;
        // envc reads the signatures in the list. These are for cosign and admission controllers.
        for key in keys {
            let signature = repository.sign(&top, &json!({}), key)?;
            repository.attach(top.digest, signature.as_slice())?;
        }
        repository.tag(&top, tag)?;
        let state = if keys.is_empty() { "unsigned" } else { "signed" };
        self.reporter.status("Published", &format!("{reference}, {state}"));
        Ok(release.digest())
    }
}

/// If the `previous` list has the same files, it only gains signatures, so that no pin moves.
fn signed(mut release: Release, previous: Option<&[u8]>, keys: &[PrivateKey]) -> Result<Release> {
    let previous = previous.and_then(|bytes| Release::parse(&decode(bytes).ok()?).ok());
    // Its date is about to be signed, and one far ahead would bar every later release.
    let latest = release.date + SignedDuration::from_hours(24);
    match previous.filter(|previous| previous.date < latest) {
        Some(old) if old.name == release.name && old.files == release.files => release = old,
        // Releases are ordered by date, whatever two clocks say.
        Some(old) => release.date = release.date.max(old.date + SignedDuration::from_secs(1)),
        None => {}
    }
    for key in keys {
        let signature = key.sign(release.statement().as_bytes())?;
        release.add_signature(key.public()?.fingerprint().hex(), &signature);
    }
    Ok(release)
}

fn texts_in(folder: &Path) -> Result<BTreeMap<String, String>> {
    let unreadable = |path: &Path, why: &dyn std::fmt::Display| {
        Error::input(format!("{} cannot be read: {why}", path.display()))
            .help("name a folder of KDL files in UTF-8")
    };
    let mut texts = BTreeMap::new();
    for (name, _) in Disk.list(folder).map_err(|error| unreadable(folder, &error))? {
        let (path, name) = (folder.join(&name), name.to_string_lossy().into_owned());
        if Release::takes(&name) {
            let bytes =
                Disk.read_whole(&path, LARGEST_FILE).map_err(|error| unreadable(&path, &error))?;
            texts.insert(name, decode(&bytes).map_err(|_| unreadable(&path, &"it is not text"))?);
        }
    }
    Ok(texts)
}
