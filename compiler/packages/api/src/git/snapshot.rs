//! The objects of one commit, without its history, as a blob of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use envc_error::{Context, Error, Result};
use envc_fetch::{Fetcher, Hash};
use envc_host::HostEnvironment;
use envc_store::{Blob, Digest};

use super::client::Client;
use super::remote::Remote;
use super::{channel, is_commit};

/// Which blob has a commit.
const RECORD_KIND: &str = "git";
const LARGEST_SMALL_FILE: u64 = 16 << 20;
/// A few trees that name each other many times can unfold to any size.
const MOST_FILES: usize = 1_000_000;
const MOST_BYTES: u64 = 8 << 30;
const LONGEST_PATH: usize = 1024;

pub(super) struct Snapshot {
    pub remote: Remote,
    pub commit: String,
    pub blob: Blob,
    /// By id.
    pub objects: BTreeMap<String, Object>,
    file: File,
}

pub(super) struct Object {
    /// `commit`, `tree` or `blob`.
    pub kind: String,
    offset: u64,
    size: u64,
}

pub(super) struct CommittedFile {
    pub path: PathBuf,
    pub kind: FileKind,
    pub id: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileKind {
    Folder,
    Plain,
    Program,
    Symlink,
    Submodule,
}

/// Fetches the commit into the store.
pub(super) fn download(
    host: &HostEnvironment,
    remote: Remote,
    commit: &str,
    fetcher: &Fetcher,
) -> Result<Digest> {
    let commit = checked(commit, &remote)?;
    tracing::info!("fetching {commit} of {remote}");
    let digest = Client::new(host, fetcher, remote)?.download(&commit)?.digest;
    fetcher.store().put_record(RECORD_KIND, Digest::of(&commit), &digest).map(|()| digest)
}

fn checked(commit: &str, remote: &Remote) -> Result<String> {
    is_commit(commit).then(|| commit.to_ascii_lowercase()).ok_or_else(|| {
        Error::input(format!("the dependency on {remote} has no full commit id"))
            .help("lock it again, so that its commit has all 40 digits")
    })
}

impl Snapshot {
    pub(super) fn open(remote: Remote, commit: &str, fetcher: &Fetcher) -> Result<Self> {
        let commit = checked(commit, &remote)?;
        remote.check(&fetcher.settings().hosts)?;
        // This also tells `gc` that the image needs the blob.
        let stored = |digest: Digest| fetcher.by_hash(Hash::Sha256(digest), || Ok(Vec::new()));
        let known = fetcher.store().record::<Digest>(RECORD_KIND, Digest::of(&commit));
        let found = match known.map(stored).transpose()?.flatten() {
            Some(found) => Some(found),
            None => stored(channel::download(&remote, &commit, fetcher)?)?,
        };
        let indexed = found.and_then(|(blob, file)| Some((blob, index(&file)?, file)));
        let (blob, objects, file) = indexed.ok_or_else(|| {
            Error::outside(format!("the store's copy of {remote} cannot be read"))
                .help("run `envc gc --all`, and build again")
        })?;
        Ok(Self { remote, commit, blob, objects, file })
    }

    pub(super) fn read(&self, id: &str) -> Result<Vec<u8>> {
        let object = self.object(id)?;
        let mut bytes = vec![0; object.size as usize];
        self.file.read_exact_at(&mut bytes, object.offset).could_not("read from the store")?;
        Ok(bytes)
    }

    /// For what is kept in memory or parsed.
    pub(super) fn read_small(&self, id: &str) -> Result<Vec<u8>> {
        if self.object(id)?.size > LARGEST_SMALL_FILE {
            return Err(self.refuse("a manifest, link or folder in it is larger than 16 MiB"));
        }
        self.read(id)
    }

