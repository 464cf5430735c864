//! Reads the files of one definition, within limits, and collects what is wrong with them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::text::{self, Lookup, Text};
use crate::model::{Anchor, HostPath, Unread};
use crate::{FileId, FileKind, Loader, Problem, Sources, Span, Spanned, decode};

pub(super) const MAX_BYTES: usize = 1 << 20;
/// All text, counted again wherever a variable, `extends` or a shared file repeats it.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

pub(super) struct FileReader<'a> {
    pub loader: &'a Loader<'a>,
    sources: &'a mut Sources,
    pub problems: Vec<Problem>,
    pub files: Vec<FileId>,
    /// Every path that was asked for, whether or not it exists.
    pub inputs: BTreeSet<HostPath>,
    opened: BTreeMap<HostPath, File>,
    spent: usize,
}

/// A file that findings may point into.
#[derive(Clone)]
pub(super) struct File {
    pub id: FileId,
    pub path: HostPath,
    pub text: Rc<str>,
}

/// Why a file was not read.
pub(super) enum ReadFailure {
    Missing,
    Outside,
    Unreadable(io::Error),
    TooLarge,
    /// With the text before the fault.
    Undecodable(String),
}

impl<'a> FileReader<'a> {
    pub(super) fn new(loader: &'a Loader<'a>, sources: &'a mut Sources) -> Self {
        let (problems, files, inputs, opened) = Default::default();
        Self { loader, sources, problems, files, inputs, opened, spent: 0 }
    }

    /// Opens the file that is being checked, which must be readable.
    pub(super) fn open_named(&mut self, path: &Path) -> Option<File> {
        let place = self.loader.repository.host_path(path);
        self.inputs.insert(place.clone());
        let text = match place.anchor {
            Anchor::Repository => self.read(&place),
            _ => self.read_native(path),
        };
        let text = text.inspect_err(|absent| self.refuse_file(path, absent)).ok()?;
        Some(self.add(path, place, text))
    }

    /// Opens a file that another names. One that is there and is past a limit is also a problem.
    pub(super) fn open(&mut self, path: &HostPath) -> Result<File, ReadFailure> {
        if let Some(file) = self.opened.get(path) {
            return Ok(file.clone());
        }
        let text = self.read(path);
        let native = self.native(path).ok_or(ReadFailure::Outside)?;
        if let Err(absent @ (ReadFailure::TooLarge | ReadFailure::Undecodable(_))) = &text {
            self.refuse_file(&native, absent);
        }
        Ok(self.add(&native, path.clone(), text?))
    }

    /// Opens the `what` that another file names, or adds to `unread` why not.
    pub(super) fn open_as(
        &mut self,
        what: &str,
        path: &Spanned<HostPath>,
        unread: &mut Vec<Spanned<Unread>>,
    ) -> Option<File> {
        self.open(path).map_err(|why| unread.push(path.span.with(why.unread(what, path)))).ok()
    }

    /// The text of a file that no report may quote.
    pub(super) fn read(&mut self, path: &HostPath) -> Result<String, ReadFailure> {
        self.inputs.insert(path.clone());
        // Mistakes are shown with their lines, so a path must not lead to some private file.
        let real = self.native(path).and_then(|path| self.loader.repository.resolve_inside(&path));
        self.read_native(&real.ok_or(ReadFailure::Outside)?)
    }

    pub(super) fn exists(&self, path: &HostPath) -> bool {
        self.native(path).is_some_and(|path| self.loader.repository.files.kind(&path).is_some())
    }

    pub(super) fn is_folder(&self, path: &HostPath) -> bool {
        let kind = self.native(path).and_then(|path| self.loader.repository.files.kind(&path));
        kind == Some(FileKind::Directory)
    }

    fn native(&self, path: &HostPath) -> Option<PathBuf> {
        let mut native = self.loader.repository.root.clone();
        native.extend(&path.parts);
        (!path.is_outside_repository()).then_some(native)
    }

    pub(super) fn refuse(&mut self, span: Span, message: impl Into<String>, help: &str) {
        self.problems.push(Problem::at(span, message).help(help));
    }

    /// Refuses something that the reading cannot go on from.
    pub(super) fn stop<T>(&mut self, span: Span, message: &str, help: &str) -> Option<T> {
        self.refuse(span, message, help);
        None
    }

    /// Keeps a parser's problem, if it has one.
    pub(super) fn accept<T>(&mut self, parsed: Result<T, Problem>) -> Option<T> {
        parsed.map_err(|problem| self.problems.push(problem)).ok()
    }

