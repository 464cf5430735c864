//! `envc.lock`: every input of a build, by SHA-256.
//!
//! The file is KDL with one node a line. It has a reader of its own because the `kdl` crate
//! needs tens of milliseconds for a large lock, more than all the rest of a check.

mod line;
mod recording;
mod release;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use line::{Line, Quoted};
pub use recording::{LockedAnswer, LockedRecording, Recorded, Reply};
pub(crate) use release::hash;
pub use release::{LockedImport, Release, Signers};

use crate::model::Registry;

/// That of a new lock. A format pins everything in envc that affects an artifact's bytes.
pub const FORMAT: u64 = 2;
pub const FILE_NAME: &str = "envc.lock";
/// In bytes. It holds for a project's own lock files too.
pub const LARGEST_LOCK: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub format: u64,
    pub imports: Vec<LockedImport>,
    pub environments: Vec<LockedEnvironment>,
}

impl Default for Lock {
    fn default() -> Self {
        Self { format: FORMAT, imports: Vec::new(), environments: Vec::new() }
    }
}

/// The debs that boot a VM. They are no part of the image.
pub const BOOT: &str = "boot";

/// The words that start a package's line.
fn kinds() -> impl Iterator<Item = &'static str> {
    Registry::all().filter_map(|registry| registry.row().lock_kind).chain([BOOT])
}

/// One environment on one platform.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockedEnvironment {
    pub name: String,
    /// The definition's file name, since the definitions in a folder share one lock.
    pub file: String,
    pub platform: String,
    /// The hash of the base and the debs that the definition asks for. They are stale when that
    /// differs.
    pub inputs: String,
    pub base: Option<LockedBase>,
    pub archives: Vec<LockedArchive>,
    pub packages: Vec<LockedPackage>,
    /// By their kind: an ecosystem's `lock_kind` other than `deb`, or [`BOOT`].
    pub sources: BTreeMap<String, LockedSource>,
    /// They come last in the file.
    pub recordings: Vec<LockedRecording>,
    /// Where the entry starts in the file that it was read from, counting from 1.
    pub line: usize,
}

/// The image that `from` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedBase {
    pub reference: String,
    /// When it says that it was made.
    pub date: jiff::Timestamp,
    /// Its release of Debian or Ubuntu, if `apt` builds on it.
    pub suite: Option<String>,
    /// Of this platform's manifest, like the hash.
    pub size: u64,
    pub sha256: String,
}

