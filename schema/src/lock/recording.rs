//! What envc learnt by running commands through a gateway that records.

use std::fmt;

use super::line::{Line, Quoted};
use super::{LockedPackage, read_hash, read_package, write_packages};
use crate::model::{Keyword, Registry};

/// Starts each of a step's lines.
const GET: &str = "get";

/// Each goes stale on its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedRecording {
    pub of: Recorded,
    pub inputs: String,
    /// Those of a `dependencies` line. One that is no file, such as a commit, may have no hash.
    pub packages: Vec<LockedPackage>,
    /// Those that a step got.
    pub answers: Vec<LockedAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recorded {
    /// With its file's path from the repository's root.
    Dependencies(Registry, String),
    /// With its name.
    Step(String),
}

/// What a recorded step gets when it asks for one address.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct LockedAnswer {
    /// It has a name in place of a package source's address, and a hash in place of a query.
    pub address: String,
    /// The request's `Accept`, if the reply depends on it.
    pub accept: Option<String>,
    pub reply: Reply,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Reply {
    File {
        /// Its media type, if it is JSON or HTML.
        page: Option<String>,
        size: u64,
        sha256: String,
    },
    /// To an address of the same form, with no query.
    Redirect(String),
    Missing,
}

impl LockedRecording {
    pub fn new(of: Recorded, inputs: String) -> Self {
        Self { of, inputs, packages: Vec::new(), answers: Vec::new() }
    }

    /// Of every file that it names.
    pub fn hashes(&self) -> impl Iterator<Item = &str> {
        let files = self.answers.iter().filter_map(|answer| match &answer.reply {
            Reply::File { sha256, .. } => Some(sha256.as_str()),
            Reply::Redirect(_) | Reply::Missing => None,
        });
        let packages = self.packages.iter().map(|package| package.sha256.as_str());
        packages.filter(|hash| !hash.is_empty()).chain(files)
    }

    /// The first word of the lines below its own.
    pub(super) fn word(&self) -> String {
        match &self.of {
            Recorded::Dependencies(registry, _) => registry.to_string(),
            Recorded::Step(_) => GET.into(),
        }
    }

    /// How the line of a package or an address starts.
    pub fn start_of_line(&self, name: &str) -> String {
        format!("{} {}", self.word(), Quoted(name))
    }

    pub(super) fn read_head(line: &mut Line<'_>) -> Result<Self, String> {
        let name = line.text("")?;
        let of = match (line.name, Registry::from_word(&name)) {
            ("step", _) => Recorded::Step(name),
            (_, Some(registry)) => Recorded::Dependencies(registry, line.text("file")?),
            (_, None) => return Err(format!("there is no ecosystem `{name}`")),
        };
        Ok(Self::new(of, line.text("inputs")?))
    }

    pub(super) fn read_line(&mut self, line: &mut Line<'_>) -> Result<(), String> {
        if line.name != GET {
            self.packages.push(read_package(line, true)?);
            return Ok(());
        }
        let (address, accept) = (line.text("")?, line.text("accept").ok());
        let reply = match line.number("status")? {
            200 => {
                let (page, size) = (line.text("page").ok(), line.number("size")?);
                Reply::File { page, size, sha256: read_hash(line)? }
            }
            302 => Reply::Redirect(line.text("to")?),
            404 => Reply::Missing,
            _ => return Err("`status` is not 200, 302 or 404".into()),
        };
        // A reviewer could judge one of the two while a build takes the other.
        if self.answers.iter().any(|other| other.address == address && other.accept == accept) {
            return Err(format!("`{address}` is locked twice"));
        }
        self.answers.push(LockedAnswer { address, accept, reply });
        Ok(())
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.of {
            Recorded::Dependencies(registry, file) => {
                write!(f, "    dependencies \"{registry}\" file={}", Quoted(file))?;
            }
            Recorded::Step(name) => write!(f, "    step {}", Quoted(name))?,
        }
        writeln!(f, " inputs={}", Quoted(&self.inputs))?;
        write_packages(f, &self.word(), &self.packages)?;
        for LockedAnswer { address, accept, reply } in &self.answers {
            write!(f, "    {GET} {}", Quoted(address))?;
            accept.iter().try_for_each(|accept| write!(f, " accept={}", Quoted(accept)))?;
            match reply {
                Reply::File { page, size, sha256 } => {
                    write!(f, " status=200")?;
                    page.iter().try_for_each(|page| write!(f, " page={}", Quoted(page)))?;
                    writeln!(f, " size={size} sha256={}", Quoted(sha256))?;
                }
                Reply::Redirect(to) => writeln!(f, " status=302 to={}", Quoted(to))?,
                Reply::Missing => writeln!(f, " status=404")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dependencies(_, file) => write!(f, "`{file}`"),
            Self::Step(name) => write!(f, "the step `{name}`"),
        }
    }
}
