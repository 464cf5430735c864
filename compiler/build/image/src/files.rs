//! The stages `download` and `copy`.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use envc_error::{Error, Kind as ErrorKind, Result};
use envc_fetch::{Address, Hash};
use envc_sandbox::Owner;
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::entry::{Entry, Kind};
use crate::layer::FIXED_TIME;
use crate::{Component, Stage, Tree, read_archive};

#[derive(Serialize, Deserialize)]
pub struct Download {
    pub address: Address,
    pub sha256: Digest,
    pub to: String,
    pub unpack: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Copy {
    pub files: Vec<Input>,
    pub to: String,
}

/// A file of the repository, with only what git knows of it.
#[derive(Serialize, Deserialize)]
pub struct Input {
    /// Relative to the destination. Empty for the destination itself.
    pub path: String,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub enum Content {
    File { blob: Blob, is_executable: bool },
    Symlink(String),
    Folder,
}

impl Input {
    pub(crate) fn place(&self, tree: &Tree, below: &Path, owner: Owner) -> Result<()> {
        let path: PathBuf = below.join(&self.path).components().collect();
        let entry = |kind| Entry { owner, mtime: FIXED_TIME, ..Entry::new(&path, kind) };
        match &self.content {
            Content::Folder => tree.place("", &entry(Kind::Folder), io::empty()),
            Content::Symlink(to) => {
                tree.place("", &entry(Kind::Symlink(to.clone().into())), io::empty())
            }
            Content::File { blob, is_executable } => {
                let file = tree.fetcher().blob(*blob, &[], &|_| {})?.ok_or_else(|| {
                    Error::outside("a file of the repository was damaged in the store")
                        .help("run the command again")
                })?;
                let mode = if *is_executable { 0o755 } else { 0o644 };
                tree.place("", &Entry { mode, ..entry(Kind::File { size: blob.size }) }, file)
            }
        }
    }
}

impl Stage for Copy {
    fn title(&self) -> String {
        format!("copy to {}", self.to)
    }

    fn identity(&self) -> Value {
        json!(self)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let to = Path::new(&self.to);
        if matches!(self.files[..], [Input { content: Content::File { .. }, .. }]) {
            refuse_folder(tree, &self.to)?;
        }
        self.files.iter().try_for_each(|file| file.place(tree, to, tree.usual_owner(to)))
    }
}

impl Stage for Download {
    fn title(&self) -> String {
        format!("download to {}", self.to)
    }

    fn identity(&self) -> Value {
        json!([self.sha256, self.unpack])
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let Self { address, sha256, to, .. } = self;
        let found = tree.fetcher().by_hash(Hash::Sha256(*sha256), || Ok(vec![address.clone()]));
        let help = "check the address, and that `sha256` is the hash of the file that you mean";
        let (blob, file) = found
            .map_err(|it| if it.kind == ErrorKind::Offline { it } else { it.help(help) })?
            .ok_or_else(|| Error::outside(format!("there is no file at {address}")).help(help))?;
        tree.list(Component::new("generic", to, "", blob.digest));

        let (folder, owner) = (Path::new(to), tree.usual_owner(Path::new(to)));
        if self.unpack {
            return read_archive(&address.to_string(), file, |entry, content| {
                let kind = match entry.kind {
                    Kind::HardLink(target) => Kind::HardLink(folder.join(target)),
                    kind => kind,
                };
                let path = folder.join(entry.path);
                tree.place("", &Entry { path, kind, owner, ..entry }, content)
            });
        }
        refuse_folder(tree, to)?;
        let mut start = [0; 4];
        let _ = file.read_at(&mut start, 0);
        let mode = if matches!(&start, b"\x7fELF" | [b'#', b'!', ..]) { 0o755 } else { 0o644 };
        let entry = Entry::new(to, Kind::File { size: blob.size });
        tree.place("", &Entry { mode, owner, ..entry }, file)
    }
}

fn refuse_folder(tree: &Tree, to: &str) -> Result<()> {
    if !tree.disk.leads_to_folder(to) {
        return Ok(());
    }
    Err(Error::input(format!("{to} is a folder of the image"))
        .help("end `to` with the file's name"))
}
