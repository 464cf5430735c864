//! An OCI image layout, with referrers as untagged entries. Other tags that are already in it are kept.

use std::fs;
use std::io;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Sparse, draft_of};
use serde_json::{Value, json};

use crate::stored::{LAYOUT_FILE, TAG_ANNOTATION, blob_name, blobs, index};
use crate::{Output, Stored};

pub(crate) fn write(stored: &Stored, path: &Path, output: &Output) -> Result<()> {
    let action = format!("write {}", path.display());
    let is_foreign = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| !entry.file_name().to_string_lossy().starts_with(".envc-"))
    };
    if fs::read_dir(path).is_ok_and(|mut entries| entries.any(is_foreign))
        && !path.join(LAYOUT_FILE.0).exists()
    {
        return Err(Error::input(format!("{} exists and is not an OCI layout", path.display()))
            .help("move it away, or choose another --out"));
    }
    fs::create_dir_all(path).could_not(&action)?;
    replace(&path.join(LAYOUT_FILE.0), LAYOUT_FILE.1).could_not(&action)?;
    // Two builds must not prune each other's blobs.
    let lock = fs::File::open(path).could_not(&action)?;
    lock.lock().could_not(&action)?;
    fs::create_dir_all(path.join("blobs/sha256")).could_not(&action)?;
    let blobs = blobs([&stored.top].into_iter().chain(&stored.referrers), output.store)?;
    for blob in blobs.iter().copied() {
        add_blob(blob, &path.join(blob_name(blob)), output)?;
    }

    let old: Value = serde_json::from_slice(&fs::read(path.join("index.json")).unwrap_or_default())
        .unwrap_or_default();
    let mut entries = old["manifests"].as_array().cloned().unwrap_or_default();
    let is_own = |entry: &mut Value| entry["annotations"][TAG_ANNOTATION] == stored.name;
    let replaced: Vec<_> = entries.extract_if(.., is_own).collect();
    let orphaned: Vec<_> = (replaced.iter())
        .filter(|old| entries.iter().all(|entry| entry["digest"] != old["digest"]))
        .flat_map(|old| {
            let listed =
                manifest_in(path, old)["manifests"].as_array().cloned().unwrap_or_default();
            listed.into_iter().chain([old.clone()]).map(|entry| entry["digest"].clone())
        })
        .collect();
    let referrers = Vec::from_iter(stored.referrers.iter().map(|referrer| json!(referrer)));
    entries.retain(|entry| {
        let is_stale = || orphaned.contains(&manifest_in(path, entry)["subject"]["digest"]);
        entry["artifactType"].is_null() || !(referrers.contains(entry) || is_stale())
    });
    let is_alone = entries.is_empty();
    entries.push(stored.index_entry(json!({ TAG_ANNOTATION: stored.name })));
    entries.extend(referrers);
    replace(&path.join("index.json"), index(&entries).as_bytes()).could_not(&action)?;
    if is_alone {
        prune(&blobs, path).could_not(&action)?;
    }
    Ok(())
}

/// Null if it cannot be read.
fn manifest_in(layout: &Path, entry: &Value) -> Value {
    let blob = serde_json::from_value(entry.clone()).ok();
    let bytes = blob.and_then(|blob| fs::read(layout.join(blob_name(blob))).ok());
    serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
}

/// A copy carries the time of the store's blob, which shows that it is still whole.
pub(crate) fn add_blob(blob: Blob, path: &Path, output: &Output) -> Result<()> {
    let action = format!("write {}", path.display());
    let source = output.store.blob_path(blob.digest);
    let stamp =
        |path: &Path| fs::metadata(path).and_then(|found| Ok((found.len(), found.modified()?)));
    let (size, time) = stamp(&source).map_err(|_| output.store.after_damage(blob))?;
    if output.folder.is_none() {
        // A link to a blob that was since replaced has its time too.
        if is_same_file(&source, path) {
            return Ok(());
        }
        let _ = fs::remove_file(path);
        if fs::hard_link(&source, path).is_ok() {
            return Ok(());
        }
    } else if !output.redo && stamp(path).is_ok_and(|found| found == (size, time)) {
        return Ok(());
    }
    let draft = draft_of(path).could_not(&action)?;
    output.store.copy_verified(blob, &mut Sparse(draft.as_file()))?;
    draft.as_file().set_modified(time).could_not(&action)?;
    draft.persist(path).map(drop).could_not(&action)
}

#[cfg(unix)]
fn is_same_file(a: &Path, b: &Path) -> bool {
    let inode = |path| fs::metadata(path).map(|found| std::os::unix::fs::MetadataExt::ino(&found));
    matches!((inode(a), inode(b)), (Ok(a), Ok(b)) if a == b)
}

#[cfg(not(unix))]
fn is_same_file(_: &Path, _: &Path) -> bool {
    false
}

fn prune(blobs: &[Blob], path: &Path) -> io::Result<()> {
    let wanted: Vec<_> = blobs.iter().map(|blob| path.join(blob_name(*blob))).collect();
    for entry in fs::read_dir(path.join("blobs/sha256"))? {
        let file = entry?.path();
        if !wanted.contains(&file) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    envc_store::replace(path, bytes)
}
