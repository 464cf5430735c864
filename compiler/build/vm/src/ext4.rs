//! ext4 file systems.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use envc_image::{Entry, Kind, Listing};
use envc_store::{Digest, Sparse};
use mkext4::{FsBuilder, InodeCount, InodeHandle, Meta, Options, ROOT, RegionSink, SpecialKind};

use crate::{identifier, invalid};

const BLOCK: u64 = 4096;
const INODE: u64 = 256;
/// The smallest that Linux takes. The root is never written, and a scratch disk never recovered.
const JOURNAL_BLOCKS: u32 = 1024;
const SMALLEST: u64 = 16 << 20;
/// The file system makes its own.
const LOST_AND_FOUND: &str = "lost+found";

/// A file system that is just large enough for `tree`.
pub fn write_root(tree: &Listing, seed: Digest, epoch: u64, out: &File) -> io::Result<()> {
    let (size, inodes) = room_for(tree);
    let mut builder = builder(size, inodes, identifier(seed, "root"), epoch)?;
    let mut folders = HashMap::from([(Path::new(""), ROOT)]);
    let (mut made, mut contents) = (HashMap::new(), Vec::new());
    for (path, inode, entry) in tree.files().filter(|(path, ..)| !path.starts_with(LOST_AND_FOUND))
    {
        let parent = folders[path.parent().unwrap_or(path)];
        let known = made.get(&inode).copied();
        let handle = add(&mut builder, parent, path, entry, known)
            .map_err(|cause| invalid(format!("it cannot hold /{}: {cause}", path.display())))?;
        if entry.kind == Kind::Folder {
            folders.insert(path, handle);
        } else if made.insert(inode, handle).is_none() && entry.size() > 0 {
            contents.push((handle, inode));
        }
    }
    let layout = builder.seal().map_err(as_io)?;
    out.set_len(size)?;
    let mut writer = layout.writer(Regions(out)).map_err(as_io)?;
    for (handle, inode) in contents {
        writer.fill(handle, &mut tree.content(inode)?).map_err(as_io)?;
    }
    writer.finish().map(drop).map_err(as_io)
}

/// An empty file system of `size` bytes, of which it takes a few megabytes on the host.
pub fn write_empty(size: u64, out: &File) -> io::Result<()> {
    let id = identifier(Digest::of(""), "scratch");
    let layout = builder(size, size / (16 << 10), id, 0)?.seal().map_err(as_io)?;
    out.set_len(size)?;
    layout.writer(Regions(out)).and_then(|writer| writer.finish()).map(drop).map_err(as_io)
}

/// A regular file of at most 16 MiB in the file system at `image`, if no symlink leads to it.
pub fn read_text(image: &Path, path: &str) -> Option<String> {
    let system = mkext4::reader::Fs::open(File::open(image).ok()?).ok()?;
    let number = system.resolve(path).ok()?;
    system.inode(number).ok().filter(|inode| inode.mode >> 12 == 0o10 && inode.size <= 16 << 20)?;
    Some(String::from_utf8_lossy(&system.read_file(number).ok()?).into())
}

fn builder(size: u64, inodes: u64, id: uuid::Uuid, epoch: u64) -> io::Result<FsBuilder> {
    let mut options = Options::new(size, id.into_bytes(), epoch.cast_signed());
    options.inodes = InodeCount::Exact(u32::try_from(inodes).map_err(io::Error::other)?);
    (options.reserved_percent, options.journal_blocks) = (0, Some(JOURNAL_BLOCKS));
    FsBuilder::new(options).map_err(as_io)
}

/// Bytes and inodes. The margin is unused, and so a hole.
fn room_for(tree: &Listing) -> (u64, u64) {
    let (mut bytes, mut inodes) = (0, 64);
    for (path, _, entry) in tree.files() {
        let name = path.file_name().map_or(0, |name| name.len() as u64);
        // A block for an empty file too, since a group has no more inodes than blocks.
        bytes += entry.size().next_multiple_of(BLOCK).max(BLOCK) + INODE + 2 * (name + 12);
        inodes += 1;
    }
    ((bytes + bytes / 100 + SMALLEST).next_multiple_of(1 << 20), inodes)
}

/// `known` is the file, if another of its names came first.
fn add(
    builder: &mut FsBuilder,
    parent: InodeHandle,
    path: &Path,
    entry: &Entry,
    known: Option<InodeHandle>,
) -> io::Result<InodeHandle> {
    let not_text = || invalid("its name or target is not UTF-8");
    let name = path.file_name().and_then(|name| name.to_str()).ok_or_else(not_text)?;
    if let Some(handle) = known {
        return builder.hardlink(parent, name, handle).map(|()| handle).map_err(as_io);
    }
    let Entry { mode, owner, mtime, .. } = entry;
    let facts = Meta::new(*mode as u16, owner.uid, owner.gid, (mtime.cast_signed(), 0));
    let handle = match &entry.kind {
        Kind::Folder => builder.mkdir(parent, name, facts),
        Kind::Symlink(target) => {
            builder.symlink(parent, name, str::from_utf8(target).map_err(|_| not_text())?, facts)
        }
        Kind::Fifo => builder.mknod(parent, name, facts, SpecialKind::Fifo),
        Kind::File { .. } | Kind::HardLink(_) => builder.file(parent, name, facts, entry.size()),
    };
    let handle = handle.map_err(as_io)?;
    if let Some(capability) = &entry.capability {
        builder.set_xattr(handle, "security.capability", capability).map_err(as_io)?;
    }
    Ok(handle)
}

fn as_io(error: mkext4::Error) -> io::Error {
    match error {
        mkext4::Error::Io(error) => error,
        other => invalid(other.to_string()),
    }
}

/// A file that has its full length, and nothing in it yet.
struct Regions<'a>(&'a File);

impl RegionSink for Regions<'_> {
    fn data(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.seek(io::SeekFrom::Start(offset))?;
        Sparse(self.0).write_all(bytes)
    }

    fn zeros(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}
