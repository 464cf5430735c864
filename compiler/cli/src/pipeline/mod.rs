//! What `lock` and `build` do with a definition once it has been read.

#[cfg(target_os = "linux")]
pub(crate) mod building;
mod lock_file;
pub(crate) mod locking;
pub(crate) mod machine;
pub(crate) mod request;
#[cfg(target_os = "linux")]
pub(crate) mod worker;

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use envc_error::{Blame, Error};
use envc_schema::Problem;
use envc_schema::model::Environment;

/// A definition, and the environments of it that a command is about.
pub(crate) struct Subject<'a> {
    path: &'a Path,
    names: Vec<&'a str>,
    pub(crate) chosen: Vec<&'a Environment>,
}

pub(crate) enum Failure {
    /// The user's files or arguments are wrong.
    Mistakes(Vec<Problem>),
    Outside(Problem),
}

impl<'a> Subject<'a> {
    /// All of `environments`, unless one is named.
    pub(crate) fn new(path: &'a Path, environments: &'a [Environment], name: Option<&str>) -> Result<Self, Failure> {
        let names: Vec<_> = environments.iter().map(|each| each.name.as_str()).collect();
        let chosen: Vec<_> = environments.iter().filter(|each| name.is_none_or(|name| *each.name == name)).collect();
        if !chosen.is_empty() {
            return Ok(Self { path, names, chosen });
        }
        let path = path.display();
        Err(match name.filter(|_| !names.is_empty()) {
            Some(name) => Error::input(format!("{path} has no environment `{name}`")).help(format!("it has: {}", names.join(", "))),
            None => Error::input(format!("{path} has only templates")).help("name a file that has an `environment`"),
        }
        .into())
    }
}

impl Failure {
    /// Points at the line of `environment` that the error is about, if there is one.
    pub(crate) fn in_environment(error: Error, environment: &Environment) -> Self {
        let span = error.subject.as_deref().and_then(|subject| request::place_of(subject, environment));
        Self::at(error, span)
    }

    fn at(error: Error, span: Option<envc_schema::Span>) -> Self {
        let problem = Problem { span, help: error.help, ..Problem::new(error.message + &error.details.join("\n")) };
        match error.blame {
            Blame::Input => Self::Mistakes(vec![problem]),
            Blame::Outside => Self::Outside(problem),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::at(error, None)
    }
}

pub(crate) fn status(verb: &str, text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{verb:>12} {text}");
}

pub(crate) fn warn(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "warning: {text}");
}
