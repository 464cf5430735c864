//! Output, and how the program ends.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::{env, fmt};

use envc::{Failure, FailureKind, Reporter};
use envc_error::Error;
use envc_report::Human;
use envc_schema::model::Severity;
use envc_schema::{Problem, Sources};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{format, layer, time};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Success,
    /// Findings that fail the check, or a difference.
    Findings,
    /// Invalid input or usage.
    Invalid,
    /// A failure of the network, the disk or a runtime.
    Outside,
    /// That of a task's command.
    #[cfg(all(feature = "full", target_os = "linux"))]
    Task(i32),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Findings => 1,
            Exit::Invalid => 2,
            Exit::Outside => 3,
            #[cfg(all(feature = "full", target_os = "linux"))]
            Exit::Task(code) => code as u8,
        })
    }
}

/// Reports on standard error.
pub(crate) struct Terminal;

impl Reporter for Terminal {
    fn status(&self, verb: &str, text: &dyn fmt::Display) {
        tell(&format!("{verb:>12} {}\n", envc_report::printable(&text.to_string())));
    }

    fn warning(&self, problem: &Problem, sources: &Sources) {
        tell(&human(&io::stderr(), sources).problem(Severity::Warning, problem, &[]));
    }
}

/// Shows envc's own events. Those of other crates could hold an address with a login.
pub(crate) fn trace() {
    let printable = format::debug_fn(|out, _, value| {
        out.write_str(&envc_report::printable(&format!("{value:?}")))
    });
    let lines = layer().fmt_fields(printable).with_timer(time::uptime()).with_target(false);
    let lines = lines.with_writer(|| TraceOutput).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("envc", Level::DEBUG))
        .init();
}

/// Gets one whole event at a time.
struct TraceOutput;

impl Write for TraceOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        tell(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
    print_bytes(text.as_bytes(), exit)
}

/// The same for what need not be text.
pub(crate) fn print_bytes(bytes: &[u8], exit: Exit) -> Exit {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(&Error::outside(format!("cannot write the output: {error}")).into())
        }
        _ => exit,
    }
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub(crate) fn tell(text: &str) {
    #[cfg(all(feature = "full", target_os = "linux"))]
    let text =
        &if envc_runner::is_stderr_raw() { text.replace('\n', "\r\n") } else { text.to_owned() };
    _ = io::stderr().write_all(text.as_bytes());
}

/// Reports a failure, and gives its exit code.
pub(crate) fn fail(failure: &Failure) -> Exit {
    let none = Sources::default();
    tell(&failure.render(&human(&io::stderr(), failure.sources.as_deref().unwrap_or(&none))));
    if failure.kind == FailureKind::Refused && !failure.findings.is_empty() {
        tell("Stopped. Fix each error, or `waive` it with a reason.\n");
    }
    match failure.kind {
        FailureKind::Refused => Exit::Findings,
        FailureKind::Input => Exit::Invalid,
        FailureKind::Outside => Exit::Outside,
    }
}
