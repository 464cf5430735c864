//! Writes entries as a gzipped tar into the store.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;

use envc_error::{Context, Result};
use envc_store::{BlobWriter, Hashing, Store};
use tar::{EntryType, Header};

use super::FIXED_TIME;
use super::gzip::{Deflater, Gzip};
use crate::entry::{CAPABILITY, Entry, Kind};
use crate::{Blueprint, Compression, Inspector, Layer};

const RECORD: usize = 512;

pub(super) struct LayerWriter<'a> {
    tar: Hashing<Gzip<BlobWriter<'a>>>,
    /// The members that the inspector wants.
    excerpt: BufWriter<File>,
    is_wanted: bool,
    inspector: Option<Inspector>,
    store: &'a Store,
}

impl<'a> LayerWriter<'a> {
    pub(super) fn new(blueprint: &Blueprint, store: &'a Store) -> Result<Self> {
        let gzip = Gzip::new(store.writer()?, Deflater::of(blueprint.lock_format));
        let tar = Hashing::new(gzip.could_not("write a layer")?);
        let excerpt = tempfile::tempfile_in(store.scratch()).could_not("write a layer")?;
        let (excerpt, inspector) = (BufWriter::new(excerpt), blueprint.inspector);
        Ok(Self { tar, excerpt, is_wanted: false, inspector, store })
    }

    pub(super) fn add(&mut self, entry: &Entry, content: &mut impl Read) -> Result<()> {
        self.is_wanted = self.inspector.is_some_and(|it| (it.wants)(&entry.path));
        self.write_entry(entry, content)
            .could_not(format_args!("write /{} to a layer", entry.path.display()))
    }

    pub(super) fn finish(mut self) -> Result<Layer> {
        self.tar.write_all(&[0; 2 * RECORD]).could_not("write a layer")?;
        let diff_id = self.tar.digest();
        let blob = self.tar.into_inner().finish().could_not("write a layer")?.commit()?;
        if let Some(Inspector { inspect, .. }) = self.inspector {
            self.excerpt.rewind().could_not("write a layer")?;
            inspect(blob.digest, self.excerpt.get_mut(), self.store)?;
        }
        Ok(Layer { blob, compression: Compression::Gzip, diff_id, maker: "envc".into() })
    }

    fn write_entry(&mut self, entry: &Entry, content: &mut impl Read) -> io::Result<()> {
        let mut name = entry.path.as_os_str().as_bytes().to_vec();
        let (kind, target) = match &entry.kind {
            Kind::Folder => (EntryType::Directory, &[][..]),
            Kind::File { .. } => (EntryType::Regular, &[][..]),
            Kind::Symlink(target) => (EntryType::Symlink, &target[..]),
            Kind::HardLink(target) => (EntryType::Link, target.as_os_str().as_bytes()),
            Kind::Fifo => (EntryType::Fifo, &[][..]),
        };
        if kind == EntryType::Directory {
            name.push(b'/');
        }
        let mut header = blank_header(kind, entry.size());
        header.set_mode(entry.mode);
        header.set_uid(entry.owner.uid.into());
        header.set_gid(entry.owner.gid.into());
        header.set_mtime(if kind == EntryType::Directory { FIXED_TIME } else { entry.mtime });

        // The fields are filled by hand, since the `tar` crate tidies link targets.
        let mut extensions = Vec::new();
        let fields = header.as_old_mut();
        for (key, field, value) in
            [("path", &mut fields.name, &name[..]), ("linkpath", &mut fields.linkname, target)]
        {
            let fitting = value.len().min(field.len());
            field[..fitting].copy_from_slice(&value[..fitting]);
            if fitting < value.len() {
                extensions.extend(pax_record(key, value));
            }
        }
        if let Some(capability) = &entry.capability {
            extensions.extend(pax_record(&format!("SCHILY.xattr.{CAPABILITY}"), capability));
        }
        if !extensions.is_empty() {
            let mut pax = blank_header(EntryType::XHeader, extensions.len() as u64);
            pax.as_old_mut().name[..3].copy_from_slice(b"pax");
            self.write_member(pax, &mut &extensions[..])?;
        }
        self.write_member(header, content)
    }

    fn write_member(&mut self, mut header: Header, content: &mut impl Read) -> io::Result<()> {
        header.set_cksum();
        self.write_all(header.as_bytes())?;
        let size = header.entry_size()?;
        if size > 0 && io::copy(content, self)? != size {
            return Err(io::Error::other("its size changed"));
        }
        self.write_all(&[0; RECORD][..(size.next_multiple_of(RECORD as u64) - size) as usize])
    }
}

impl Write for LayerWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_wanted {
            self.excerpt.write_all(bytes)?;
        }
        self.tar.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn blank_header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// `LENGTH KEY=VALUE\n`, where the length counts its own digits.
fn pax_record(key: &str, value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.to_string().len();
    let length = rest + digits(rest + digits(rest));
    [format!("{length} {key}=").as_bytes(), value, b"\n"].concat()
}
