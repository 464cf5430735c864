//! Files of the repository that go into a build.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_image::{Content, Input};
use envc_schema::model::RepositoryFile;
use envc_store::{Blob, Hashing, Store};

/// Puts a file, or a folder's files, in the store, and names them from `to`.
///
/// Two checkouts of one commit must give the same. So empty folders and what git ignores are left
/// out, and only the executable bit counts.
pub(super) fn read(source: &RepositoryFile, to: &str, store: &Store) -> Result<Vec<Input>> {
    if !source.absolute.exists() {
        return Err(Error::input(format!("there is no `{}` in the repository", source.path))
            .help("the path is relative to the file that names it, and is no pattern"));
    }
    let mut paths = BTreeSet::from([source.absolute.clone()]);
    if source.absolute.is_dir() {
        add_below(&source.absolute, true, &mut paths)
            .could_not(format_args!("read `{}`", source.path))?;
    }
    let mut inputs = Vec::new();
    for path in paths {
        let below =
            path.strip_prefix(&source.absolute).ok().and_then(Path::to_str).ok_or_else(|| {
                Error::input(format!("the name {} is not UTF-8", path.display()))
                    .help("rename the file")
            })?;
        let name =
            Vec::from_iter([to, below].into_iter().filter(|part| !part.is_empty())).join("/");
        inputs.extend(content(&path, store)?.map(|content| Input { path: name, content }));
    }
    Ok(inputs)
}

/// A folder of which git lists nothing was named on purpose, or is in no repository.
fn add_below(folder: &Path, asks_git: bool, paths: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    let mut names = if asks_git { envc_facts::unignored(folder) } else { Vec::new() };
    let git_answers = !names.is_empty();
    if !git_answers {
        names = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().into()))
            .collect::<io::Result<_>>()?;
    }
    for path in names
        .iter()
        .filter(|name| **name != *".git" && **name != *"./")
        .map(|name| folder.join(name))
    {
        // git also lists a file whose folder has since become a link, perhaps out of the repository.
        let is_direct =
            || path.parent().is_some_and(|up| up.canonicalize().is_ok_and(|real| real == up));
        match fs::symlink_metadata(&path) {
            Ok(_) if !is_direct() => {}
            Ok(found) if found.is_dir() => add_below(&path, git_answers, paths)?,
            Ok(_) => drop(paths.insert(path)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {}
        }
    }
    Ok(())
}

/// `None` for what git cannot hold, such as a socket.
fn content(path: &Path, store: &Store) -> Result<Option<Content>> {
    let action = format!("read {}", path.display());
    let found = fs::symlink_metadata(path).could_not(&action)?;
    if found.is_symlink() {
        let target = fs::read_link(path).could_not(&action)?;
        return Ok(Some(Content::Symlink(target.to_string_lossy().into())));
    }
    if !found.is_file() {
        return Ok(found.is_dir().then_some(Content::Folder));
    }
    let copy_to = |out: &mut dyn io::Write| io::copy(&mut File::open(path)?, out);
    let mut hashing = Hashing::new(io::sink());
    copy_to(&mut hashing).could_not(&action)?;
    let mut blob = Blob { digest: hashing.digest(), size: hashing.size() };
    if !store.has(blob) {
        let mut writer = store.writer()?;
        copy_to(&mut writer).could_not(&action)?;
        blob = writer.commit()?;
    }
    Ok(Some(Content::File { blob, is_executable: found.permissions().mode() & 0o100 != 0 }))
}
