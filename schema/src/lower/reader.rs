//! Typed values from nodes. A value that is wrong is reported and comes back as `None`.

use std::ops::RangeInclusive;
use std::path::Path;

use super::Loader;
use crate::model::{HostPath, Keyword, RepositoryFile};
use crate::syntax::{Node, Value};
use crate::{FileId, Problem, Sources, Span, Spanned, resolve_links};

pub(super) struct Reader<'a> {
    pub loader: &'a Loader<'a>,
    pub sources: &'a mut Sources,
    pub problems: Vec<Problem>,
}

/// Checks a string, and on failure says how to write it.
pub(super) type Parse<T> = fn(&str) -> Result<T, String>;

impl Reader<'_> {
    pub(super) fn report(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    pub(super) fn refuse(&mut self, span: Span, message: impl Into<String>, help: &str) {
        self.report(Problem::at(span, message).help(help));
    }

    fn mismatch<T>(
        &mut self,
        value: &Spanned<Value>,
        expected: &str,
        fix: Option<String>,
    ) -> Option<T> {
        let found = match value.value {
            Value::Invalid => return None,
            Value::String(_) => "a string",
            Value::Integer(_) | Value::Float(_) => "a number",
            Value::Bool(_) => "a boolean",
            Value::Null => "`#null`",
        };
        let problem = Problem::at(value.span, format!("expected {expected}, found {found}"));
        self.report(match fix {
            Some(fix) => problem.fix(fix),
            None => problem.help(format!("write {expected}")),
        });
        None
    }

    pub(super) fn text(&mut self, value: &Spanned<Value>) -> Option<Spanned<String>> {
        match &value.value {
            Value::String(text) if text.contains('\0') => {
                self.refuse(value.span, "a string cannot hold a NUL character", "remove it");
                None
            }
            Value::String(text) => Some(value.span.with(text.clone())),
            Value::Null => self.mismatch(value, "a string", None),
            _ => {
                let quoted =
                    format!("\"{}\"", self.sources.text(value.span).trim_start_matches('#'));
                self.mismatch(value, "a string", Some(quoted))
            }
        }
    }

    /// The message does not quote the value. The source excerpt shows it, with secrets masked.
    pub(super) fn parse<T>(
        &mut self,
        value: &Spanned<Value>,
        what: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Spanned<T>> {
        let parsed = parse(&self.text(value)?).map_err(|help| {
            self.report(Problem::at(value.span, format!("this is not a valid {what}")).help(help));
        });
        Some(value.span.with(parsed.ok()?))
    }

    pub(super) fn argument<T>(
        &mut self,
        node: &Node,
        what: &str,
        parse: Parse<T>,
    ) -> Option<Spanned<T>> {
        self.parse(node.arguments.first()?, what, parse)
    }

    pub(super) fn arguments<T>(
        &mut self,
        node: &Node,
        what: &str,
        parse: Parse<T>,
    ) -> Vec<Spanned<T>> {
        node.arguments.iter().filter_map(|value| self.parse(value, what, parse)).collect()
    }

    pub(super) fn property<T>(
        &mut self,
        node: &Node,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Spanned<T>> {
        self.parse(node.property(key)?, &format!("value for `{key}`"), parse)
    }

    pub(super) fn one_of(
        &mut self,
        value: &Spanned<Value>,
        what: &str,
        valid: &[&str],
    ) -> Option<String> {
        let text = self.text(value)?;
        if valid.contains(&text.as_str()) {
            return Some(text.value);
        }
        let mut problem = Problem::unknown(value.span, what, &text, valid);
        if let Some(fix) = problem.fix.as_mut().filter(|fix| fix.replacement.contains('/')) {
            fix.replacement = format!("\"{}\"", fix.replacement);
        }
        self.report(problem);
        None
    }

    pub(super) fn keyword<T: Keyword>(&mut self, value: &Spanned<Value>) -> Option<Spanned<T>> {
        let text = self.one_of(value, T::WHAT, &T::words())?;
        Some(value.span.with(T::from_word(&text)?))
    }

    pub(super) fn keyword_argument<T: Keyword>(&mut self, node: &Node) -> Option<Spanned<T>> {
        self.keyword(node.arguments.first()?)
    }

    pub(super) fn rule(&mut self, value: &Spanned<Value>) -> Option<Spanned<String>> {
        let before = self.problems.len();
        let rule = self.one_of(value, "rule", self.loader.rules);
        for problem in &mut self.problems[before..] {
            problem.help.get_or_insert_with(|| "`envc explain` lists the rules".into());
        }
        Some(value.span.with(rule?))
    }

    pub(super) fn flag(&mut self, value: &Spanned<Value>) -> Option<Spanned<bool>> {
        let fix = match &value.value {
            Value::Bool(flag) => return Some(value.span.with(*flag)),
            Value::String(text) if text == "true" || text == "false" => Some(format!("#{text}")),
            _ => None,
        };
        self.mismatch(value, "`#true` or `#false`", fix)
    }

    pub(super) fn integer<T: TryFrom<i128>>(
        &mut self,
        value: &Spanned<Value>,
        range: RangeInclusive<i128>,
    ) -> Option<Spanned<T>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        match &value.value {
            Value::Integer(number) if range.contains(number) => {
                T::try_from(*number).ok().map(|number| value.span.with(number))
            }
            Value::Integer(_) | Value::Float(_) => {
                let help = format!("write {expected}");
                self.refuse(value.span, "this number is out of range", &help);
                None
            }
            Value::String(text) => {
                let number = text.parse().ok().filter(|number| range.contains(number));
                self.mismatch(value, &expected, number.map(|number| number.to_string()))
            }
            _ => self.mismatch(value, &expected, None),
        }
    }

    /// The only one of `keys` that the node has.
    pub(super) fn exactly_one<'k>(&mut self, node: &Node, keys: &[&'k str]) -> Option<&'k str> {
        let mut given = keys.iter().filter(|key| node.property(key).is_some());
        if let (Some(key), None) = (given.next(), given.next()) {
            return Some(key);
        }
        let message = format!("`{}` needs exactly one of `{}=`", *node.name, keys.join("=`, `"));
        self.refuse(node.span, message, "give one of them, and no more");
        None
    }

    /// Reports a node whose block has none of `names`.
    pub(super) fn require_child(&mut self, node: &Node, names: &[&str]) {
        if !node.children.iter().any(|child| names.contains(&child.name.as_str())) {
            let wanted = names.join("` or `");
            let message = format!("this `{}` has no `{wanted}`", *node.name);
            self.refuse(node.span, message, &format!("add `{wanted}` to its block"));
        }
    }

    /// A path relative to the file that it is written in. It must stay inside the repository.
    pub(super) fn repository_file(
        &mut self,
        value: &Spanned<Value>,
    ) -> Option<Spanned<RepositoryFile>> {
        let text = self.parse(value, "path", super::names::relative_path)?;
        let repository = self.loader.repository;
        let resolved = resolve_links(repository.files, &self.folder(value.span.file).join(&*text));
        let file = resolved.and_then(|absolute| {
            Some(RepositoryFile { path: repository.relative(&absolute)?, absolute })
        });
        if file.is_none() {
            let help = "move the file into the repository; symlinks are followed";
            self.refuse(value.span, "this path does not stay inside the repository", help);
        }
        Some(value.span.with(file?))
    }

    /// A path anywhere on the host. A relative one starts from the file that it is written in.
    pub(super) fn host_path(&mut self, value: &Spanned<Value>) -> Option<Spanned<HostPath>> {
        let text = self.parse(value, "path", super::names::line)?;
        Some(value.span.with(HostPath::parse(&text, &self.host_folder(value.span.file))))
    }

    pub(super) fn host_folder(&self, file: FileId) -> HostPath {
        self.loader.repository.host_path(self.folder(file))
    }

    fn folder(&self, file: FileId) -> &Path {
        let path = &self.sources.get(file).path;
        // A release holds nothing but KDL, so its paths mean the importer's files.
        let folder = crate::imports::importer_folder(path).or(path.parent());
        folder.unwrap_or(&self.loader.repository.root)
    }
}
