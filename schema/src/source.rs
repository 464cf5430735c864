//! The texts that were read, and places in them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

/// One file in [`Sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId(usize);

/// A range of bytes in a file's decoded text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub file: FileId,
    pub start: usize,
    pub end: usize,
    /// The `use` that brought this text into an environment; see [`Sources::uses`].
    pub(crate) via: Option<u32>,
}

impl Span {
    pub fn new(file: FileId, range: Range<usize>) -> Self {
        Self { file, start: range.start, end: range.end, via: None }
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    /// The same text, whichever `use` brought it in.
    pub fn place(self) -> Self {
        Self { via: None, ..self }
    }

    pub fn contains(self, other: Self) -> bool {
        self.file == other.file && self.start <= other.start && other.end <= self.end
    }

    /// From the start of this span to the end of `other`.
    pub fn to(self, other: Self) -> Self {
        Self { end: other.end, ..self }
    }

    pub fn with<T>(self, value: T) -> Spanned<T> {
        Spanned { value, span: self }
    }
}

/// A value and where it was written. Equality and serialisation ignore the place.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Spanned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Serialize> Serialize for Spanned<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        generator.subschema_for::<T>()
    }
}

/// A file's text: UTF-8, with `\n` line ends and no byte order mark.
#[derive(Clone, Debug)]
pub struct Source {
    /// What messages call the file.
    pub name: String,
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    /// The line and the column of a byte offset, both from 1, the column in characters.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }
}

/// Every file that was read.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    base: PathBuf,
    /// How many folders above `base` a name may climb.
    height: usize,
    files: Vec<Source>,
    /// The texts of each path, in the order in which they were read.
    by_path: HashMap<PathBuf, Vec<FileId>>,
    uses: Vec<Span>,
}

impl Sources {
    /// Files under `base`, usually the working directory, are named relative to it.
    pub fn new(base: impl Into<PathBuf>) -> Self {
        Self { base: base.into(), ..Self::default() }
    }

    /// The other files under `root`, a folder above the base, are named with `..`.
    pub fn within(self, root: &Path) -> Self {
        let height = self.base.strip_prefix(root).map_or(0, |below| below.iter().count());
        Self { height, ..self }
    }

    /// Adds a file. One that was added before with the same text keeps its id.
    pub fn add(&mut self, path: &Path, text: String) -> FileId {
        let mut known = self.by_path.get(path).into_iter().flatten().copied();
        if let Some(file) = known.find(|file| self.get(*file).text == text) {
            return file;
        }
        let (file, name) = (FileId(self.files.len()), self.name(path));
        self.files.push(Source { name, path: path.to_owned(), text });
        self.by_path.entry(path.to_owned()).or_default().push(file);
        file
    }

    /// What messages call the file at `path`.
    pub fn name(&self, path: &Path) -> String {
        let mut folders = self.base.ancestors().take(self.height + 1).enumerate();
        let relative = folders.find_map(|(up, folder)| {
            let rest = path.strip_prefix(folder).ok()?;
            Some(std::iter::repeat_n(Path::new(".."), up).chain([rest]).collect::<PathBuf>())
        });
        let relative = relative.as_deref().filter(|name| *name != Path::new(""));
        relative.unwrap_or(path).display().to_string()
    }

    /// Whether the file at `path` has been read.
    pub fn has(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    /// The text that was first read from `path`.
    pub fn text_of(&self, path: &Path) -> Option<&str> {
        Some(self.get(*self.by_path.get(path)?.first()?).text.as_str())
    }

    pub fn get(&self, file: FileId) -> &Source {
        &self.files[file.0]
    }

    pub fn text(&self, span: Span) -> &str {
        self.get(span.file).text.get(span.range()).unwrap_or_default()
    }

    /// The `use` arguments that brought `span` into its environment, innermost first.
    pub fn uses(&self, span: Span) -> impl Iterator<Item = Span> {
        let outer = |span: &Span| self.uses.get(span.via? as usize).copied();
        std::iter::successors(outer(&span), outer)
    }

    pub(crate) fn record_use(&mut self, span: Span) -> Option<u32> {
        self.uses.push(span);
        u32::try_from(self.uses.len() - 1).ok()
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, and makes each line end `\n`. The error is the
/// text before the invalid bytes.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    decode_verbatim(bytes).map(unify_line_ends).map_err(unify_line_ends)
}

/// Like [`decode`], but leaves line ends as they are.
pub fn decode_verbatim(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_invalid) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{FEFF}');
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_invalid) {
        Some(fault) => Err(text[..fault].into()),
        None => Ok(text.into()),
    }
}

/// Like [`decode`], but replaces invalid bytes.
pub fn decode_lossy(bytes: &[u8]) -> String {
    unify_line_ends(encoding_rs::UTF_8.decode(bytes).0.into())
}

/// A lone CR among other line ends stays, so that it is rejected: viewers disagree on it.
fn unify_line_ends(text: String) -> String {
    text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
}