    /// Counts work that the input multiplies. `None` once there has been too much.
    pub(super) fn spend(&mut self, bytes: usize, span: Span) -> Option<()> {
        let was_within = self.spent <= MAX_EXPANDED_BYTES;
        self.spent = self.spent.saturating_add(bytes);
        if was_within && self.spent > MAX_EXPANDED_BYTES {
            self.refuse(span, "this definition expands to more than 64 MiB", "repeat less of it");
        }
        (self.spent <= MAX_EXPANDED_BYTES).then_some(())
    }

    /// Replaces `$NAME` and `${NAME…}`. `None` past a limit.
    pub(super) fn expand(&mut self, written: &str, span: Span, lookup: Lookup) -> Option<Text> {
        self.spend(0, span)?;
        // A value costs its copy even where it is only tested.
        let copied = Cell::new(0);
        let text = text::expand(written, &|name| {
            let value = (copied.get() <= MAX_EXPANDED_BYTES).then(|| lookup(name))??;
            copied.set(copied.get() + value.weight());
            Some(value)
        });
        let text =
            text.map_err(|limit| self.refuse(span, limit, "use fewer variables here")).ok()?;
        self.spend(text.weight().max(copied.get()), span).map(|()| text)
    }

    fn read_native(&self, path: &Path) -> Result<String, ReadFailure> {
        match self.loader.repository.files.read(path, MAX_BYTES + 1) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ReadFailure::Missing),
            Err(error) => Err(ReadFailure::Unreadable(error)),
            Ok(bytes) if bytes.len() > MAX_BYTES => Err(ReadFailure::TooLarge),
            Ok(bytes) => decode(&bytes).map_err(ReadFailure::Undecodable),
        }
    }

    fn add(&mut self, native: &Path, path: HostPath, text: String) -> File {
        let file = File { text: text.as_str().into(), id: self.sources.add(native, text), path };
        self.files.push(file.id);
        self.opened.insert(file.path.clone(), file.clone());
        file
    }

    fn refuse_file(&mut self, path: &Path, absent: &ReadFailure) {
        let before =
            if let ReadFailure::Undecodable(before) = absent { before.as_str() } else { "" };
        let span = Span::new(self.sources.add(path, before.into()), before.len()..before.len());
        let help = if let ReadFailure::Missing = absent { "check the path" } else { absent.help() };
        self.refuse(span, format!("this file {}", absent.reason()), help);
    }
}

impl File {
    pub(super) fn folder(&self) -> HostPath {
        self.path.join("..")
    }

    /// Parsers and viewers disagree on these, so a comment could hide a setting from one of them.
    pub(super) fn refuse_controls(&self) -> Result<(), Problem> {
        let is_refused = |next: char| match next {
            '\t' | '\n' => false,
            '\u{2028}' | '\u{2029}' | '\u{FFFE}' | '\u{FFFF}' => true,
            _ => next.is_control(),
        };
        let Some((at, found)) = self.text.match_indices(is_refused).next() else { return Ok(()) };
        let message = format!("programs disagree on what `{}` means", found.escape_default());
        Err(Problem::at(Span::new(self.id, at..at + found.len()), message)
            .help("remove this character, or write it as an escape"))
    }

    pub(super) fn whole(&self) -> Span {
        Span::new(self.id, 0..self.text.len())
    }
}

impl ReadFailure {
    pub(super) fn unread(&self, what: &str, path: &HostPath) -> Unread {
        let message = format!("the {what} `{path}` {}", self.reason());
        Unread { message, subject: path.to_string(), help: self.help().into() }
    }

    fn reason(&self) -> String {
        match self {
            Self::Missing => "does not exist".into(),
            Self::Outside => "does not stay inside the repository".into(),
            Self::Unreadable(error) => format!("cannot be read: {error}"),
            Self::TooLarge => "is larger than 1 MiB".into(),
            Self::Undecodable(_) => "is neither UTF-8 nor UTF-16".into(),
        }
    }

    fn help(&self) -> &'static str {
        match self {
            Self::Missing => "add the file, or check in a checkout that has it",
            Self::Outside => "keep a copy in the repository, and name that",
            Self::Unreadable(_) => "check the path and its permissions",
            Self::TooLarge => "split it into smaller files",
            Self::Undecodable(_) => "save the file as UTF-8",
        }
    }
}
