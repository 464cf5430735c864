//! Pins imports in the lock, and keeps their copies beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use envc_driver::load::{self, PROJECT_POLICY};
use envc_driver::{Failure, is_kdl};
use envc_error::{Context, Error, Result};
use envc_schema::imports::{COPIES, Wanted, copy_folder};
use envc_schema::lock::{LockedImport, Release};
use envc_schema::{Disk, Loader, Repository, Sources};

use super::{Fetched, Releases};
use crate::lock_file::LockFile;

impl Releases<'_> {
    /// Pins what the absolute `files` import, or with `update` moves it to the newest release. Says
    /// whether anything changed. A file with a mistake is left for its reader to report.
    pub fn pin(
        &self,
        files: &[PathBuf],
        repository: &Repository,
        update: bool,
    ) -> Result<bool, Failure> {
        let (loader, mut sources) = (Loader { repository, rules: &[] }, load::sources());
        let mut by_folder = BTreeMap::<PathBuf, Vec<Wanted>>::new();
        let mut of_policy = BTreeSet::new();
        for file in files {
            let Some(all) = loader.wanted_imports(file, &mut sources) else { continue };
            if Release::is_policy(&file.to_string_lossy()) {
                of_policy.extend(all.iter().map(|wanted| wanted.source.name()));
            }
            by_folder.entry(file.parent().unwrap_or(file).into()).or_default();
            for wanted in all {
                by_folder.entry(wanted.folder.clone()).or_default().push(wanted);
            }
        }
        let mut has_changed = false;
        for (folder, all) in &by_folder {
            match self.pin_folder(folder, all, &loader, update) {
                Ok(changed) => has_changed |= changed,
                Err(failure) => return Err(failure.within(sources)),
            }
        }
        for wanted in by_folder.values().flatten() {
            if has_changed && !of_policy.contains(&wanted.source.name()) && has_policy(wanted) {
                let source = &wanted.source;
                self.reporter.warn(&format!(
                    "the policy of {source} does not apply until {PROJECT_POLICY} imports it too"
                ));
            }
        }
        Ok(has_changed)
    }

    fn pin_folder(
        &self,
        folder: &Path,
        all: &[Wanted],
        loader: &Loader,
        update: bool,
    ) -> Result<bool, Failure> {
        let (copies, repository) = (folder.join(COPIES), loader.repository);
        if all.is_empty() && !copies.exists() {
            return Ok(false);
        }
        if copies.is_symlink() {
            let error = Error::input(format!("{} is a symlink", copies.display()));
            return Err(error.help("remove it, and run `envc lock` again").into());
        }
        let mut lock = LockFile::open(&folder.join(PROJECT_POLICY), update)?;
        let (before, mut fetched) = (lock.imports().clone(), BTreeMap::<String, Fetched>::new());
        // Nothing is written until every import is accepted.
        for wanted in all {
            let source = wanted.source.to_string();
            let pin = before.iter().find(|pin| pin.source == source);
            if !update && pin.is_some_and(|pin| wanted.verify_copy(repository, pin).is_ok()) {
                continue;
            }
            let found = self.choose(wanted, pin, update, fetched.remove(&source));
            fetched.insert(source, found.map_err(|error| Failure::at(error, Some(wanted.span)))?);
        }
        let (mut pins, mut has_changed) = (before.clone(), false);
        for wanted in all {
            let source = wanted.source.to_string();
            let Some(found) = fetched.remove(&source) else { continue };
            let (sha256, date) = (found.release.digest(), found.release.date);
            let same = before.iter().find(|pin| pin.source == source && pin.sha256 == sha256);
            let copy = same.and_then(|pin| wanted.verify_copy(repository, pin).ok());
            if copy.as_ref() == Some(&found.release) {
                continue;
            }
            write_copy(wanted, &found)?;
            self.reporter.status("Imported", &format!("{source}, release {sha256:.12}"));
            pins.retain(|pin| pin.source != source);
            pins.push(LockedImport { source, date, revision: found.revision, sha256 });
            has_changed = true;
        }
        if let Some(mut named) = named_in(folder, loader) {
            named.extend(all.iter().map(|wanted| wanted.source.to_string()));
            for gone in pins.extract_if(.., |pin| !named.contains(&pin.source)) {
                remove(&copy_folder(folder, &gone.source))?;
                has_changed = true;
            }
        }
        pins.sort_by(|a, b| a.source.cmp(&b.source));
        *lock.imports() = pins;
        lock.save(&[])?;
        let is_ignored =
            |it: &Wanted| envc_facts::is_ignored(&repository.root, &it.copy_of(Release::FILE_NAME));
        if all.iter().any(is_ignored) {
            self.reporter.warn(&format!("git ignores {COPIES}, which a fresh clone needs"));
        }
        Ok(has_changed)
    }

    /// The release to keep for `wanted`. `known` is what another line has chosen for its source.
    fn choose(
        &self,
        wanted: &Wanted,
        pin: Option<&LockedImport>,
        update: bool,
        known: Option<Fetched>,
    ) -> Result<Fetched> {
        let source = &wanted.source;
        // The newest comes first even for a pin, since it may have gained a signature.
        let mut found = known.map_or_else(|| self.fetch(source, None), Ok);
        if let Some(pin) = pin.filter(|_| !update) {
            let is_pinned = |it: &Fetched| it.release.digest() == pin.sha256;
            if !found.as_ref().is_ok_and(is_pinned) {
                found = self.fetch(source, Some(&pin.revision));
            }
            if found.as_ref().is_ok_and(|it| !is_pinned(it)) {
                return Err(Error::input(format!("{source} has no release with the lock's hash"))
                    .help("restore the lock from version control, or run `envc lock --update`"));
            }
        }
        let found = found?;
        wanted.accept(&found.release).map_err(|why| {
            Error::outside(format!("the release of {source} {why}")).help(
                "check the address and the keys, or ask its owner to run `envc publish --key`\n\
                 after a change of keys, `envc lock --update` takes the newest release",
            )
        })?;
        if let Some(pin) = pin.filter(|pin| found.release.date < pin.date) {
            let message = format!("{source} now has a release older than that of {}", pin.date);
            return Err(Error::outside(message)
                .help("if you mean to go back, delete its `import` line from envc.lock first"));
        }
        Ok(found)
    }
}

