//! From a layout or an archive back into the store.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_oci::{Descriptor, Manifest, tree};
use envc_store::{Blob, Store};

use crate::stored::{TAG_ANNOTATION, blob_name};

const LARGEST_INDEX: u64 = 4 << 20;

/// Takes the image that is tagged `name`, or else the only one. Every blob of it is hashed.
pub fn import(path: &Path, name: &str, store: &Store) -> Result<Descriptor> {
    let wrong = |fault: &str| {
        Error::input(format!("{} {fault}", path.display()))
            .help("name an OCI layout or an archive, as `envc build` writes them")
    };
    let members = (!path.is_dir()).then(|| members(path)).transpose();
    let members = members.map_err(|_| wrong("is neither a folder nor a tar file"))?;
    let open = |name: &str, limit: u64| {
        let (file, (start, size)) = match &members {
            Some(members) => (path.to_owned(), *members.get(Path::new(name))?),
            None => (path.join(name), (0, limit)),
        };
        let mut file = file.is_file().then(|| File::open(file))?.ok()?;
        file.seek(SeekFrom::Start(start)).ok().map(|_| file.take(size.min(limit)))
    };
    let copy = |blob: Blob| {
        let name = blob_name(blob);
        let file = open(&name, blob.size.saturating_add(1));
        let (mut file, mut writer) =
            (file.ok_or_else(|| wrong(&format!("lacks {name}")))?, store.writer()?);
        io::copy(&mut file, &mut writer).could_not(format_args!("copy {name}"))?;
        if writer.so_far() != blob {
            return Err(wrong(&format!("is damaged: {name} has the wrong digest")));
        }
        writer.commit().map(drop)
    };

    let mut index = Vec::new();
    let mut file = open("index.json", LARGEST_INDEX).ok_or_else(|| wrong("has no index.json"))?;
    file.read_to_end(&mut index).could_not(format_args!("read {}", path.display()))?;
    let mut entries =
        Manifest::parse(&index).map_err(|_| wrong("has a damaged index.json"))?.manifests;
    entries.retain(Descriptor::may_be_image);
    let is_named =
        |entry: &&Descriptor| entry.annotations.get(TAG_ANNOTATION).is_some_and(|tag| tag == name);
    let top = entries.iter().find(is_named).or(entries.first().filter(|_| entries.len() == 1));
    let top = top.ok_or_else(|| wrong(&format!("has no image that is tagged `{name}`")))?;
    let parts = tree(top, |blob| copy(blob).and_then(|()| Manifest::read(store, blob)))?;
    parts.iter().filter(|part| !part.is_manifest()).try_for_each(|part| copy(part.blob()))?;
    Ok(top.clone())
}

/// Where each file of a tar starts, and its size.
fn members(path: &Path) -> io::Result<BTreeMap<PathBuf, (u64, u64)>> {
    if !path.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut archive = tar::Archive::new(File::open(path)?);
    let members = archive.entries_with_seek()?.map(|entry| {
        let entry = entry?;
        let name = entry.path()?;
        let name = name.strip_prefix(".").unwrap_or(&name).into();
        Ok((name, (entry.raw_file_position(), entry.size())))
    });
    members.collect()
}
