//! Reads the archives that software comes in.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_sandbox::Owner;
use envc_store::read_start;

use crate::entry::{Entry, Kind, inside_root, invalid};
use crate::metered::MeteredTar;

pub(crate) const MOST_ENTRIES: usize = 1_000_000;
pub(crate) const MOST_BYTES: u64 = 32 << 30;

/// Gives `take` each entry of a zip, or of a tar that is plain or compressed with gzip, xz, zstd or
/// bzip2. `what` names the archive in errors.
///
/// Entries belong to root, are readable by all, and have no setuid bit. None leads out of the
/// archive's folder, by its name or through a symlink.
pub fn read_archive(
    what: &str,
    mut file: File,
    take: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    checking(what, take, |checked| {
        let start = read_start(&file, 262)?;
        file.rewind()?;
        let tar = match &start[..] {
            [b'P', b'K', ..] => return read_zip(&file, checked),
            [0x1f, 0x8b, ..] => envc_deb::decompress(".gz", &file)?,
            [0xfd, b'7', b'z', ..] => envc_deb::decompress(".xz", &file)?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => envc_deb::decompress(".zst", &file)?,
            [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(&file)),
            _ if start.ends_with(b"ustar") => Box::new(BufReader::new(&file)),
            _ => return Err(not_an_archive()),
        };
        members(tar, checked)
    })
}

/// Like [`read_archive`], for a tar that is already decompressed.
pub fn read_tar(
    what: &str,
    tar: impl Read,
    take: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    checking(what, take, |checked| members(tar, checked))
}

type Take<'a> = dyn FnMut(Entry, &mut dyn Read) -> io::Result<()> + 'a;

fn members(tar: impl Read, checked: &mut Take) -> io::Result<()> {
    for (at, member) in MeteredTar::new(tar).entries()?.enumerate() {
        let mut member = member.map_err(|error| if at == 0 { not_an_archive() } else { error })?;
        if let Some(entry) = Entry::from_tar(&mut member)? {
            checked(entry, &mut member)?;
        }
    }
    Ok(())
}

fn not_an_archive() -> io::Error {
    invalid("it is neither a tar nor a zip archive".into())
}

fn checking(
    what: &str,
    mut take: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
    read: impl FnOnce(&mut Take) -> io::Result<()>,
) -> Result<()> {
    let (mut symlinks, mut count, mut bytes) = (HashSet::<PathBuf>::new(), 0, 0_u64);
    let mut checked = |entry: Entry, content: &mut dyn Read| {
        (count, bytes) = (count + 1, bytes.saturating_add(entry.size()));
        if count > MOST_ENTRIES || bytes > MOST_BYTES {
            return Err(invalid("it has more than a million files or 32 GiB".into()));
        }
        let link_target =
            if let Kind::HardLink(target) = &entry.kind { Some(target) } else { None };
        let ways = [&entry.path].into_iter().chain(link_target);
        if ways.flat_map(|path| path.ancestors().skip(1)).any(|folder| symlinks.contains(folder))
            || link_target.is_some_and(|target| symlinks.contains(target))
        {
            return Err(invalid(format!("`{}` goes through a symlink", entry.path.display())));
        }
        let mode = match entry.kind {
            Kind::Symlink(_) => {
                symlinks.insert(entry.path.clone());
                0o777
            }
            _ if entry.kind == Kind::Folder || entry.mode & 0o111 != 0 => 0o755,
            _ => 0o644,
        };
        take(Entry { mode, owner: Owner::ROOT, capability: None, ..entry }, content)
            .map_err(io::Error::other)
    };
    read(&mut checked).map_err(|error| {
        error.downcast::<Error>().unwrap_or_else(|error| {
            let why: String = error.to_string().chars().take(200).collect();
            Error::outside(format!("{what} is refused: {why}"))
                .help("check that it is the right file, and tell whoever publishes it")
        })
    })
}

/// A zip's times have no zone, so they are left out.
fn read_zip(file: &File, take: &mut Take) -> io::Result<()> {
    let mut zip = zip::ZipArchive::new(BufReader::new(file))?;
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let (path, size) =
            (inside_root(member.name().replace('\\', "/").as_bytes())?, member.size());
        let kind = if member.is_dir() {
            Kind::Folder
        } else if member.is_symlink() {
            Kind::Symlink(read_start(&mut member, 4096)?)
        } else {
            Kind::File { size }
        };
        if !path.as_os_str().is_empty() {
            let mode = member.unix_mode().unwrap_or_default();
            take(Entry { mode, ..Entry::new(path, kind) }, &mut member.take(size))?;
        }
    }
    Ok(())
}