/// The sources that the KDL files of `folder` import. `None` if that is not certain.
fn named_in(folder: &Path, loader: &Loader) -> Option<BTreeSet<String>> {
    let mut named = BTreeSet::new();
    for (name, _) in envc_schema::Files::list(&Disk, folder).ok()? {
        if is_kdl(Path::new(&name)) {
            let all = loader.wanted_imports(&folder.join(name), &mut Sources::default())?;
            let own = all.iter().filter(|wanted| wanted.folder == folder);
            named.extend(own.map(|wanted| wanted.source.to_string()));
        }
    }
    Some(named)
}

fn has_policy(wanted: &Wanted) -> bool {
    let list = fs::read_to_string(wanted.copy_of(Release::FILE_NAME)).unwrap_or_default();
    Release::parse(&list).is_ok_and(|it| it.files.keys().any(|name| Release::is_policy(name)))
}

fn write_copy(wanted: &Wanted, Fetched { release, texts, .. }: &Fetched) -> Result<()> {
    let folder = wanted.copy_folder();
    remove(&folder)?;
    let write = || {
        fs::create_dir_all(&folder)?;
        texts.iter().try_for_each(|(name, text)| fs::write(wanted.copy_of(name), text))?;
        fs::write(wanted.copy_of(Release::FILE_NAME), release.to_string())
    };
    write().could_not(format_args!("write in {}", folder.display()))
}

/// A link is removed and not followed.
fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.could_not(format_args!("remove {}", folder.display())),
    }
}
