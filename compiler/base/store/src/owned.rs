//! Tells envc's files from the user's, in a folder that both write to.
//!
//! A file is envc's while it has the *mark*, a fixed modification time. Any write takes the mark
//! away, and a fault of the disk does not. The mark is on the file itself, so it outlasts the
//! store.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::path::Path;
use std::time::{Duration, SystemTime};

use envc_error::{Context, Error, Result};

use crate::{Blob, Hashing};

/// 2000-01-01.
const MARK: Duration = Duration::from_secs(946_684_800);

/// Call this once the file is completely written.
pub fn mark(file: &File) -> io::Result<()> {
    file.set_modified(SystemTime::UNIX_EPOCH + MARK)
}

pub fn is_marked(found: &Metadata) -> bool {
    found.is_file() && found.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH + MARK)
}

/// Fails unless nothing is at `path`, or a plain file that has the mark or that `is_ours` knows
/// by its content.
pub fn check_replaceable(
    path: &Path,
    is_ours: impl FnOnce(File) -> io::Result<bool>,
) -> Result<()> {
    let is_replaceable = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
        Ok(found) if is_marked(&found) => Ok(true),
        Ok(found) if found.is_file() => File::open(path).and_then(is_ours),
        Ok(_) => Ok(false),
    };
    match is_replaceable.could_not(format_args!("read {}", path.display()))? {
        true => Ok(()),
        false => Err(not_ours(path)),
    }
}

pub fn not_ours(path: &Path) -> Error {
    let path = path.display();
    Error::input(format!("{path} exists, and envc did not write it or it was edited since"))
        .help("move or delete it, or choose another --out")
}

impl Blob {
    /// Reads all of `file`.
    pub fn of_file(file: impl io::Read) -> io::Result<Self> {
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut hashing)?;
        Ok(hashing.blob())
    }

    /// Whether `path` is a plain file that can be read and has these bytes.
    pub fn is_at(self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == self.size)
            && File::open(path).and_then(Self::of_file).is_ok_and(|found| found == self)
    }
}
