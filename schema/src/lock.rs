//! `envc.lock`: every input of a build, by SHA-256.
//!
//! The file is KDL with one node a line. It has a reader of its own because the `kdl` crate
//! needs tens of milliseconds for a large lock, more than all the rest of a check.

mod line;

use std::fmt;

use line::{Line, Quoted};

/// Pins everything in envc that affects an artifact's bytes.
pub const FORMAT: u64 = 1;
pub const FILE_NAME: &str = "envc.lock";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    pub environments: Vec<LockedEnvironment>,
}

/// One environment on one platform.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedEnvironment {
    pub name: String,
    /// The definition's file name, since the definitions in a folder share one lock.
    pub file: String,
    pub platform: String,
    /// The hash of what the definition asks for. The entry is stale when that differs.
    pub inputs: String,
    pub archives: Vec<LockedArchive>,
    pub packages: Vec<LockedPackage>,
    /// Where the entry starts in the file that it was read from, counting from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedArchive {
    /// `main`, `updates`, `security` or `repository-N`.
    pub name: String,
    pub date: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedPackage {
    pub name: String,
    pub version: String,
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
}

const RESTORE: &str = "restore the file from version control (after a merge, take either side), and run \
    `envc lock`; or start afresh with `envc lock --update`";

impl Lock {
    pub fn parse(text: &str) -> Result<Self, LockError> {
        let mut reader = Reader::default();
        let mut number = 1;
        for (index, text) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            number = index + 1;
            let read = Line::parse(text).and_then(|line| reader.take(line, number));
            read.map_err(|message| LockError { line: number, message, help: RESTORE })?;
            if let Some(format) = reader.format.filter(|format| *format != FORMAT) {
                let message = format!("the lock has format {format}, and this envc reads {FORMAT}");
                return Err(LockError { line: number, message, help: "install a newer envc" });
            }
        }
        if reader.open.is_some() || reader.format.is_none() {
            let message = "the lock ends too early".into();
            return Err(LockError { line: number, message, help: RESTORE });
        }
        Ok(reader.lock)
    }
}

impl LockError {
    /// A newer envc's lock is sound, so it must not be written over.
    pub fn is_damage(&self) -> bool {
        self.help == RESTORE
    }
}

impl LockedEnvironment {
    /// The date of the distribution's newest index.
    pub fn date(&self) -> jiff::Timestamp {
        let own = self.archives.iter().filter(|archive| !archive.name.starts_with("repository-"));
        own.map(|archive| archive.date).max().unwrap_or_default()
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
            ("environment", _, None) if line.opens_block => {
                self.promised = line.number("packages")?;
                self.open = Some(LockedEnvironment {
                    name: line.text("")?,
                    file: line.text("file")?,
                    platform: line.text("platform")?,
                    inputs: line.text("inputs")?,
                    archives: Vec::new(),
                    packages: Vec::new(),
                    line: number,
                });
            }
            ("archive", _, Some(open)) => open.archives.push(LockedArchive {
                name: line.text("")?,
                date: line.text("date")?.parse().map_err(|_| "`date` is not a time")?,
            }),
            ("deb", _, Some(open)) => {
                let package = read_package(&mut line)?;
                if !open.archives.iter().any(|archive| archive.name == package.archive) {
                    return Err(format!("there is no archive `{}`", package.archive));
                }
                if open.packages.iter().any(|other| other.name == package.name) {
                    return Err(format!("`{}` is locked twice", package.name));
                }
                open.packages.push(package);
            }
            ("}", _, Some(open)) if open.packages.len() as u64 != self.promised => {
                let (name, count) = (&open.name, open.packages.len());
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

fn read_package(line: &mut Line<'_>) -> Result<LockedPackage, String> {
    let package = LockedPackage {
        name: line.text("")?,
        version: line.text("version")?,
        archive: line.text("archive")?,
        path: line.text("path")?,
        size: line.number("size")?,
        sha256: line.text("sha256")?,
    };
    if package.sha256.len() != 64 || !package.sha256.bytes().all(|c| c.is_ascii_hexdigit()) {
        return Err("`sha256` is not 64 hexadecimal digits".into());
    }
    Ok(package)
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "// Written by `envc lock`. Commit it, and refresh it with `envc lock --update`."
        )?;
        writeln!(f, "format {FORMAT}")?;
        for entry in &self.environments {
            let [name, file, platform, inputs] =
                [&entry.name, &entry.file, &entry.platform, &entry.inputs].map(|text| Quoted(text));
            write!(f, "\nenvironment {name} file={file} platform={platform}")?;
            writeln!(f, " packages={} inputs={inputs} {{", entry.packages.len())?;
            for archive in &entry.archives {
                writeln!(f, "    archive {} date=\"{}\"", Quoted(&archive.name), archive.date)?;
            }
            for LockedPackage { name, version, archive, path, size, sha256 } in &entry.packages {
                let [name, version, archive, path, sha256] =
                    [name, version, archive, path, sha256].map(|text| Quoted(text));
                write!(f, "    deb {name} version={version} archive={archive}")?;
                writeln!(f, " path={path} size={size} sha256={sha256}")?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Lock {
        let package = LockedPackage {
            name: "g++".into(),
            version: "4:14.2.0-1".into(),
            archive: "main".into(),
            path: "pool//odd \"name\"\\\n\u{202e}.deb".into(),
            size: 1344,
            sha256: "ab".repeat(32),
        };
        let date = "2026-11-21T09:15:44Z".parse().unwrap();
        let entry = LockedEnvironment {
            name: "agent".into(),
            file: "my env.envc.kdl".into(),
            platform: "linux/amd64".into(),
            inputs: "sha256:00".into(),
            archives: vec![LockedArchive { name: "main".into(), date }],
            packages: vec![package],
            line: 4,
        };
        Lock { environments: vec![entry] }
    }

    #[test]
    fn what_is_written_is_kdl_and_reads_back() {
        let text = sample().to_string();
        assert_eq!(text.parse::<kdl::KdlDocument>().unwrap().nodes().len(), 2);
        assert_eq!(Lock::parse(&text), Ok(sample()));
        let saved_on_windows = format!("\u{feff}{}", text.replace('\n', " // note\r\n"));
        assert_eq!(Lock::parse(&saved_on_windows), Ok(sample()));
    }

    #[test]
    fn damage_is_named_with_its_line() {
        let text = sample().to_string();
        for (from, to, line, message) in [
            ("}\n", "", 6, "ends too early"),
            ("    deb", "<<<<<<< HEAD\n    deb", 6, "merge conflict"),
            ("size=1344", "size=big", 6, "`size` is not a number"),
            ("size=1344", "size=1 url=\"x\"", 6, "`url`"),
            ("abab\"", "ab\"", 6, "64 hexadecimal"),
            ("archive=\"main\"", "archive=\"other\"", 6, "no archive `other`"),
            ("    deb", "//", 7, "should have 1 packages, not 0"),
            ("format 1", "format 2", 2, "has format 2"),
        ] {
            let error = Lock::parse(&text.replace(from, to)).unwrap_err();
            assert!(error.message.contains(message), "{error:?}");
            assert_eq!((error.line, error.is_damage()), (line, to != "format 2"), "{error:?}");
        }
    }

    #[test]
    fn no_prefix_of_a_lock_reads_as_fewer_packages() {
        let text = sample().to_string();
        for (end, _) in text.char_indices() {
            if let Ok(lock) = Lock::parse(&text[..end]) {
                assert!(lock.environments.is_empty() || lock == sample());
            }
        }
    }
}
