//! Output, and how the program ends.

use std::env;
use std::io::{self, IsTerminal, Write};

use envc_report::Human;
use envc_schema::model::Severity;
use envc_schema::{Problem, Sources};

/// The exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    /// Findings that fail the check, or a difference.
    Findings = 1,
    /// Invalid input or usage.
    Invalid = 2,
    /// A failure of the network, the disk or a runtime.
    Outside = 3,
}

/// Renders for `stream`, in colour if it is a terminal that wants it.
pub(crate) fn human<'a>(stream: &impl IsTerminal, sources: &'a Sources) -> Human<'a> {
    let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|name| name == "dumb");
    Human::new(sources, stream.is_terminal() && !is_declined)
}

/// Writes a result to standard output, and gives `exit` unless that fails.
/// A reader that has gone away is no failure, and must not change the verdict.
pub(crate) fn print(text: &str, exit: Exit) -> Exit {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let problem = Problem::new(format!("cannot write the output: {error}"));
            fail(&problem, &Sources::default(), Exit::Outside)
        }
        _ => exit,
    }
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub(crate) fn tell(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Reports an error in the style of a finding, and gives `exit`.
pub(crate) fn fail(problem: &Problem, sources: &Sources, exit: Exit) -> Exit {
    tell(&human(&io::stderr(), sources).problem(Severity::Error, problem, &[]));
    exit
}

pub(crate) fn warn(problem: &Problem, sources: &Sources) {
    tell(&human(&io::stderr(), sources).problem(Severity::Warning, problem, &[]));
}

/// One line of progress.
pub(crate) fn status(verb: &str, text: impl std::fmt::Display) {
    tell(&format!("{verb:>12} {}\n", envc_report::printable(&text.to_string())));
}

pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The words of `text` in lower case, with `-` between them.
pub(crate) fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_lowercase()
}
