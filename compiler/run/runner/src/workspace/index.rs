//! An index that envc's own git wrote, as in gitformat-index(5). git has no command that sets an
//! entry's stat data, and listing a large index takes it ten times as long as reading the file.

use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use envc_store::Digest;
use sha1::{Digest as _, Sha1};

use crate::disk;
use crate::git::{Entry, as_path};

const HEADER: usize = 12;
/// Where the fields of an entry are.
const MODIFIED: usize = 8;
const MODE: usize = 24;
const OWNER: usize = 28;
const SIZE: usize = 36;
const ID: usize = 40;
/// In the first byte of an entry's flags: two more bytes of them follow.
const EXTENDED: u8 = 0x40;

/// Entries are addressed by their position.
pub(crate) struct Index {
    /// All but the checksum.
    bytes: Vec<u8>,
    id_length: usize,
    /// Where each entry starts, and where its path is.
    places: Vec<(usize, Range<usize>)>,
}

impl Index {
    /// `commit` is any id of the repository, for its length.
    pub(crate) fn read(file: &Path, commit: &str) -> io::Result<Self> {
        Self::parse(fs::read(file)?, commit.len() / 2)
            .ok_or_else(|| io::Error::other("git's index is damaged, or in an unknown format"))
    }

    fn parse(mut bytes: Vec<u8>, id_length: usize) -> Option<Self> {
        bytes.truncate(bytes.len().checked_sub(id_length)?);
        let [b'D', b'I', b'R', b'C', 0, 0, 0, 2 | 3, count @ ..] =
            *bytes.first_chunk::<HEADER>()?
        else {
            return None;
        };
        let (mut start, mut places) = (HEADER, Vec::new());
        for _ in 0..u32::from_be_bytes(count) {
            let flags = start + ID + id_length;
            let path = flags + if bytes.get(flags)? & EXTENDED == 0 { 2 } else { 4 };
            let end = path + bytes.get(path..)?.iter().position(|byte| *byte == 0)?;
            places.push((start, path..end));
            start += (end + 1 - start).next_multiple_of(8);
        }
        Some(Self { bytes, id_length, places })
    }

    pub(crate) fn all(&self) -> Range<usize> {
        0..self.places.len()
    }

    pub(crate) fn find(&self, path: &Path) -> Option<usize> {
        let wanted = path.as_os_str().as_encoded_bytes();
        self.places.binary_search_by(|(_, path)| self.bytes[path.clone()].cmp(wanted)).ok()
    }

    pub(crate) fn path(&self, at: usize) -> &Path {
        as_path(&self.bytes[self.places[at].1.clone()])
    }

    pub(crate) fn id(&self, at: usize) -> &[u8] {
        &self.bytes[self.places[at].0 + ID..][..self.id_length]
    }

    fn number(&self, at: usize, offset: usize) -> u32 {
        let field = &self.bytes[self.places[at].0 + offset..];
        u32::from_be_bytes([field[0], field[1], field[2], field[3]])
    }

    fn mode(&self, at: usize) -> u32 {
        self.number(at, MODE)
    }

    /// In seconds and nanoseconds.
    pub(crate) fn modified(&self, at: usize) -> (i64, i64) {
        (self.number(at, MODIFIED).into(), self.number(at, MODIFIED + 4).into())
    }

    pub(crate) fn entry(&self, at: usize) -> Entry {
        Entry { mode: format!("{:o}", self.mode(at)), id: hex::encode(self.id(at)) }
    }

    pub(crate) fn is_gitlink(&self, at: usize) -> bool {
        self.mode(at) == 0o160000
    }

    /// Whether it has `path` as a file or a link.
    pub(crate) fn has_file(&self, path: &Path) -> bool {
        self.find(path).is_some_and(|at| !self.is_gitlink(at))
    }

    /// Says that the file which has this stat data has the entry's content. git keeps only the low
    /// 32 bits of each number.
    pub(super) fn set_stat(&mut self, at: usize, file: &Metadata) {
        let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()];
        self.put(at, 0, &times.map(|time| time as u32));
        self.put(at, 16, &[file.dev() as u32, file.ino() as u32]);
        self.put(at, OWNER, &[file.uid(), file.gid()]);
        self.put(at, SIZE, &[file.size() as u32]);
    }

    pub(super) fn set_owner(&mut self, (uid, gid): (u32, u32)) {
        self.all().for_each(|at| self.put(at, OWNER, &[uid, gid]));
    }

    fn put(&mut self, at: usize, offset: usize, numbers: &[u32]) {
        for (count, number) in numbers.iter().enumerate() {
            let place = self.places[at].0 + offset + 4 * count;
            self.bytes[place..][..4].copy_from_slice(&number.to_be_bytes());
        }
    }

    pub(super) fn write(&self, file: &Path) -> io::Result<()> {
        let checksum = match self.id_length {
            20 => Sha1::digest(&self.bytes).to_vec(),
            _ => Digest::of(&self.bytes).bytes().to_vec(),
        };
        // ext4 would write a file that is replaced to the disk at once.
        disk::remove(file)?;
        let mut file = fs::File::create_new(file)?;
        [&self.bytes, &checksum].into_iter().try_for_each(|it| io::Write::write_all(&mut file, it))
    }
}
