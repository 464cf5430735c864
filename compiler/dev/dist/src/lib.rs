//! Packs a built envc as a tarball, a .deb and a wheel. The same program gives the same bytes.

mod deb;
mod small;
mod wheel;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};
pub use small::write_small;
use zip::write::SimpleFileOptions;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ARCHITECTURE: &str = std::env::consts::ARCH;
const SUMMARY: &str = "Compiler and policy linter for coding agents' environments";
const PROGRAM: &str = "bin/envc";
const LICENCES: &str = "share/doc/envc/copyright";
/// 2000-01-01.
const TIME: u64 = 946_684_800;

/// Each file's content, by its path from a prefix such as `/usr`.
type Files = BTreeMap<String, Vec<u8>>;

/// Writes the packages and their `SHA256SUMS`, and gives the packages' paths. `notices` are the
/// licences of what is linked into `program`.
pub fn write(program: &Path, notices: &str, folder: &Path) -> io::Result<[PathBuf; 3]> {
    let mut files = gather(program, notices)?;
    files.append(&mut extras(program)?);
    let name = format!("envc-{VERSION}-{ARCHITECTURE}-linux");
    let tarball = (format!("{name}.tar.gz"), tar_gz(&format!("{name}/"), &files)?);
    save([tarball, deb::pack(&files)?, wheel::pack(&files)?], folder)
}

fn save<const N: usize>(
    packages: [(String, Vec<u8>); N],
    folder: &Path,
) -> io::Result<[PathBuf; N]> {
    fs::create_dir_all(folder)?;
    let mut sums = String::new();
    for (name, bytes) in &packages {
        fs::write(folder.join(name), bytes)?;
        sums += &format!("{}  {name}\n", hex::encode(Sha256::digest(bytes)));
    }
    fs::write(folder.join("SHA256SUMS"), sums)?;
    Ok(packages.map(|(name, _)| folder.join(name)))
}

/// What every build comes with.
fn gather(program: &Path, notices: &str) -> io::Result<Files> {
    let mut files = Files::from([
        (PROGRAM.into(), fs::read(program)?),
        (LICENCES.into(), format!("{}{notices}", include_str!("../../../../LICENSE")).into()),
    ]);
    for (shell, path) in [
        ("bash", "share/bash-completion/completions/envc"),
        ("fish", "share/fish/vendor_completions.d/envc.fish"),
        ("zsh", "share/zsh/vendor-completions/_envc"),
    ] {
        files.insert(path.into(), output(Command::new(program).args(["completions", shell]))?);
    }
    Ok(files)
}

/// What only the full build comes with.
fn extras(program: &Path) -> io::Result<Files> {
    let mut files =
        Files::from([("share/envc/apparmor".into(), include_bytes!("../files/apparmor").into())]);
    let pages = tempfile::tempdir()?;
    output(Command::new(program).arg("man-pages").arg(pages.path()))?;
    for page in fs::read_dir(pages.path())? {
        let page = page?;
        let path = format!("share/man/man1/{}.gz", page.file_name().display());
        files.insert(path, gzip(&fs::read(page.path())?)?);
    }
    Ok(files)
}

pub fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.stderr(std::process::Stdio::inherit()).output()?;
    let failed = || io::Error::other(format!("{command:?} failed"));
    output.status.success().then_some(output.stdout).ok_or_else(failed)
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes)?;
    encoder.finish()
}

fn mode(bytes: &[u8]) -> u32 {
    // Linux's programs, macOS's, and scripts.
    let starts: [&[u8]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"#!"];
    if starts.iter().any(|start| bytes.starts_with(start)) { 0o755 } else { 0o644 }
}

fn zipped<'a>(members: impl Iterator<Item = (String, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, bytes) in members {
        let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        zip.start_file(path, options.unix_permissions(mode(bytes)))?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}

/// With each folder before its files, as dpkg needs.
fn tar_gz(prefix: &str, files: &Files) -> io::Result<Vec<u8>> {
    let (mut tar, mut folders) = (tar::Builder::new(Vec::new()), BTreeSet::new());
    let mut add = |path: &str, kind, mode, bytes: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(TIME);
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, path, bytes)
    };
    for (path, bytes) in files {
        let path = format!("{prefix}{path}");
        for (end, _) in path.match_indices('/') {
            if folders.insert(path[..end].to_owned()) {
                add(&path[..=end], tar::EntryType::Directory, 0o755, &[])?;
            }
        }
        add(&path, tar::EntryType::Regular, mode(bytes), bytes)?;
    }
    gzip(&tar.into_inner()?)
}