/// The packages of one kind. Each kind goes stale on its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockedSource {
    pub inputs: String,
    /// Of the index, for debs that were locked apart from the image's.
    pub date: Option<jiff::Timestamp>,
    pub packages: Vec<LockedPackage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedArchive {
    /// `main`, `updates`, `security` or `repository-N`.
    pub name: String,
    pub date: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LockedPackage {
    pub name: String,
    pub version: String,
    /// A deb's archive, a conda package's subdirectory, or the tool that needs the package.
    pub archive: String,
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LockError {
    pub line: usize,
    pub message: String,
    pub help: &'static str,
    is_newer: bool,
}

const RESTORE: &str = "restore the file from version control (after a merge, take either side), and run \
    `envc lock`; or start afresh with `envc lock --update`";

impl Lock {
    pub fn parse(text: &str) -> Result<Self, LockError> {
        let damaged = |line, message| LockError { line, message, help: RESTORE, is_newer: false };
        let mut reader = Reader::default();
        let mut number = 1;
        for (index, text) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            number = index + 1;
            let read = Line::parse(text).and_then(|line| reader.take(line, number));
            read.map_err(|message| damaged(number, message))?;
            if let Some(format) = reader.format.filter(|format| !(1..=FORMAT).contains(format)) {
                let message =
                    format!("the lock has format {format}, and this envc reads up to {FORMAT}");
                let help = "install a newer envc";
                return Err(LockError { line: number, message, help, is_newer: true });
            }
        }
        match reader.format.filter(|_| reader.open.is_none()) {
            Some(format) => Ok(Self { format, ..reader.lock }),
            None => Err(damaged(number, "the lock ends too early".into())),
        }
    }
}

impl LockError {
    /// A newer envc's lock is sound, so it must not be written over.
    pub fn is_damage(&self) -> bool {
        !self.is_newer
    }
}

impl LockedEnvironment {
    fn key(&self) -> [&str; 3] {
        [&self.name, &self.file, &self.platform]
    }

    /// The date of the distribution's newest index, or else of the base image.
    pub fn date(&self) -> jiff::Timestamp {
        let own = self.archives.iter().filter(|archive| !archive.name.starts_with("repository-"));
        let base = self.base.as_ref().map(|base| base.date);
        own.map(|archive| archive.date).max().or(base).unwrap_or_default()
    }

    pub fn packages_of(&self, kind: &str) -> &[LockedPackage] {
        match kind {
            "deb" => &self.packages,
            _ => self.sources.get(kind).map_or(&[], |source| &source.packages),
        }
    }

    pub fn recording(&self, of: &Recorded) -> Option<&LockedRecording> {
        self.recordings.iter().find(|recording| recording.of == *of)
    }

    /// How many packages and recorded lines it has.
    pub fn count(&self) -> usize {
        let recorded = self.recordings.iter().map(|it| it.packages.len() + it.answers.len());
        self.all_packages().count() + recorded.sum::<usize>()
    }

    /// Every package but the recorded ones, with its kind.
    pub fn all_packages(&self) -> impl Iterator<Item = (&'static str, &LockedPackage)> {
        kinds().flat_map(|kind| self.packages_of(kind).iter().map(move |package| (kind, package)))
    }
}

#[derive(Default)]
struct Reader {
    format: Option<u64>,
    open: Option<LockedEnvironment>,
    /// How many packages the open entry says that it has. A merge can lose a line unseen.
    promised: u64,
    lock: Lock,
}

impl Reader {
    fn take(&mut self, line: Option<Line<'_>>, number: usize) -> Result<(), String> {
        let Some(mut line) = line else { return Ok(()) };
        match (line.name, self.format, &mut self.open) {
            ("format", None, _) => self.format = Some(line.number("")?),
            (_, None, _) => return Err("the lock does not start with `format`".into()),
            ("import", _, None) => {
                let pin = LockedImport::read(&mut line)?;
                if self.lock.imports.iter().any(|other| other.source == pin.source) {
                    return Err(format!("`{}` is locked twice", pin.source));
                }
                self.lock.imports.push(pin);
            }
            ("environment", _, None) if line.opens_block => {
                self.promised = line.number("packages")?;
                let entry = LockedEnvironment {
                    name: line.text("")?,
                    file: line.text("file")?,
                    platform: line.text("platform")?,
                    inputs: line.text("inputs")?,
                    line: number,
                    ..LockedEnvironment::default()
                };
                // A check could judge one of the two while a build takes the other.
                if self.lock.environments.iter().any(|other| other.key() == entry.key()) {
                    return Err(format!("`{}` is locked twice for {}", entry.name, entry.platform));
                }
                self.open = Some(entry);
            }
            ("dependencies" | "step", _, Some(open)) => {
                let recording = LockedRecording::read_head(&mut line)?;
                if open.recording(&recording.of).is_some() {
                    return Err(format!("{} is locked twice", recording.of));
                }
                open.recordings.push(recording);
            }
            (word, _, Some(open)) if word != "}" && !open.recordings.is_empty() => {
                let last = open.recordings.last_mut().filter(|last| last.word() == word);
                last.ok_or_else(|| format!("`{word}` does not belong here"))?
                    .read_line(&mut line)?;
            }
            ("base", _, Some(open)) if open.base.is_none() => {
                open.base = Some(LockedBase {
                    reference: line.text("")?,
                    date: line.text("date")?.parse().map_err(|_| "`date` is not a time")?,
                    suite: line.text("suite").ok(),
                    size: line.number("size")?,
                    sha256: read_hash(&mut line)?,
                });
            }
            ("source", _, Some(open)) => {
                let (kind, inputs) = (line.text("")?, line.text("inputs")?);
                let is_known = kind != "deb" && kinds().any(|known| known == kind);
                if !is_known || open.sources.contains_key(&kind) {
                    return Err(format!("the source `{kind}` does not belong here"));
                }
                let date = line.text("date").ok().map(|text| text.parse()).transpose();
                let date = date.map_err(|_| "`date` is not a time")?;
                open.sources.insert(kind, LockedSource { inputs, date, packages: Vec::new() });
            }
            (kind, _, Some(open)) if open.sources.contains_key(kind) => {
                let package = read_package(&mut line, false)?;
                open.sources.entry(kind.into()).or_default().packages.push(package);
            }
            ("archive", _, Some(open)) => {
                let name = line.text("")?;
                if open.archives.iter().any(|other| other.name == name) {
                    return Err(format!("the archive `{name}` is given twice"));
                }
                let date = line.text("date")?.parse().map_err(|_| "`date` is not a time")?;
                open.archives.push(LockedArchive { name, date });
            }
            ("deb", _, Some(open)) => {
                let package = read_package(&mut line, false)?;
                if !open.archives.iter().any(|archive| archive.name == package.archive) {
                    return Err(format!("there is no archive `{}`", package.archive));
                }
                if open.packages.iter().any(|other| other.name == package.name) {
                    return Err(format!("`{}` is locked twice", package.name));
                }
                open.packages.push(package);
            }
            ("}", _, Some(open)) if open.count() as u64 != self.promised => {
                let (name, count) = (&open.name, open.count());
                return Err(format!(
                    "`{name}` should have {} packages, not {count}",
                    self.promised
                ));
            }
            ("}", _, Some(_)) => self.lock.environments.extend(self.open.take()),
            (name, ..) => return Err(format!("`{name}` does not belong here")),
        }
        line.finish()
    }
}

fn read_package(line: &mut Line<'_>, may_lack_hash: bool) -> Result<LockedPackage, String> {
    Ok(LockedPackage {
        name: line.text("")?,
        version: line.text("version")?,
        archive: line.text("archive")?,
        path: line.text("path")?,
        size: line.number("size")?,
        sha256: match line.text("sha256")? {
            hash if hash.is_empty() && may_lack_hash => hash,
            hash => valid_hash(hash)?,
        },
    })
}

fn read_hash(line: &mut Line<'_>) -> Result<String, String> {
    valid_hash(line.text("sha256")?)
}

fn valid_hash(hash: String) -> Result<String, String> {
    let is_valid = hash.len() == 64 && hash.bytes().all(|c| c.is_ascii_hexdigit());
    if is_valid { Ok(hash) } else { Err("`sha256` is not 64 hexadecimal digits".into()) }
}

fn write_packages(f: &mut fmt::Formatter<'_>, kind: &str, all: &[LockedPackage]) -> fmt::Result {
    for LockedPackage { name, version, archive, path, size, sha256 } in all {
        let [name, version, archive, path, sha256] =
            [name, version, archive, path, sha256].map(|text| Quoted(text));
        write!(f, "    {kind} {name} version={version} archive={archive}")?;
        writeln!(f, " path={path} size={size} sha256={sha256}")?;
    }
    Ok(())
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "// Written by `envc lock`. Commit it, and refresh it with `envc lock --update`."
        )?;
        writeln!(f, "format {}", self.format)?;
        self.imports.iter().try_for_each(|pin| pin.write(f))?;
        for entry in &self.environments {
            let [name, file, platform, inputs] =
                [&entry.name, &entry.file, &entry.platform, &entry.inputs].map(|text| Quoted(text));
            write!(f, "\nenvironment {name} file={file} platform={platform}")?;
            writeln!(f, " packages={} inputs={inputs} {{", entry.count())?;
            if let Some(LockedBase { reference, date, suite, size, sha256 }) = &entry.base {
                write!(f, "    base {} date=\"{date}\"", Quoted(reference))?;
                suite.iter().try_for_each(|suite| write!(f, " suite={}", Quoted(suite)))?;
                writeln!(f, " size={size} sha256={}", Quoted(sha256))?;
            }
            for archive in &entry.archives {
                writeln!(f, "    archive {} date=\"{}\"", Quoted(&archive.name), archive.date)?;
            }
            write_packages(f, "deb", &entry.packages)?;
            for (kind, LockedSource { inputs, date, packages }) in &entry.sources {
                write!(f, "    source {}", Quoted(kind))?;
                date.iter().try_for_each(|date| write!(f, " date=\"{date}\""))?;
                writeln!(f, " inputs={}", Quoted(inputs))?;
                write_packages(f, kind, packages)?;
            }
            entry.recordings.iter().try_for_each(|recording| recording.write(f))?;
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
