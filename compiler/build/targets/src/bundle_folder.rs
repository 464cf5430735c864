//! A bundle's folder. It has a list of what envc put in it, which shows both what has been damaged
//! and what the user has added or edited.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Digest, Store, not_ours};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const LIST: &str = ".envc-files.json";
const CONFIG: &str = "config.json";
/// Every bundle of envc's has this annotation, also one that has no list.
const ANNOTATION: &str = "\"envc.tree\"";

/// By path in the bundle, escaped since it need not be UTF-8.
type Files = BTreeMap<String, FileState>;

#[derive(PartialEq, Serialize, Deserialize)]
struct FileState {
    /// With the file's type.
    mode: u32,
    owner: (u32, u32),
    /// Of a file's bytes, or of a link's target.
    content: Option<Digest>,
    /// A write changes it, and a fault of the disk does not.
    modified: Option<i64>,
}

/// Makes `path` a bundle with `config` and the tree that `extract` makes, unless it is that
/// already.
pub(crate) fn write(
    path: &Path,
    config: &str,
    redo: bool,
    store: &Store,
    extract: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let action = format!("write {}", path.display());
    let folder = path.parent().unwrap_or(path);
    let lock = File::open(folder).could_not(&action)?;
    tracing::debug!("waiting for other builds that write to {}", folder.display());
    lock.lock().could_not(&action)?;

    if let Some(old) = Existing::read(path)? {
        if !redo && old.is_whole(config) {
            return Ok(());
        }
        if !path.starts_with(store.artifacts()) {
            old.check_replaceable(path)?;
        }
    }

    // These names are fixed, so the next run clears what a killed one left.
    let [draft, replaced] = ["new", "old"].map(|age| folder.join(format!(".envc-{age}-bundle")));
    let clear = || [&draft, &replaced].map(fs::remove_dir_all);
    _ = clear();
    let make = || {
        // The tree has setuid programs, which other users of the host must not reach.
        fs::DirBuilder::new().mode(0o700).create(&draft).could_not(&action)?;
        extract(&draft.join("rootfs"))?;
        finish(&draft, config).could_not(&action)?;
        if path.is_dir() {
            fs::rename(path, &replaced).could_not(&action)?;
        }
        fs::rename(&draft, path).could_not(&action)
    };
    let made = make();
    _ = clear();
    made
}

fn finish(draft: &Path, config: &str) -> io::Result<()> {
    fs::write(draft.join(CONFIG), config)?;
    envc_store::mark(&File::open(draft.join(CONFIG))?)?;
    // With this on the disk, files that a loss of power empties are known for envc's.
    envc_store::replace(&draft.join(LIST), &serde_json::to_vec(&survey(draft)?)?)
}

struct Existing {
    found: Files,
    /// `None` if it has no list that can be read.
    listed: Option<Files>,
}

impl Existing {
    fn read(path: &Path) -> Result<Option<Self>> {
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Ok(found) if !found.is_dir() => return Err(not_a_bundle(path)),
            _ => {}
        }
        let found = survey(path).could_not(format_args!("read {}", path.display()))?;
        let list = fs::read(path.join(LIST)).ok();
        Ok(Some(Self { found, listed: list.and_then(|bytes| serde_json::from_slice(&bytes).ok()) }))
    }

    /// The user's files may lie beside the tree, and runtimes make folders in it to mount on.
    fn is_whole(&self, config: &str) -> bool {
        let Self { found, listed: Some(listed) } = self else { return false };
        let is_expected = |(name, file): (&String, &FileState)| {
            file.content.is_none() || !name.starts_with("rootfs/") || listed.contains_key(name)
        };
        found.get(CONFIG).is_some_and(|file| file.content == Some(Digest::of(config)))
            && listed.iter().all(|(name, file)| found.get(name) == Some(file))
            && found.iter().all(is_expected)
    }

    fn check_replaceable(&self, path: &Path) -> Result<()> {
        let Some(listed) = &self.listed else {
            let is_usual =
                |name: &String| name == CONFIG || name.split('/').next() == Some("rootfs");
            let config = fs::read_to_string(path.join(CONFIG));
            let is_ours = config.is_ok_and(|text| text.contains(ANNOTATION))
                && self.found.keys().all(is_usual);
            return if is_ours || self.found.is_empty() { Ok(()) } else { Err(not_a_bundle(path)) };
        };
        let is_the_users = |(name, file): &(&String, &FileState)| match listed.get(*name) {
            Some(own) => own.content != file.content && own.modified != file.modified,
            None => file.content.is_some(),
        };
        let edited = self.found.iter().find(is_the_users);
        edited.map_or(Ok(()), |(name, _)| Err(not_ours(&path.join(name))))
    }
}

fn not_a_bundle(path: &Path) -> Error {
    Error::input(format!("{} exists and is not a bundle that envc wrote", path.display()))
        .help("move it away, or choose another --out")
}

fn survey(bundle: &Path) -> io::Result<Files> {
    let (mut all, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(bundle.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            folders.extend(entry.file_type()?.is_dir().then(|| name.clone()));
            all.extend((name != Path::new(LIST)).then_some(name));
        }
    }
    let look = |name: PathBuf| {
        let path = bundle.join(&name);
        let found = fs::symlink_metadata(&path)?;
        let content = if found.is_file() {
            Some(Blob::of_file(File::open(&path)?)?.digest)
        } else if found.is_symlink() {
            Some(Digest::of(fs::read_link(&path)?.as_os_str().as_encoded_bytes()))
        } else {
            None
        };
        let (mode, owner) = (found.mode(), (found.uid(), found.gid()));
        let modified = found.is_file().then(|| found.mtime());
        let name = name.as_os_str().as_encoded_bytes().escape_ascii().to_string();
        Ok((name, FileState { mode, owner, content, modified }))
    };
    all.into_par_iter().map(look).collect()
}
