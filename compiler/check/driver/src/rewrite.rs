//! Edits a user's file in place, and leaves every other byte as it was.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use envc_schema::{
    Disk, Files, Problem, Repository, Source, decode, decode_verbatim, resolve_links,
};

use crate::load;

/// New text for a range of a source's decoded text.
pub(crate) type Edit<'a> = (Range<usize>, &'a str);

pub fn is_kdl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("kdl"))
}

/// The repositories that a command was pointed at. Nothing outside them is written.
pub(crate) struct Scope {
    roots: Vec<PathBuf>,
}

impl Scope {
    /// The repositories of `paths`, and that of the working directory.
    pub(crate) fn new(paths: &[PathBuf]) -> Self {
        let paths = paths.iter().map(PathBuf::as_path).chain([Path::new(".")]);
        Self { roots: paths.map(root_of).collect() }
    }

    /// The file that `path` leads to, if it may be written.
    pub(crate) fn target(&self, path: &Path) -> Result<PathBuf, Problem> {
        let is_inside = |real: &PathBuf| {
            let mut inner = self.roots.iter().filter_map(|root| real.strip_prefix(root).ok());
            inner.any(|inner| inner.iter().all(|part| !part.eq_ignore_ascii_case(".git")))
        };
        resolve_links(&Disk, path).filter(is_inside).ok_or_else(|| {
            Problem::new("it lies outside the repository's files, or a link to it leads there")
                .help("if you mean to change it, name the file by its real path")
        })
    }
}

/// The repository that `path` is in as it is written, before a link can lead out of it.
fn root_of(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let is_root = |folder: &&Path| !folder.is_symlink() && folder.join(".git").exists();
    let written = absolute.ancestors().take_while(|folder| !folder.ends_with("..")).find(is_root);
    let folder = if absolute.is_dir() { &absolute } else { absolute.parent().unwrap_or(&absolute) };
    Repository::around(&Disk, &load::real_path(written.unwrap_or(folder))).root
}

/// Applies `edits`, which are in order and apart, to the file at `target` that `source` was read
/// from. The file is replaced in one step, so a reader or a crash sees all of them or none.
pub(crate) fn apply(target: &Path, source: &Source, edits: &[Edit]) -> Result<(), Problem> {
    let cannot = |error: io::Error| {
        Problem::new(error.to_string()).help(match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
            _ => "check that you may write the file and its folder",
        })
    };
    // UTF-16 with CRLF takes at most four bytes for one; the rest is room for byte order marks.
    let bytes = Disk.read(target, source.text.len() * 4 + 64).map_err(cannot)?;
    let saved = decode_verbatim(&bytes)
        .ok()
        .filter(|_| decode(&bytes).is_ok_and(|text| text == source.text))
        .ok_or_else(|| Problem::new("it is no longer what envc read").help("run envc again"))?;
    let marks = &bytes[..bytes.len() - encode_like(&bytes, &saved).len()];
    let text = encode_like(&bytes, &edited(&saved, edits));
    replace(target, &[marks, text.as_slice()].concat()).map_err(cannot)
}

fn replace(target: &Path, bytes: &[u8]) -> io::Result<()> {
    let metadata = fs::metadata(target)?;
    // A rename would succeed regardless.
    if metadata.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let new = envc_store::draft_of(target)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root can give a file away, but the group alone may still be kept.
        _ = fchown(new.as_file(), Some(metadata.uid()), Some(metadata.gid()))
            .or_else(|_| fchown(new.as_file(), None, Some(metadata.gid())));
    }
    new.as_file().set_permissions(metadata.permissions())?;
    new.as_file().write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(target)?;
    Ok(())
}

/// `text` in the encoding that the byte order mark of `file` names, without a mark of its own.
fn encode_like(file: &[u8], text: &str) -> Vec<u8> {
    match file {
        [0xFF, 0xFE, ..] => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xFE, 0xFF, ..] => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into(),
    }
}

/// `saved` still has the file's own line ends. New lines get the first of them.
fn edited(saved: &str, edits: &[Edit]) -> String {
    let line_end = match saved.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => "\r\n",
        None if saved.contains('\r') => "\r",
        _ => "\n",
    };
    // Where each offset of the decoded text is in `saved`: only a CRLF differs in length.
    let splits_crlf = |at: usize| at > 0 && saved.as_bytes()[at - 1..].starts_with(b"\r\n");
    let offsets = Vec::from_iter((0..=saved.len()).filter(|at| !splits_crlf(*at)));
    let (mut edited, mut copied) = (String::new(), 0);
    for (range, text) in edits {
        edited += &saved[copied..offsets[range.start]];
        edited += &text.replace('\n', line_end);
        copied = offsets[range.end];
    }
    edited + &saved[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changed_since_it_was_read_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("envc.kdl");
        let source = Source { name: "envc.kdl".into(), path: path.clone(), text: "a b\n".into() };
        for saved in ["a c\n", "a b\nc\n", "a"] {
            fs::write(&path, saved).unwrap();
            assert!(apply(&path, &source, &[(0..1, "z")]).is_err());
            assert_eq!(fs::read_to_string(&path).unwrap(), saved);
        }
    }
}
