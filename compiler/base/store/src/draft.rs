//! Files that appear whole or not at all, in the store or outside it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".envc-draft-";

/// A file beside `path`, to be renamed to it once it is whole. Drafts that killed commands left in
/// that folder are removed.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Some(_held) = abandoned(&entry.path())
        {
            _ = fs::remove_file(entry.path());
        }
    }
    let mut builder = Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    claim(builder.prefix(PREFIX), folder)
}

/// Readers see the old file or the new, never a part. Once it returns, the new one is on the disk.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = draft_of(path)?;
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    sync(folder_of(path))
}

/// Waits until a file, or the names in a folder, are on the disk, where that can be asked for.
pub fn sync(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(path).and_then(|opened| opened.sync_all()) {
        Err(cause) if [InvalidInput, PermissionDenied, Unsupported].contains(&cause.kind()) => {
            Ok(())
        }
        synced => synced,
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// A new file, locked to show that it is in use.
pub(crate) fn claim(builder: &Builder, folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        let file = builder.tempfile_in(folder)?;
        // Where there are no locks, nothing counts as abandoned either.
        _ = file.as_file().lock();
        // Until it was locked, another command could take it for abandoned.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

/// The lock of a claimed file, if its maker is gone.
pub(crate) fn abandoned(path: &Path) -> Option<File> {
    let file = File::options().write(true).open(path).ok()?;
    file.try_lock().is_ok().then_some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_drafts_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let live = draft_of(&path).unwrap();
        let (_, dead) = draft_of(&path).unwrap().keep().unwrap();
        replace(&path, b"new").unwrap();
        assert_eq!((live.path().exists(), dead.exists()), (true, false));
    }
}
