//! Files of the repository that go into a build.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_image::{Content, Input};
use envc_schema::model::RepositoryFile;
use envc_store::{Blob, Hashing, Store};

/// Puts a file, or a folder's files, in the store, and names them from `to`.
///
/// Two checkouts of one commit must give the same. So `.git`, empty folders and what `.gitignore`
/// files match are left out, and only the executable bit counts.
pub(super) fn read(source: &RepositoryFile, to: &str, store: &Store) -> Result<Vec<Input>> {
    if !source.absolute.exists() {
        return Err(Error::input(format!("there is no `{}` in the repository", source.path))
            .help("the path is relative to the file that names it"));
    }
    let mut walk = ignore::WalkBuilder::new(&source.absolute);
    walk.standard_filters(false).git_ignore(true).parents(true);
    walk.filter_entry(|entry| entry.file_name() != ".git").sort_by_file_name(Ord::cmp);
    let mut inputs = Vec::new();
    for entry in walk.build() {
        let entry =
            entry.map_err(io::Error::other).could_not(format_args!("read `{}`", source.path))?;
        let (path, depth) = (entry.path(), entry.depth());
        let below =
            path.strip_prefix(&source.absolute).ok().and_then(Path::to_str).ok_or_else(|| {
                Error::input(format!("the name {} is not UTF-8", path.display()))
                    .help("rename the file")
            })?;
        let content =
            content(path, store)?.filter(|it| depth == 0 || !matches!(it, Content::Folder));
        let path =
            [to, below].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        inputs.extend(content.map(|content| Input { path, content }));
    }
    Ok(inputs)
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
