//! The one reader of shell text: which commands a script runs, on what, and how surely.
//!
//! Nothing is run, and no variable is evaluated unless [`Script::resolve_variables`] is asked to.

mod command;
mod downloads;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;
mod walk;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use command::{Certainty, Command, is_option, program};
pub use downloads::Downloads;
pub use words::{join, shell_quoted};
pub(crate) use words::{split, split_quoted};

/// What stands in a word for the output of other commands.
pub const SUBSTITUTION: &str = "$()";

#[derive(Debug, Default)]
pub struct Script {
    /// In the order in which they run.
    pub commands: Vec<Command>,
    /// The parts that are not shell, or are past a limit. They could do anything.
    pub unread: Vec<UnreadText>,
}

#[derive(Debug)]
pub struct UnreadText {
    /// As in [`Command::file`].
    pub file: String,
    pub text: String,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        Self::following(text, |_| None)
    }

    /// With the commands of the files that it runs, which `open` finds by the name that runs them.
    pub fn following(text: &str, mut open: impl FnMut(&str) -> Option<String>) -> Self {
        let (mut files, mut tried) = (BTreeMap::new(), BTreeSet::new());
        loop {
            let (script, known) = (Self::with_files(text, &files), files.len());
            let names = script.commands.iter().filter_map(Command::script);
            for name in names.filter(|name| tried.insert(name.to_string())) {
                files.extend(open(name).map(|text| (name.to_owned(), text)));
            }
            if files.len() == known {
                return script;
            }
        }
    }

    fn with_files(text: &str, files: &BTreeMap<String, String>) -> Self {
        // The parser recurses, so it gets a stack that fits its limits.
        let walked = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(syntax::STACK_BYTES);
            thread.spawn_scoped(scope, || walk::script(text, files.clone())).ok()?.join().ok()?
        });
        walked.unwrap_or_else(|| {
            let all = files.clone().into_iter().chain([(String::new(), text.into())]);
            let unread = all.map(|(file, text)| UnreadText { file, text }).collect();
            Self { commands: Vec::new(), unread }
        })
    }

    /// Reads a container's `command`, which may also be what follows an entrypoint's `sh` or
    /// `sh -c`.
    pub fn line_of(command: &[String]) -> String {
        match command.first() {
            Some(first) if first.starts_with('-') => format!("sh {}", join(command)),
            Some(first) if first.contains(char::is_whitespace) => first.clone(),
            _ => join(command),
        }
    }
}

impl UnreadText {
    pub fn is_too_large(&self) -> bool {
        self.text.len() > syntax::MAX_BYTES
    }

    /// Whatever could be a word in it.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let is_separator = |next: char| next.is_whitespace() || ";|&()<>'\"`".contains(next);
        let code = self.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        code.flat_map(move |line| line.split(is_separator)).filter(|word| !word.is_empty())
    }
}
