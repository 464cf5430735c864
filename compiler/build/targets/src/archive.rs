//! A layout in a tar, with the `manifest.json` without which `docker load` refuses it.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use envc_error::{Context, Result};
use envc_store::{Blob, Digest, Hashing, check_replaceable, draft_of};
use serde_json::json;

use crate::stored::{LAYOUT_FILE, TAG_ANNOTATION, blob_name, blobs};
use crate::{Output, StoredImage};

/// The hash of an image's archive.
const RECORD_KIND: &str = "archive";
/// The size and time of the archive that was last written to a path.
const STAMP_KIND: &str = "archive-stamp";
const FIRST_NAMES: [&str; 3] = [LAYOUT_FILE.0, "index.json", "manifest.json"];
const BLOCK: u64 = 512;

pub(crate) fn write(stored: &StoredImage, path: &Path, output: &Output) -> Result<()> {
    let action = format!("write {}", path.display());
    let key = Digest::of(format!("{} {}", stored.top.digest, stored.name));
    let place = Digest::of(path.as_os_str().as_encoded_bytes());
    let known = output.store.record::<Blob>(RECORD_KIND, key);
    if !output.redo && known.is_some_and(|known| known.is_at(path)) {
        return Ok(());
    }
    if output.folder.is_some() {
        // If its size and time are as envc left them, a bad header is disk damage and not an edit.
        let is_as_left = || {
            stamp(path).ok().is_some_and(|now| output.store.record(STAMP_KIND, place) == Some(now))
        };
        check_replaceable(path, |file| Ok(is_ours(file).unwrap_or(false) || is_as_left()))?;
    }

    // Under `localhost`, the name can never be pulled from someone else's registry.
    let name = format!("localhost/envc:{}", stored.name);
    let annotations = json!({ "io.containerd.image.name": name, TAG_ANNOTATION: stored.name });
    let image = stored.native(output.store)?;
    let layers: Vec<_> = image.layers.iter().map(|layer| blob_name(layer.blob)).collect();
    let for_docker =
        json!([{ "Config": blob_name(image.config), "Layers": layers, "RepoTags": [name] }]);
    let for_docker = for_docker.to_string();

    let mut draft = draft_of(path).could_not(&action)?;
    let mut tar = Hashing::new(BufWriter::new(draft.as_file_mut()));
    let index = envc_oci::index(&[stored.index_entry(annotations)]).to_string();
    let contents = [LAYOUT_FILE.1, index.as_bytes(), for_docker.as_bytes()];
    for (name, bytes) in FIRST_NAMES.into_iter().zip(contents) {
        add(&mut tar, name, bytes.len() as u64, |tar| tar.write_all(bytes).could_not(&action))?;
    }
    for blob in blobs([&stored.top], output.store)? {
        add(&mut tar, &blob_name(blob), blob.size, |tar| output.store.copy_verified(blob, tar))?;
    }
    tar.write_all(&[0; 2 * BLOCK as usize]).and_then(|()| tar.flush()).could_not(&action)?;
    let written = tar.blob();
    drop(tar);
    if output.folder.is_some() {
        // One that a loss of power had cut short would look like the user's own file.
        draft.as_file().sync_data().could_not(&action)?;
    }
    draft.persist(path).could_not(&action)?;
    output.store.put_record(STAMP_KIND, place, &stamp(path).could_not(&action)?)?;
    output.store.put_record(RECORD_KIND, key, &written)
}

fn stamp(path: &Path) -> io::Result<(u64, SystemTime)> {
    path.metadata().and_then(|found| Ok((found.len(), found.modified()?)))
}

/// Whether every member is one that envc writes, with envc's header. What they hold may be damaged.
fn is_ours(file: File) -> io::Result<bool> {
    let (mut first_names, mut archive) = (FIRST_NAMES.iter(), tar::Archive::new(file));
    for member in archive.entries_with_seek()? {
        let member = member?;
        let name = member.path()?.to_string_lossy().into_owned();
        let is_expected =
            first_names.next().map_or(name.starts_with("blobs/sha256/"), |it| name == *it);
        if !is_expected || header(&name, member.size())?.as_bytes() != member.header().as_bytes() {
            return Ok(false);
        }
    }
    Ok(first_names.next().is_none())
}

fn header(name: &str, size: u64) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    Ok(header)
}

fn add<W: Write>(
    tar: &mut W,
    name: &str,
    size: u64,
    content: impl FnOnce(&mut W) -> Result<()>,
) -> Result<()> {
    let started = header(name, size).and_then(|header| tar.write_all(header.as_bytes()));
    started.could_not("write the archive")?;
    content(tar)?;
    tar.write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize])
        .could_not("write the archive")
}
