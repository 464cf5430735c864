//! Files of the repository that go into a build.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_image::{Content, Input};
use envc_schema::Problem;
use envc_schema::model::RepositoryFile;
use envc_store::{Blob, Store};

/// Puts a file, or a folder's files, in the store, and names them from `to`.
///
/// Two checkouts of one commit must give the same. So empty folders and what git ignores are left
/// out, and only the executable bit counts.
pub(crate) fn read(source: &RepositoryFile, to: &str, store: &Store) -> Result<Vec<Input>> {
    if !source.absolute.try_exists().could_not(format_args!("read `{}`", source.path))? {
        return Err(Error::input(format!("there is no `{}` in the repository", source.path))
            .help("the path is relative to the file that names it, and is no pattern"));
    }
    let mut inputs = Vec::new();
    for path in paths(&source.absolute)? {
        let below = path.strip_prefix(&source.absolute).ok().and_then(Path::to_str);
        let below = below.ok_or_else(|| {
            Error::input(format!("the name {} is not UTF-8", path.display()))
                .help("rename the file")
        })?;
        let name =
            Vec::from_iter([to, below].into_iter().filter(|part| !part.is_empty())).join("/");
        inputs.extend(content(&path, store)?.map(|content| Input { path: name, content }));
    }
    Ok(inputs)
}

/// The lock holds a hash of what a recording was made from, so it cannot be a part of that.
pub(crate) fn is_lock(input: &Input) -> bool {
    Path::new(&input.path).ends_with(envc_schema::lock::FILE_NAME)
}

/// `source` itself, and the files below it that a build takes.
pub(crate) fn paths(source: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::from([source.to_owned()]);
    if source.is_dir() {
        match envc_facts::unignored_files(source).map_err(git_error)? {
            Some(names) if !names.is_empty() => add(source, &names, true, &mut paths)?,
            // A folder of which git lists nothing was named on purpose.
            _ => add(source, &all_names(source)?, false, &mut paths)?,
        }
    }
    Ok(paths)
}

pub(crate) fn git_error(problem: Problem) -> Error {
    Error { help: problem.help, ..Error::outside(problem.message) }
}

fn all_names(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().into())).collect::<io::Result<Vec<PathBuf>>>()
    });
    names.could_not(format_args!("read {}", folder.display()))
}

/// `are_gits` says that git gave the names, and lists a folder only if it is another repository.
fn add(
    folder: &Path,
    names: &[PathBuf],
    are_gits: bool,
    paths: &mut BTreeSet<PathBuf>,
) -> Result<()> {
    for name in names.iter().filter(|name| **name != *".git" && **name != *"./") {
        let path = folder.join(name);
        let action = format!("read {}", path.display());
        let found = match fs::symlink_metadata(&path) {
            // git still lists a file that has been deleted.
            Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => continue,
            found => found.could_not(&action)?,
        };
        // It also lists one whose folder has since become a link, perhaps out of the repository.
        let above = path.parent().unwrap_or(folder);
        if above.canonicalize().could_not(&action)? != above {
            continue;
        }
        if !found.is_dir() {
            paths.insert(path);
        } else if are_gits || path.join(".git").try_exists().could_not(&action)? {
            let names = envc_facts::unignored_files(&path).map_err(git_error)?;
            add(&path, &names.unwrap_or_default(), true, paths)?;
        } else {
            add(&path, &all_names(&path)?, false, paths)?;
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
        let target = target.into_os_string().into_string().map_err(|_| {
            Error::input(format!("the target of {} is not UTF-8", path.display())).help("rename it")
        })?;
        return Ok(Some(Content::Symlink(target)));
    }
    if !found.is_file() {
        return Ok(found.is_dir().then_some(Content::Folder));
    }
    let mut blob = File::open(path).and_then(Blob::of_file).could_not(&action)?;
    if !store.has(blob) {
        let mut writer = store.writer()?;
        File::open(path)
            .and_then(|mut file| io::copy(&mut file, &mut writer))
            .could_not(&action)?;
        blob = writer.commit()?;
    }
    Ok(Some(Content::File { blob, is_executable: found.permissions().mode() & 0o100 != 0 }))
}
