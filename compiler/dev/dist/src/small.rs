//! The small build, for systems that the full one does not run on.

use std::io;
use std::path::{Path, PathBuf};

use crate::{ARCHITECTURE, PROGRAM, VERSION, gather, save, tar_gz, zipped};

/// Writes one archive for `system`, such as `macos`, and its `SHA256SUMS`. Gives the archive's path.
pub fn write_small(
    program: &Path,
    notices: &str,
    system: &str,
    folder: &Path,
) -> io::Result<PathBuf> {
    let name = format!("envc-check-{VERSION}-{ARCHITECTURE}-{system}");
    let files = gather(program, notices)?;
    let archive = if system == "windows" {
        let path =
            |path: &str| format!("{name}/{path}{}", if path == PROGRAM { ".exe" } else { "" });
        let members = files.iter().map(|(it, bytes)| (path(it), &bytes[..]));
        (format!("{name}.zip"), zipped(members)?)
    } else {
        (format!("{name}.tar.gz"), tar_gz(&format!("{name}/"), &files)?)
    };
    let [path] = save([archive], folder)?;
    Ok(path)
}
