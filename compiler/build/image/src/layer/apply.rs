//! Makes a tree from layers, by the OCI image specification's rules for changesets.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::{Ids, Owners};
use envc_store::{Blob, Store};
use rayon::prelude::*;

use crate::Layer;
use crate::disk::Disk;
use crate::entry::{Entry, Kind, inside_root, invalid, whited_out};
use crate::metered::MeteredTar;
use crate::progress::{Progress, Unit};

/// What follows the whiteout prefix in a name that hides all of a folder's lower content.
const OPAQUE: &str = ".wh..opq";

/// Makes the new folder `root`. An owner that the namespace lacks becomes root.
pub fn extract(layers: &[Layer], root: &Path, store: &Store, ids: Ids) -> Result<()> {
    let owners = Owners::new(ids);
    let disk = Disk::create(root, &owners).could_not(format_args!("make {}", root.display()))?;
    onto(&disk, layers, store)
}

pub(crate) fn onto(mut disk: &Disk, layers: &[Layer], store: &Store) -> Result<()> {
    let bar = Progress::new("Unpacking", layers.iter().map(|it| it.blob.size).sum(), Unit::Bytes);
    layers.iter().try_for_each(|layer| {
        tracing::debug!("unpacking the layer {}", layer.blob.digest);
        let unpack = |tar| {
            let mut tar = MeteredTar::new(io::BufReader::with_capacity(256 << 10, tar));
            apply(&mut disk, tar.entries()?)
        };
        blamed(layer, layer.compression.decode(store.open_needed(layer.blob)?).and_then(unpack))
            .inspect(|()| bar.advance(layer.blob.size))
    })
}

/// An error that is not from the operating system means that the layer is invalid.
pub(super) fn blamed<T>(layer: &Layer, outcome: io::Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.raw_os_error().is_none() => Err(refuse(layer, &error)),
        outcome => outcome.could_not(format_args!("unpack the layer {}", layer.blob.digest)),
    }
}

/// A runtime refuses an image whose configuration is wrong about its layers. And an unpacked tree
/// is shared by all images that claim its `diff_id`s, so a pulled image must be right about its own.
pub fn check_layers(layers: &[Layer], store: &Store) -> Result<()> {
    layers.par_iter().try_for_each(|layer| {
        let file = File::open(store.blob_path(layer.blob.digest));
        let tar = layer.compression.decode(file.could_not("read from the store")?);
        if tar.and_then(Blob::of_file).map_err(|why| refuse(layer, &why))?.digest != layer.diff_id {
            return Err(refuse(layer, &"its content is not what the image's configuration says"));
        }
        Ok(())
    })
}

fn refuse(layer: &Layer, why: &dyn std::fmt::Display) -> Error {
    Error::outside(format!("the layer {} is refused: {why}", layer.blob.digest))
        .help("use another image, and tell whoever publishes this one")
}

/// What layers are applied to. Symlinks are followed in all of a path but its last name.
pub(super) trait Changeable {
    fn place(&mut self, entry: &Entry, content: &mut tar::Entry<impl Read>) -> io::Result<()>;
    fn remove(&mut self, path: &Path) -> io::Result<()>;
    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>>;
}

impl Changeable for &Disk<'_> {
    fn place(&mut self, entry: &Entry, content: &mut tar::Entry<impl Read>) -> io::Result<()> {
        Disk::place(self, entry, content)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        Disk::remove(self, path)
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        Disk::names(self, folder)
    }
}

pub(super) fn apply<'a, R: Read + 'a>(
    tree: &mut impl Changeable,
    files: impl Iterator<Item = io::Result<tar::Entry<'a, R>>>,
) -> io::Result<()> {
    // A whiteout hides only what is in lower layers, wherever it stands in its own.
    let mut own: HashSet<PathBuf> = HashSet::new();
    for file in files {
        let mut file = file?;
        // Old base images have devices, which every runtime hides below its own `/dev`.
        let is_device =
            matches!(file.header().entry_type(), tar::EntryType::Char | tar::EntryType::Block);
        let entry = match is_device {
            true => Some(Entry::new(inside_root(&file.path_bytes())?, Kind::File { size: 0 })),
            false => Entry::from_tar(&mut file)?,
        };
        let Some(entry) = entry.filter(|entry| entry.path.file_name().is_some()) else { continue };
        let (folder, path) = (entry.path.parent().unwrap_or(Path::new("")), entry.path.display());
        match whited_out(&entry.path) {
            Some(name) if name == OPAQUE => hide_below(tree, folder, &own)?,
            Some(name) if name.is_empty() || name == "." || name == ".." => {
                return Err(invalid(format!("the whiteout `{path}` names no file")));
            }
            Some(name) => hide(tree, &folder.join(name), &own)?,
            // It is not made, but what it replaces must go.
            None if is_device => tree.remove(&entry.path)?,
            None => {
                if entry.kind == Kind::HardLink(entry.path.clone()) {
                    return Err(invalid(format!("`{path}` is a hard link to itself")));
                }
                tree.place(&entry, &mut file)?;
                let _ = entry.path.ancestors().all(|path| own.insert(path.into()));
            }
        }
    }
    Ok(())
}

