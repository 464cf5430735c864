//! An OCI image layout, with referrers as untagged entries. What others put in it is kept.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Digest, is_marked, not_ours};
use serde_json::{Value, json};

use crate::stored::{LAYOUT_FILE, TAG_ANNOTATION, blob_name, blobs};
use crate::{Output, StoredImage};

pub(crate) fn write(stored: &StoredImage, path: &Path, output: &Output) -> Result<()> {
    let action = format!("write {}", path.display());
    let is_in_store = output.folder.is_none();
    if !is_in_store && !is_empty_or_layout(path).could_not(&action)? {
        return Err(Error::input(format!("{} exists and is not an OCI layout", path.display()))
            .help("move it away, or choose another --out"));
    }
    fs::create_dir_all(path).could_not(&action)?;
    // Two builds must not prune each other's blobs.
    let lock = fs::File::open(path).could_not(&action)?;
    tracing::debug!("waiting for other builds that write to {}", path.display());
    lock.lock().could_not(&action)?;

    let mut index = read_index(path, is_in_store)?;
    let mut entries = index["manifests"].as_array().cloned().unwrap_or_default();
    remove_earlier(&mut entries, stored, path)?;
    let is_alone = entries.is_empty();
    entries.push(stored.index_entry(json!({ TAG_ANNOTATION: stored.name })));
    entries.extend(stored.referrers.iter().map(|referrer| json!(referrer)));
    index["manifests"] = entries.into();

    if is_in_store || !path.join(LAYOUT_FILE.0).exists() {
        replace(&path.join(LAYOUT_FILE.0), LAYOUT_FILE.1).could_not(&action)?;
    }
    fs::create_dir_all(path.join("blobs/sha256")).could_not(&action)?;
    let blobs = blobs([&stored.top].into_iter().chain(&stored.referrers), output.store)?;
    // A blob that does not match its name is damaged, so it is replaced whoever wrote it.
    output.place(&Vec::from_iter(blobs.iter().map(|blob| (*blob, path.join(blob_name(*blob))))))?;
    replace(&path.join("index.json"), index.to_string().as_bytes()).could_not(&action)?;
    if is_alone {
        prune(&blobs, path).could_not(&action)?;
    }
    Ok(())
}

fn is_empty_or_layout(path: &Path) -> io::Result<bool> {
    let names = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(false),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?,
    };
    if !names.iter().any(|name| name == LAYOUT_FILE.0) {
        return Ok(names.iter().all(|name| name.as_encoded_bytes().starts_with(b".envc-")));
    }
    let marker = serde_json::from_slice::<Value>(&fs::read(path.join(LAYOUT_FILE.0))?);
    Ok(marker.is_ok_and(|marker| marker["imageLayoutVersion"] == "1.0.0"))
}

/// Outside the store, an unreadable index is an error: it may be the only list of the user's
/// images.
fn read_index(layout: &Path, is_in_store: bool) -> Result<Value> {
    let path = layout.join("index.json");
    let empty = envc_oci::index(&[]);
    let bytes = match fs::read(&path) {
        _ if is_in_store => return Ok(empty),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(empty),
        bytes => bytes.could_not(format_args!("read {}", path.display()))?,
    };
    // Go programs write an empty list as `null`.
    let is_index = |index: &Value| {
        index["schemaVersion"] == 2
            && (index["manifests"].is_array() || index["manifests"].is_null())
    };
    let index = serde_json::from_slice(&bytes).ok().filter(is_index);
    index.filter(|_| !path.is_symlink()).ok_or_else(|| not_ours(&path))
}

/// Takes out the image that has the tag, and the documents that envc wrote about it.
fn remove_earlier(entries: &mut Vec<Value>, stored: &StoredImage, layout: &Path) -> Result<()> {
    let has_tag = |entry: &mut Value| entry["annotations"][TAG_ANNOTATION] == stored.name;
    let replaced: Vec<_> = entries.extract_if(.., has_tag).collect();
    let is_foreign = |old: &Value| {
        old["digest"] != json!(stored.top.digest)
            && !is_ours(layout, old)
            && !is_described(entries, layout, old)
    };
    if replaced.iter().any(is_foreign) {
        let (layout, name) = (layout.display(), &stored.name);
        let error = Error::input(format!("{layout} has an image `{name}` that envc did not write"));
        return Err(error.help("give that image another tag, or choose another --out"));
    }
    let is_untagged = |old: &&Value| entries.iter().all(|entry| entry["digest"] != old["digest"]);
    let orphaned =
        Vec::from_iter(replaced.iter().filter(is_untagged).flat_map(|old| digests(layout, old)));
    let referrers = Vec::from_iter(stored.referrers.iter().map(|referrer| json!(referrer)));
    entries.retain(|entry| {
        let is_stale = || orphaned.contains(&subject(layout, entry)) && is_ours(layout, entry);
        entry["artifactType"].is_null() || !(referrers.contains(entry) || is_stale())
    });
    Ok(())
}

/// An entry whose manifest is gone names nothing that could be lost.
fn is_ours(layout: &Path, entry: &Value) -> bool {
    let Ok(blob) = serde_json::from_value(entry.clone()) else { return false };
    match fs::symlink_metadata(layout.join(blob_name(blob))) {
        Ok(found) => is_marked(&found),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// A layout that was copied has lost its marks, but its provenance still says who built it.
fn is_described(entries: &[Value], layout: &Path, image: &Value) -> bool {
    let digests = digests(layout, image);
    entries.iter().filter(|entry| digests.contains(&subject(layout, entry))).any(|entry| {
        let statement = json_in(layout, &json_in(layout, entry)["layers"][0]);
        statement["predicate"]["runDetails"]["builder"]["id"] == crate::BUILDER
    })
}

/// Its own, and those of the images that it lists.
fn digests(layout: &Path, entry: &Value) -> Vec<Value> {
    let manifest = json_in(layout, entry);
    let listed = manifest["manifests"].as_array().into_iter().flatten();
    listed.chain([entry]).map(|each| each["digest"].clone()).collect()
}

fn subject(layout: &Path, entry: &Value) -> Value {
    json_in(layout, entry)["subject"]["digest"].clone()
}

/// Null if it cannot be read, which makes it no document of envc's.
fn json_in(layout: &Path, entry: &Value) -> Value {
    let blob = serde_json::from_value(entry.clone()).ok();
    let bytes = blob.and_then(|blob| fs::read(layout.join(blob_name(blob))).ok());
    serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
}

/// Removes the blobs that envc wrote for earlier images.
fn prune(blobs: &[Blob], path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path.join("blobs/sha256"))? {
        let entry = entry?;
        let digest = entry.file_name().to_str().and_then(Digest::from_hex);
        if digest.is_some_and(|digest| blobs.iter().all(|blob| blob.digest != digest))
            && is_marked(&entry.metadata()?)
        {
            fs::remove_file(entry.path())?;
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