    /// Each folder comes before what it holds.
    pub(super) fn files(&self) -> Result<Vec<CommittedFile>> {
        let commit = self.read_small(&self.commit)?;
        let root = commit.strip_prefix(b"tree ").and_then(|rest| rest.get(..40));
        let root = String::from_utf8_lossy(root.unwrap_or_default()).into_owned();
        let (mut files, mut pending, mut bytes) = (Vec::new(), vec![(PathBuf::new(), root)], 0);
        while let Some((folder, id)) = pending.pop() {
            let tree = self.read_small(&id)?;
            let members = members(&tree).ok_or_else(|| self.refuse("a folder is malformed"))?;
            for (kind, name, id) in members {
                let path = folder.join(OsStr::from_bytes(name));
                if kind != FileKind::Submodule {
                    bytes += self.object(&id)?.size;
                }
                if files.len() >= MOST_FILES || bytes > MOST_BYTES {
                    return Err(self.refuse("it has more than a million files or 8 GiB"));
                }
                if path.as_os_str().len() > LONGEST_PATH {
                    return Err(self.refuse("a path is too long"));
                }
                if kind == FileKind::Folder {
                    pending.push((path.clone(), id.clone()));
                }
                files.push(CommittedFile { path, kind, id });
            }
        }
        Ok(files)
    }

    fn object(&self, id: &str) -> Result<&Object> {
        self.objects.get(id).ok_or_else(|| self.refuse("one of its objects is missing"))
    }

    pub(super) fn refuse(&self, why: &str) -> Error {
        Error::outside(format!("commit {} of {} is refused: {why}", self.commit, self.remote))
            .help("depend on another commit")
    }
}

/// Each object is a line with its id, kind and size, then its content and a line break.
fn index(file: &File) -> Option<BTreeMap<String, Object>> {
    let (mut reader, mut objects, mut offset) = (BufReader::new(file), BTreeMap::new(), 0);
    let length = file.metadata().ok()?.len();
    reader.rewind().ok()?;
    while offset < length {
        let mut line = String::new();
        offset += reader.by_ref().take(100).read_line(&mut line).ok()? as u64;
        let (id, rest) = line.trim_end().split_once(' ').filter(|(id, _)| is_commit(id))?;
        let (kind, size) = rest.split_once(' ')?;
        let size = size.parse::<u64>().ok().filter(|size| *size < length)?;
        objects.insert(id.to_owned(), Object { kind: kind.into(), offset, size });
        reader.seek_relative(size as i64 + 1).ok()?;
        offset += size + 1;
    }
    Some(objects)
}

/// The user's settings can turn git's own checks off, so the names are checked here too.
fn members(mut tree: &[u8]) -> Option<Vec<(FileKind, &[u8], String)>> {
    let (mut members, mut names) = (Vec::new(), BTreeSet::new());
    while !tree.is_empty() {
        let (head, rest) = tree.split_at(tree.iter().position(|byte| *byte == 0)?);
        let (mode, name) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
        let (name, id) = (&name[1..], rest.get(1..21)?);
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        let kind = match mode >> 12 {
            0o04 => FileKind::Folder,
            0o10 if mode & 0o100 != 0 => FileKind::Program,
            0o10 => FileKind::Plain,
            0o12 => FileKind::Symlink,
            0o16 => FileKind::Submodule,
            _ => return None,
        };
        let is_special = matches!(name, b"" | b"." | b"..") || name.eq_ignore_ascii_case(b".git");
        if is_special || name.contains(&b'/') || !names.insert(name) {
            return None;
        }
        members.push((kind, name, hex::encode(id)));
        tree = &rest[21..];
    }
    Some(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_in_a_tree_leads_out_of_its_folder() {
        let tree = |heads: &[&str]| heads.iter().map(|it| format!("{it}\0{:20}", "")).collect();
        let sound: String = tree(&["100644 a", "040000 b"]);
        assert_eq!(members(sound.as_bytes()).unwrap().len(), 2);
        assert!(members(&sound.as_bytes()[..sound.len() - 1]).is_none());
        for heads in [&["40000 .."][..], &["100644 a/b"], &["40000 .GIT"], &["120000 a", "40000 a"]]
        {
            assert!(members(tree(heads).as_bytes()).is_none(), "{heads:?}");
        }
    }
}
