//! A layout in a tar, with the `manifest.json` without which `docker load` refuses it.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use envc_error::{Context, Result};
use envc_store::{Digest, draft_of};
use serde_json::json;

use crate::stored::{LAYOUT_FILE, TAG_ANNOTATION, blob_name, blobs, index};
use crate::{Output, Stored};

const RECORD_KIND: &str = "archive";
const BLOCK: u64 = 512;

pub(crate) fn write(stored: &Stored, path: &Path, output: &Output) -> Result<()> {
    let action = format!("write {}", path.display());
    let key = Digest::of(format!("{} {}", stored.top.digest, path.display()));
    let stamp = || fs::metadata(path).and_then(|found| Ok((found.len(), found.modified()?)));
    let known = output.store.record::<(u64, SystemTime)>(RECORD_KIND, key);
    if !output.redo && known.is_some() && known == stamp().ok() {
        return Ok(());
    }

    // Under `localhost`, the name can never be pulled from someone else's registry.
    let name = format!("localhost/envc:{}", stored.name);
    let annotations = json!({ "io.containerd.image.name": name, TAG_ANNOTATION: stored.name });
    let image = stored.native(output.store)?;
    let layers: Vec<_> = image.layers.iter().map(|layer| blob_name(layer.blob)).collect();
    let for_docker =
        json!([{ "Config": blob_name(image.config), "Layers": layers, "RepoTags": [name] }]);

    let mut draft = draft_of(path).could_not(&action)?;
    let mut tar = BufWriter::new(draft.as_file_mut());
    for (name, bytes) in [
        LAYOUT_FILE,
        ("index.json", index(&[stored.index_entry(annotations)]).as_bytes()),
        ("manifest.json", for_docker.to_string().as_bytes()),
    ] {
        add(&mut tar, name, bytes.len() as u64, |tar| tar.write_all(bytes).could_not(&action))?;
    }
    for blob in blobs([&stored.top], output.store)? {
        add(&mut tar, &blob_name(blob), blob.size, |tar| output.store.copy_verified(blob, tar))?;
    }
    tar.write_all(&[0; 2 * BLOCK as usize]).and_then(|()| tar.flush()).could_not(&action)?;
    drop(tar);
    draft.persist(path).could_not(&action)?;
    output.store.put_record(RECORD_KIND, key, &stamp().could_not(&action)?)
}

fn add<W: Write>(
    tar: &mut W,
    name: &str,
    size: u64,
    content: impl FnOnce(&mut W) -> Result<()>,
) -> Result<()> {
    let mut start = || -> io::Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name)?;
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        tar.write_all(header.as_bytes())
    };
    start().could_not("write the archive")?;
    content(tar)?;
    tar.write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize])
        .could_not("write the archive")
}
