//! git's object files, handled as plain files.

use std::fs;
use std::io;
use std::path::Path;

use envc_gateway::is_object_id;

use crate::disk;

/// Gives `to` the packs and loose objects of `from`, and none of its links, alternates or caches.
pub(crate) fn transfer(
    from: &Path,
    to: &Path,
    place: fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for folder in fs::read_dir(from)? {
        let folder = folder?;
        let group = folder.file_name().to_string_lossy().into_owned();
        if !folder.file_type()?.is_dir() || (group.len() != 2 && group != "pack") {
            continue;
        }
        fs::create_dir_all(to.join(&group))?;
        // The user's git may be tidying up meanwhile.
        for file in disk::present(fs::read_dir(folder.path()))?.into_iter().flatten() {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            let is_pack = group == "pack" && (name.ends_with(".pack") || name.ends_with(".idx"));
            if file.file_type()?.is_file() && (is_pack || is_object_id(&format!("{group}{name}"))) {
                disk::present(place(&file.path(), &to.join(&group).join(name)))?;
            }
        }
    }
    Ok(())
}

/// Never into a file that exists, which could be a link to the original.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    io::copy(&mut fs::File::open(from)?, &mut fs::File::create_new(to)?).map(drop)
}

/// The two may be on different volumes.
pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| copy(from, to))
}

/// A folder as git reads it in a list of alternates.
pub(crate) fn quoted(folder: &Path) -> String {
    let escaped = folder.as_os_str().as_encoded_bytes().iter().map(|byte| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        plain => char::from(*plain).into(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
