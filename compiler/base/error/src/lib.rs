//! The one error of locking and building: what went wrong, whose fault it is, and the fix.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The help for a file that is not the package which a lock's line names.
pub const WRONG_FILE: &str = "the lock's line and its hash are of different packages; restore the \
    lock from version control or write it again, and if that gives the same, tell the publisher";

/// Decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blame {
    /// The user's files or arguments.
    Input,
    /// The network, a mirror, the disk or the kernel.
    Outside,
}

/// What a caller may act on. No code reads an error's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Something is not in the store, and the network may not be used.
    Offline,
    /// No caller tells it from others.
    Other,
    /// A runtime ended before its guest ran, so another may be worth a try.
    GuestDidNotStart,
    /// A build step failed at this one of its commands, counted from 0.
    StepFailed { command: u16 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub blame: Blame,
    pub kind: Kind,
    pub message: String,
    /// Supporting lines, such as a script's output.
    pub details: Vec<String>,
    pub help: Option<String>,
    /// The package or repository concerned, so that the front can point at its line.
    pub subject: Option<String>,
    /// The stage of a build that failed, for the same purpose.
    pub stage: Option<u16>,
}

impl Error {
    pub fn input(message: impl Display) -> Self {
        Self::new(Blame::Input, message)
    }

    pub fn outside(message: impl Display) -> Self {
        Self::new(Blame::Outside, message)
    }

    fn new(blame: Blame, message: impl Display) -> Self {
        let (kind, message) = (Kind::Other, message.to_string());
        Self { blame, kind, message, details: Vec::new(), help: None, subject: None, stage: None }
    }

    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    pub fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    pub fn about(self, subject: impl Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the operation that an I/O error interrupted.
pub trait Context<T> {
    /// `action` completes "could not …".
    fn could_not(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn could_not(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let error = Error::outside(format!("could not {action}: {cause}"));
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error
                    .help("free some space; `envc gc` frees the store, and ENVC_STORE moves it"),
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    error.help("check that you may read and write there")
                }
                _ => error,
            }
        })
    }
}
