//! Publishing templates and policy, pinning them, and signing what a registry already has.

use std::path::{Path, PathBuf};

use envc_driver::load::{self, PROJECT_POLICY};
use envc_error::{Error, Result};
use envc_oci::{Access, Client, PrivateKey, PublicKey, Reference};
use envc_pipeline::Releases;
use envc_schema::imports::ImportSource;
use envc_schema::lock::Release;
use envc_schema::{Disk, Repository};

use crate::{Failure, FailureKind, Machine, Reporter};

/// What [`lock_imports`] did.
pub struct LockedImports {
    pub has_changed: bool,
    /// There was a policy with imports and no definition, so nothing else is left to lock.
    pub is_only_policy: bool,
}

/// Pins what `file` and its repository's policy import, or with `update` takes the newest releases.
/// `file` is a definition, a policy or a folder. A project with an unpinned import does not open,
/// so this comes first.
pub fn lock_imports(
    file: &Path,
    update: bool,
    machine: &Machine,
    reporter: &dyn Reporter,
) -> Result<LockedImports, Failure> {
    let is_usual = file.is_dir() || file == Path::new("envc.kdl");
    let named = if file.is_dir() { file.join("envc.kdl") } else { file.into() };
    let path = load::locate(&named);
    let repository = Repository::around(&Disk, path.parent().unwrap_or(&path));
    let (definition, policy) = match Release::is_policy(&path.to_string_lossy()) {
        true => (None, Some(path)),
        false if !is_usual && !path.exists() => (None, None),
        false => {
            let policy = repository.root.join(PROJECT_POLICY);
            // Below the root, a missing definition more likely means the wrong folder.
            let is_meant = path.exists() || path.parent() == policy.parent();
            (Some(path).filter(|it| it.exists()), Some(policy).filter(|it| is_meant && it.exists()))
        }
    };
    let files = Vec::from_iter(definition.iter().chain(&policy).cloned());
    let mut has_changed = false;
    if !files.is_empty() {
        let (store, settings) = (&machine.open_store()?, machine.fetch_settings()?);
        has_changed = Releases { store, settings, reporter }.pin(&files, &repository, update)?;
    }
    let Some(policy) = policy.filter(|_| definition.is_none()) else {
        return Ok(LockedImports { has_changed, is_only_policy: false });
    };
    let mut sources = load::sources();
    match load::policy(&repository, &policy, &mut sources) {
        Ok(read) => {
            let is_only_policy = has_changed || !read.imports.is_empty();
            Ok(LockedImports { has_changed, is_only_policy })
        }
        Err(problems) => Err(Failure::new(FailureKind::Input, problems).within(sources)),
    }
}

/// Makes a release of the KDL files in `folder`, signed with the private `keys`. Gives the hash
/// that locks will pin.
pub fn publish(
    address: &str,
    folder: &Path,
    keys: &[PathBuf],
    machine: &Machine,
    reporter: &dyn Reporter,
) -> Result<String, Failure> {
    let scheme = if ImportSource::is_address(address) { "" } else { "oci://" };
    let to = ImportSource::parse(&format!("{scheme}{address}"))
        .map_err(|help| Error::input("this is not an address to publish at").help(help))?;
    let keys = private_keys(keys, machine)?;
    let (store, settings) = (&machine.open_store()?, machine.fetch_settings()?);
    Releases { store, settings, reporter }.publish(&to, folder, &keys)
}

/// Signs with `keys` all that one of `signers` has signed of an image in a registry. No layer is
/// fetched. Gives the number of new signatures.
pub fn sign(
    reference: &str,
    signers: &[PathBuf],
    keys: &[PathBuf],
    machine: &Machine,
) -> Result<usize, Failure> {
    let (reference, signers) = (Reference::parse(reference)?, PublicKey::read_all(signers)?);
    let (keys, store) = (private_keys(keys, machine)?, machine.open_store()?);
    let repository =
        Client::new(&store, &machine.fetch_settings()?).repository(&reference, Access::Push);
    let top = repository.named(&reference)?;
    if repository.files(&top, Releases::ARTIFACT_TYPE)?.is_some() {
        let error = Error::input(format!("{reference} is a release, and not an image"));
        return Err(error.help("publish the same files again, with the new key").into());
    }
    Ok(repository.countersign(&top, &signers, &keys)?)
}

pub(crate) fn private_keys(files: &[PathBuf], machine: &Machine) -> Result<Vec<PrivateKey>> {
    files.iter().map(|path| PrivateKey::read(path, machine.key_password())).collect()
}
