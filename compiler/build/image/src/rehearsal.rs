//! Commands that run on an image only so that their downloads can be recorded.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::Blob;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Kind};
use crate::{STEP_INPUTS, Step, Tree};

/// Where the commands can leave a result.
pub const REHEARSAL_OUTPUT: &str = "/envc-build/output";
const LARGEST_OUTPUT: u64 = 256 << 20;

/// What its commands change is never read, and becomes no layer.
#[derive(Serialize, Deserialize)]
pub struct Rehearsal {
    /// Completes "… failed".
    pub title: String,
    pub step: Step,
    /// More inputs, which are too many to go through the store: each one's path from the
    /// repository's root, and its place on this machine.
    pub files: Vec<(String, PathBuf)>,
}

impl Rehearsal {
    /// Gives the content of [`REHEARSAL_OUTPUT`], if that was written.
    pub(crate) fn run(&self, tree: &Tree) -> Result<Option<Blob>> {
        self.files.iter().try_for_each(|(name, source)| place(tree, name, source))?;
        self.step.perform(tree, &self.title)?;
        let Some(mut file) = tree.file(REHEARSAL_OUTPUT) else { return Ok(None) };
        if file.metadata().could_not("read the built tree")?.len() > LARGEST_OUTPUT {
            return Err(Error::outside(format!("{} gave a result of over 256 MiB", self.title)));
        }
        let mut writer = tree.fetcher().store().writer()?;
        io::copy(&mut file, &mut writer).could_not("write to the store")?;
        writer.commit().map(Some)
    }
}

fn place(tree: &Tree, name: &str, source: &Path) -> Result<()> {
    let action = format!("read {}", source.display());
    let found = fs::symlink_metadata(source).could_not(&action)?;
    let mtime = found.mtime().max(0).cast_unsigned();
    let entry = |kind| Entry { mtime, ..Entry::new(Path::new(STEP_INPUTS).join(name), kind) };
    if found.is_symlink() {
        let target = fs::read_link(source).could_not(&action)?.into_os_string().into_vec();
        return tree.place("", &entry(Kind::Symlink(target)), io::empty());
    }
    // Folders are made for the files in them, and git holds nothing else.
    if !found.is_file() {
        return Ok(());
    }
    let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
    let file = File::open(source).could_not(&action)?;
    tree.place("", &Entry { mode, ..entry(Kind::File { size: found.len() }) }, file)
}