fn hide(tree: &mut impl Changeable, path: &Path, own: &HashSet<PathBuf>) -> io::Result<()> {
    if own.contains(path) { hide_below(tree, path, own) } else { tree.remove(path) }
}

fn hide_below(tree: &mut impl Changeable, folder: &Path, own: &HashSet<PathBuf>) -> io::Result<()> {
    tree.names(folder)?.iter().try_for_each(|name| hide(tree, &folder.join(name), own))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// Applies the layers to `root` in a new folder, and lists what that folder then holds. A
    /// listing must come to the same.
    fn applied(layers: &[&[&str]]) -> (tempfile::TempDir, io::Result<Vec<String>>) {
        let folder = tempfile::tempdir().unwrap();
        let owners = Owners::new(Ids::Single);
        let disk = Disk::create(&folder.path().join("root"), &owners).unwrap();
        let mut listing = crate::Listing::default();
        let result = layers.iter().try_for_each(|items| {
            let (tar, mut spool) =
                (envc_fixtures::Tar::of(items).bytes(), tempfile::tempfile().unwrap());
            io::Write::write_all(&mut spool, &tar).unwrap();
            let applied = apply(&mut &disk, tar::Archive::new(&tar[..]).entries()?);
            assert_eq!(listing.apply(spool).is_ok(), applied.is_ok());
            applied
        });
        let found = disk.scan(Path::new("")).unwrap();
        let paths = Vec::from_iter(found.iter().map(|it| it.entry.path.display().to_string()));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "something left the root");
        assert_eq!(paths, Vec::from_iter(listing.files().map(|(path, ..)| path.to_str().unwrap())));
        (folder, result.map(|()| paths))
    }

    #[test]
    fn an_opaque_whiteout_hides_only_lower_files_in_either_order() {
        let lower: &[&str] = &["d/", "d/old=1", "d/sub/old=1"];
        for upper in [
            ["d/new=2", "d/sub/new=2", "d/.wh..wh..opq="],
            ["d/.wh..wh..opq=", "d/new=2", "d/sub/new=2"],
        ] {
            assert_eq!(applied(&[lower, &upper]).1.unwrap(), ["d", "d/new", "d/sub", "d/sub/new"]);
        }
    }

    #[test]
    fn a_whiteout_removes_a_whole_folder_but_not_its_own_layers_file() {
        let layers: [&[&str]; 2] = [&["d/x=1", "e=1"], &[".wh.d=", "e=2", ".wh.e="]];
        assert_eq!(applied(&layers).1.unwrap(), ["e"]);
    }

    #[test]
    fn a_device_is_left_out_but_replaces_what_was_there() {
        let layers: [&[&str]; 2] = [&["a=1", "b=1", "c=1"], &["a!", ".wh.b!", "dev/null!", ".!"]];
        assert_eq!(applied(&layers).1.unwrap(), ["c"]);
    }

    #[test]
    fn replacing_one_name_of_a_file_leaves_the_other() {
        let (folder, _) = applied(&[&["a=first", "b&a"], &["b=second"]]);
        let read = |name| fs::read_to_string(folder.path().join("root").join(name)).unwrap();
        assert_eq!([read("a"), read("b")], ["first", "second"]);
    }

    #[test]
    fn a_hard_link_gets_its_missing_parents() {
        let (folder, paths) = applied(&[&["a=1", "p/q/l&a"]]);
        assert_eq!(paths.unwrap(), ["a", "p", "p/q", "p/q/l"]);
        assert_eq!(fs::metadata(folder.path().join("root/p/q/l")).unwrap().nlink(), 2);
    }

    #[test]
    fn nothing_is_written_or_removed_outside_the_root() {
        for item in ["../escape=1", "link&../outside", ".wh...="] {
            assert!(applied(&[&[item]]).1.is_err(), "{item}");
        }
        assert_eq!(applied(&[&["up>..", "up/escape=1"]]).1.unwrap(), ["escape", "up"]);
    }
}
