//! A distribution's keys, from its own keyring package.

use std::fs::File;
use std::io::Read;

use envc_deb::{Member, paragraphs, read_members};
use envc_error::Result;
use envc_fetch::{Address, Fetcher};
use envc_store::{Blob, Digest};
use jiff::Timestamp;

use super::{Archive, archives};
use crate::index::package_blob;
use crate::release::Release;
use crate::{AptRequest, AptSources, Keyring};

const KEYRING_LIMIT: u64 = 16 << 20;

/// envc holds only fingerprints. The package is found through the index before the index can be
/// verified, which is sound because nothing but a key with a pinned fingerprint is kept.
pub(crate) fn pinned_keys(
    request: &AptRequest,
    sources: &AptSources,
    fetcher: &Fetcher,
    now: Timestamp,
) -> Result<Keyring> {
    let no_keys = Keyring::default();
    let main = archives(request, &no_keys, sources, fetcher, now).swap_remove(0);
    main.first_mirror(|(base, document, _)| Ok(keys_at(&main, base, &document, request)))
}

fn keys_at(
    main: &Archive,
    base: &Address,
    document: &[u8],
    request: &AptRequest,
) -> Result<Keyring> {
    let (distribution, fetcher) = (request.suite.distribution, main.fetcher);
    let lacking = || {
        let why = format!("does not lead to {}'s pinned keys", distribution.name);
        main.refuse(base, &why).help(main.key_advice())
    };

    // Keyed by the release, so that a renewed or revoked key is seen when the archive has it.
    let (store, key) = (fetcher.store(), Digest::of(document));
    let known = store.record::<Blob>("keyring", key).and_then(|blob| store.open_verified(blob));
    let package = match known {
        Some(file) => file,
        None => {
            let text = String::from_utf8_lossy(document);
            let release = Release::parse(&text).ok_or_else(lacking)?;
            let folder = format!("main/binary-{}/", request.architecture);
            let index = main.index(base, &release, &folder)?.ok_or_else(lacking)?;
            let (path, blob) = paragraphs(&index)
                .find(|entry| entry.get("Package") == Some(distribution.keyring_package))
                .and_then(package_blob)
                .filter(|(_, blob)| blob.size <= KEYRING_LIMIT)
                .ok_or_else(lacking)?;
            let file =
                fetcher.blob(blob, &[base.join_escaped(path)], &|_| {})?.ok_or_else(lacking)?;
            store.put_record("keyring", key, &blob)?;
            file
        }
    };
    let keys = keys_in_package(package, distribution.fingerprints);
    keys.ok().filter(|keys| !keys.is_empty()).ok_or_else(lacking)
}

fn keys_in_package(package: File, pinned: &[&str]) -> std::io::Result<Keyring> {
    let mut keys = Keyring::default();
    read_members(package, |member, tar| {
        for entry in tar::Archive::new(tar.take(KEYRING_LIMIT)).entries()? {
            let mut entry = entry?;
            let path = entry.path()?;
            if member == Member::Data && path.parent().is_some_and(|p| p.ends_with("keyrings")) {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                keys.add_pinned(Keyring::parse(&bytes).unwrap_or_default(), pinned);
            }
        }
        Ok(())
    })?;
    Ok(keys)
}
