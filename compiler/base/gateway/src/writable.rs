//! The host paths that a guest can write, or could in an earlier task. A credential trusts none.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Default)]
pub struct WritablePaths {
    /// The current environment's paths, with symlinks resolved.
    pub own: Vec<PathBuf>,
    /// The file that lists those of all tasks so far, one a line.
    pub record: Option<PathBuf>,
}

impl WritablePaths {
    /// Adds the environment's paths to the record. This must come before its guest starts.
    pub fn remember(&self) -> Result<()> {
        let Some(record) = self.record.as_ref().filter(|_| !self.own.is_empty()) else {
            return Ok(());
        };
        let append = || {
            let mut file = File::options().read(true).append(true).create(true).open(record)?;
            file.lock()?;
            let known = io::read_to_string(&file)?;
            let mut new = String::from(if known.ends_with(|end| end != '\n') { "\n" } else { "" });
            for path in &self.own {
                let line = percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string();
                if !known.lines().any(|known| known == line) {
                    new += &(line + "\n");
                }
            }
            file.write_all(new.as_bytes())?;
            if new.is_empty() { Ok(()) } else { file.sync_data() }
        };
        append().could_not(format_args!("write {}", record.display()))
    }

    /// The existing paths that are not inside another. The record is read each time, because other
    /// tasks add to it.
    pub(crate) fn outermost(&self) -> Result<Vec<PathBuf>> {
        let mut found = BTreeSet::new();
        // First as written, since a guest can put a link in place of an inner one.
        for path in outermost(self.recorded()?.into_iter().chain(self.own.clone()).collect()) {
            match path.canonicalize() {
                Err(cause) if is_out_of_reach(&cause) => {}
                real => _ = found.insert(real.could_not(format_args!("find {}", path.display()))?),
            }
        }
        Ok(outermost(found))
    }

    fn recorded(&self) -> Result<Vec<PathBuf>> {
        let Some(record) = &self.record else { return Ok(Vec::new()) };
        let text = match fs::read_to_string(record) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.could_not(format_args!("read {}", record.display()))?,
        };
        let path = |(index, line): (usize, &str)| {
            if !line.starts_with('/') {
                let place = format!("{}:{}", record.display(), index + 1);
                let help = "each line names a path that a guest could write; fix or delete it";
                return Err(Error::outside(format!("{place} is not an absolute path")).help(help));
            }
            Ok(OsString::from_vec(percent_decode_str(line).collect()).into())
        };
        text.lines().enumerate().filter(|(_, line)| !line.is_empty()).map(path).collect()
    }

    /// How to have a path of an earlier task trusted again.
    pub(crate) fn how_to_trust(&self, hidden: &[PathBuf]) -> Option<String> {
        let record = self.record.as_deref().map(Path::display)?;
        hidden.iter().any(|path| !self.own.contains(path)).then(|| {
            format!("once you have reviewed what an earlier task left, delete its line in {record}")
        })
    }
}

fn outermost(paths: BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut sorted = Vec::from_iter(paths);
    sorted.dedup_by(|inner, outer| inner.starts_with(outer));
    sorted
}

/// What envc cannot find, a command of the same user cannot either.
fn is_out_of_reach(cause: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(cause.kind(), NotFound | NotADirectory | PermissionDenied)
}
