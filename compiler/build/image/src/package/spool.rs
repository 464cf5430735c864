//! A package's files, unpacked: their content one after another, and a list of them.
//!
//! The store keeps spools, so that the next image need not unpack the same package. In that file
//! the list follows the content, and then come the list's offset and a checksum of both.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use zlib_rs::crc32::crc32;

use crate::archive::{MOST_BYTES, MOST_ENTRIES};
use crate::entry::{Entry, Kind, invalid, whited_out};
use crate::metered::MeteredTar;

const BUFFER: usize = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Spool {
    /// In archive order. A hard link is a copy of its target's entry.
    pub(crate) entries: Vec<Entry>,
    /// For each entry, the first entry that is the same file.
    pub(crate) originals: Vec<usize>,
    /// The names of each user and group other than root, by entry. dpkg prefers them to the ids.
    pub(crate) owner_names: HashMap<usize, [String; 2]>,
    offsets: Vec<u64>,
    #[serde(skip)]
    file: Option<File>,
}

impl Spool {
    /// For entries with no content.
    pub(super) fn of(entries: Vec<Entry>) -> Self {
        let (originals, offsets) = ((0..entries.len()).collect(), vec![0; entries.len()]);
        Self { entries, originals, offsets, ..Self::default() }
    }

    /// With a buffer to suit its size, since most files are tiny and a few are huge.
    pub(crate) fn content(&self, entry: usize) -> BufReader<Content<'_>> {
        Content::of(self.file.as_ref(), self.offsets[entry], self.entries[entry].size())
    }

    pub(super) fn write(tar: &mut dyn Read, file: File) -> io::Result<Self> {
        let mut spool = Self::default();
        let mut out = BufWriter::with_capacity(BUFFER, Summed { file, sum: 0 });
        let list_offset = spool.read_tar(tar, &mut out)?;
        // JSON cannot hold a name that is not UTF-8. With no list, the file is never used again.
        out.write_all(&serde_json::to_vec(&spool).unwrap_or_default())?;
        let Summed { mut file, sum } = out.into_inner()?;
        file.write_all([list_offset, sum.into()].map(u64::to_le_bytes).as_flattened())?;
        Ok(Self { file: Some(file), ..spool })
    }

    /// Fails if it is damaged, as after a power cut.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (file, mut trailer) = (File::open(path)?, [[0; 8]; 2]);
        let end = file.metadata()?.len().saturating_sub(size_of_val(&trailer) as u64);
        file.read_exact_at(trailer.as_flattened_mut(), end)?;
        let [list_offset, expected] = trailer.map(u64::from_le_bytes);
        let (mut all, mut sum) = (Content::of(Some(&file), 0, end), 0);
        while let bytes @ [_, ..] = all.fill_buf()? {
            let length = bytes.len();
            sum = crc32(sum, bytes);
            all.consume(length);
        }
        if u64::from(sum) != expected || list_offset > end {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let spool =
            serde_json::from_reader(Content::of(Some(&file), list_offset, end - list_offset))?;
        // Those that were not used for longest are dropped first.
        file.set_modified(SystemTime::now())?;
        Ok(Self { file: Some(file), ..spool })
    }

    fn push(&mut self, entry: Entry, original: usize, offset: u64) {
        self.entries.push(entry);
        self.originals.push(original);
        self.offsets.push(offset);
    }

    /// Returns how much it wrote.
    fn read_tar(&mut self, tar: &mut dyn Read, spool: &mut impl Write) -> io::Result<u64> {
        let mut offset = 0;
        let mut files = HashMap::new();
        for file in MeteredTar::new(tar.take(MOST_BYTES)).entries()? {
            let mut file = file?;
            let Some(entry) = Entry::from_tar(&mut file)? else { continue };
            let (index, path) = (self.entries.len(), entry.path.display());
            if index >= MOST_ENTRIES || entry.size() > MOST_BYTES - offset {
                return Err(invalid("it has more than a million files or 32 GiB".into()));
            }
            if entry.path.as_os_str().as_bytes().contains(&b'\n')
                || entry.path.ancestors().any(|p| whited_out(p).is_some())
            {
                return Err(invalid(format!("an image cannot hold the name `{path}`")));
            }
            let names = [file.header().username_bytes(), file.header().groupname_bytes()]
                .map(Option::unwrap_or_default);
            // Some packagers write only the names, and leave the ids at zero.
            let is_named = names.iter().any(|name| !matches!(*name, b"" | b"root"));
            if is_named || entry.owner != envc_sandbox::Owner::ROOT {
                self.owner_names
                    .insert(index, names.map(|name| String::from_utf8_lossy(name).into()));
            }
            if let Kind::HardLink(target) = &entry.kind {
                let missing =
                    || invalid(format!("`{path}` is a hard link to a file that it does not have"));
                let original: usize = *files.get(target).ok_or_else(missing)?;
                files.insert(entry.path.clone(), original);
                let copy = Entry { path: entry.path, ..self.entries[original].clone() };
                self.push(copy, original, self.offsets[original]);
                continue;
            }
            let size = entry.size();
            if let Kind::File { .. } = entry.kind {
                if io::copy(&mut file, spool)? != size {
                    return Err(invalid(format!("`{path}` is truncated")));
                }
                files.insert(entry.path.clone(), index);
            }
            self.push(entry, index, offset);
            offset += size;
        }
        Ok(offset)
    }
}

struct Summed {
    file: File,
    sum: u32,
}

impl Write for Summed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|count| self.sum = crc32(self.sum, &bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One file's bytes in a spool.
pub(crate) struct Content<'a> {
    spool: Option<&'a File>,
    offset: u64,
    left: u64,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.min(buffer.len() as u64) as usize;
        let Some(spool) = self.spool.filter(|_| wanted > 0) else { return Ok(0) };
        spool.read_exact_at(&mut buffer[..wanted], self.offset)?;
        self.offset += wanted as u64;
        self.left -= wanted as u64;
        Ok(wanted)
    }
}

impl<'a> Content<'a> {
    fn of(spool: Option<&'a File>, offset: u64, left: u64) -> BufReader<Self> {
        BufReader::with_capacity(
            left.clamp(1, BUFFER as u64) as usize,
            Self { spool, offset, left },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_spool_reads_back_unless_any_byte_has_changed() {
        let mut tar = tar::Builder::new(Vec::new());
        for name in ["root", "mail"] {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(4);
            header.set_username(name).unwrap();
            tar.append_data(&mut header, name, name.as_bytes()).unwrap();
        }
        let (bytes, kept) = (tar.into_inner().unwrap(), tempfile::NamedTempFile::new().unwrap());
        Spool::write(&mut bytes.as_slice(), kept.reopen().unwrap()).unwrap();
        let spool = Spool::open(kept.path()).unwrap();
        assert_eq!(io::read_to_string(spool.content(1)).unwrap(), "mail");
        // An owner may be given by name alone.
        assert_eq!(spool.owner_names, HashMap::from([(1, ["mail", ""].map(String::from))]));

        let sound = std::fs::read(kept.path()).unwrap();
        for at in 0..sound.len() {
            let mut changed = sound.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &sound[..at]] {
                std::fs::write(kept.path(), damaged).unwrap();
                assert!(Spool::open(kept.path()).is_err(), "{at}");
            }
        }
    }
}
