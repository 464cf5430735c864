//! What the words of a launcher expand to, when it is started from the repository's root.

use std::collections::BTreeMap;

use super::statements::{self, Dialect, Place, is_in_name};
use crate::formats::text::Text;
use crate::model::HostPath;

const MAX_DEPTH: usize = 16;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// In a field, a name between two of these stands for a value that is not known. With `?` before
/// it, it only says that the host's variable would replace the default that comes before.
const MARK: char = '\0';
/// Where nothing says what such a variable holds, it is the project that the agent is to work on.
const PROJECT: &str = "GIT_ROOT GITHUB_WORKSPACE PROJECT_DIR PROJECT_PATH PROJECT_ROOT REPO_DIR \
    REPO_PATH REPO_ROOT WORKDIR WORK_DIR WORKSPACE WORKSPACE_DIR WORKSPACE_PATH";

/// One argument, and where it is written.
#[derive(Clone, PartialEq)]
pub(super) struct Field {
    text: String,
    pub place: Place,
}

#[derive(Clone, Default)]
struct Value {
    fields: Vec<Field>,
    /// Its fields are words already. Otherwise they are the parts of one string.
    is_list: bool,
}

pub(super) struct Scope<'a> {
    text: &'a str,
    dialect: Dialect,
    own_path: String,
    folder: String,
    now: BTreeMap<String, Value>,
    /// The values at the end of the file, for functions and recipes that are written above them.
    later: BTreeMap<String, Value>,
    budget: usize,
}

/// The fields that one word is turning into.
struct Fields {
    all: Vec<Field>,
    is_open: bool,
    word: Place,
}

impl Field {
    pub(super) fn to_text(&self) -> Text {
        let mut text = Text::default();
        for (at, piece) in self.text.split(MARK).enumerate() {
            match piece.strip_prefix('?') {
                _ if at % 2 == 0 => text.push_str(piece),
                Some(name) => text.reads.push(name.into()),
                None => text.push(Text::unset(piece)),
            }
        }
        text
    }

    /// With `${NAME}` for what is not known.
    pub(super) fn plain(&self) -> String {
        self.to_text().symbolic()
    }

    /// The variable that it consists of, if nothing else is known of it.
    pub(super) fn unknown(&self) -> Option<&str> {
        let name = self.text.strip_prefix(MARK)?.strip_suffix(MARK)?;
        (!name.contains([MARK, '?'])).then_some(name)
    }

    /// The words that `eval` would make of it.
    pub(super) fn split(&self) -> Vec<Self> {
        let words = crate::shell::split(&self.text, '\\', "$").into_iter();
        words.map(|text| Self { text, place: self.place.clone() }).collect()
    }

    /// Whether it is a parameter of the script or the output of a program.
    fn is_opaque(&self) -> bool {
        self.unknown().is_some_and(|name| name.starts_with(char::is_numeric) || name.ends_with('…'))
    }
}

impl Value {
    fn joined(&self) -> String {
        Vec::from_iter(self.fields.iter().map(|field| field.text.as_str())).join(" ")
    }

    fn is_blank(&self) -> bool {
        self.fields.iter().all(|field| field.text.is_empty())
    }

    fn is_unknown(&self) -> bool {
        matches!(&self.fields[..], [field] if field.unknown().is_some())
    }

    fn holds_flags(&self) -> bool {
        self.fields.first().is_some_and(|field| field.text.trim_start().starts_with('-'))
    }
}

impl Fields {
    fn new(word: &Place) -> Self {
        Self { all: Vec::new(), is_open: false, word: word.clone() }
    }

    fn push(&mut self, text: &str) {
        match self.all.last_mut().filter(|_| self.is_open) {
            Some(last) => {
                last.text.push_str(text);
                last.place = self.word.clone();
            }
            None => self.all.push(Field { text: text.into(), place: self.word.clone() }),
        }
        self.is_open = true;
    }

    /// Adds a variable's value. A field that is all of one keeps the place where that was set.
    fn add(&mut self, value: &Value, is_quoted: bool) {
        if is_quoted && !value.is_list {
            return self.push(&value.joined());
        }
        let pieces = value.fields.iter().flat_map(|field| {
            let pieces = field.text.split(|next: char| !value.is_list && next.is_whitespace());
            pieces.filter(|it| value.is_list || !it.is_empty()).map(move |it| (it, &field.place))
        });
        for (at, (piece, place)) in pieces.enumerate() {
            if at == 0 && self.is_open {
                self.push(piece);
            } else {
                self.all.push(Field { text: piece.into(), place: place.clone() });
                self.is_open = true;
            }
        }
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(text: &'a str, dialect: Dialect, path: &HostPath) -> Self {
        let own_path = format!("${{PWD}}/{}", path.parts.join("/"));
        let folder = match dialect {
            Dialect::Shell => "${PWD}",
            _ => own_path.rsplit_once('/').map_or("${PWD}", |(folder, _)| folder),
        };
        let (folder, now, later) = (folder.to_owned(), BTreeMap::new(), BTreeMap::new());
        Self { text, dialect, own_path, folder, now, later, budget: MAX_EXPANDED_BYTES }
    }

    /// Starts on the file again, knowing what its variables come to.
    pub(super) fn rewind(&mut self) {
        self.later = std::mem::take(&mut self.now);
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.budget == 0
    }

    pub(super) fn fields(&mut self, word: &Place) -> Vec<Field> {
        let (text, mut out) = (self.text, Fields::new(word));
        self.expand(&text[word.clone()], false, &mut out, 0);
        out.all
    }

    /// Gives a loop's variable one of its values.
    pub(super) fn set(&mut self, name: &str, field: &Field) {
        self.now.insert(name.into(), Value { fields: vec![field.clone()], is_list: false });
    }

    /// `name` ends in `+` if the value is added. `words` are a list's items, or one string.
    pub(super) fn assign(&mut self, name: &str, words: &[Place], is_list: bool, is_sure: bool) {
        let (name, appends) = name.strip_suffix('+').map_or((name, false), |name| (name, true));
        // In `A=${A:-x}`, the inner one is the host's.
        let later = self.later.remove_entry(name);
        let mut fields = Vec::new();
        for word in words {
            if self.dialect == Dialect::Just && !is_list && self.text[..word.start].ends_with(":=")
            {
                let text = self.text;
                let text = self.just_expression(&text[word.clone()]);
                fields.push(Field { text, place: word.clone() });
            } else {
                fields.extend(self.fields(word));
            }
        }
        self.later.extend(later);
        let mut new = Value { fields, is_list };
        if let Some(place) = words.first().filter(|_| !is_list) {
            new.fields = vec![Field { text: new.joined(), place: place.clone() }];
        }
        let is_opaque = !is_list && new.fields.iter().any(Field::is_opaque);
        if is_opaque {
            new.fields[0].text = self.unknown(name);
        }
        let old = self.now.entry(name.into()).or_default();
        let before = format!("{} ", old.joined());
        self.budget = self.budget.saturating_sub(before.len());
        let added = new.joined().strip_prefix(&before).filter(|_| !is_list).map(String::from);
        if let Some(added) = added {
            new.fields[0].text = added;
            old.fields.append(&mut new.fields);
        } else if is_list && !appends && !old.is_blank() && new.fields.starts_with(&old.fields) {
            *old = new;
        } else if appends || (!is_sure && old.holds_flags() && new.holds_flags()) {
            // Flags from every branch count, since any branch may be the one that runs.
            old.fields.append(&mut new.fields);
            old.is_list |= is_list;
        } else if is_sure || old.is_blank() || !(is_opaque || new.is_blank()) {
            *old = new;
        }
    }

    fn lookup(&mut self, name: &str) -> Option<Value> {
        let (now, later) = (self.now.get(name), self.later.get(name));
        let now = now.filter(|now| !(now.is_blank() && later.is_some_and(Value::is_unknown)));
        let value = now.or(later).filter(|_| self.budget > 0)?.clone();
        let weight: usize = value.fields.iter().map(|field| 32 + field.text.len()).sum();
        self.budget = self.budget.saturating_sub(weight);
        Some(value)
    }

    /// What a variable is that the file does not set.
    fn unknown(&self, name: &str) -> String {
        match name {
            "HOME" | "USERPROFILE" => "${HOME}".into(),
            "PWD" | "CURDIR" => self.folder.clone(),
            "0" | "BASH_SOURCE" | "MAKEFILE_LIST" => self.own_path.clone(),
            "UID" | "GID" => "1000".into(),
            _ if PROJECT.split(' ').any(|it| it.eq_ignore_ascii_case(name)) => "${PWD}".into(),
            _ => format!("{MARK}{}{MARK}", name.replace(char::is_whitespace, "").replace(MARK, "")),
        }
    }

    fn expand(&mut self, mut rest: &str, in_quotes: bool, out: &mut Fields, depth: usize) {
        self.budget = self.budget.saturating_sub(rest.len());
        if depth > MAX_DEPTH || self.budget == 0 {
            return out.push(&self.unknown("…"));
        }
        let (mut quote, is_make) = (None, self.dialect == Dialect::Make);
        while let Some(next) = rest.chars().next() {
            let (after, is_quoted) = (&rest[next.len_utf8()..], in_quotes || quote.is_some());
            let is_make_reference = is_make && after.starts_with(['(', '{']);
            rest = match next {
                '{' if self.dialect == Dialect::Just && after.starts_with('{') => {
                    let (inner, after) = after[1..].split_once("}}").unwrap_or((&after[1..], ""));
                    let field =
                        Field { text: self.just_expression(inner), place: out.word.clone() };
                    out.add(&Value { fields: vec![field], is_list: false }, is_quoted);
                    after
                }
                '$' if is_make && after.starts_with('$') && quote != Some('\'') => {
                    self.reference(after, is_quoted, out, depth)
                }
                '$' | '`' if quote != Some('\'') || is_make_reference => {
                    self.reference(rest, is_quoted, out, depth)
                }
                '\\' if quote != Some('\'') => {
                    let (escaped, after) =
                        after.split_at(after.chars().next().map_or(0, char::len_utf8));
                    if escaped != "\n" && escaped != "\0" {
                        out.push(escaped);
                    }
                    after
                }
                _ if quote == Some(next) => {
                    quote = None;
                    after
                }
                '"' | '\'' if quote.is_none() => {
                    quote = Some(next);
                    // Quotes make a word of nothing, but not of an empty array.
                    if next == '\'' || !after.split('"').next().is_some_and(|it| it.contains("[@]"))
                    {
                        out.push("");
                    }
                    after
                }
                _ if next == MARK => after,
                _ if next.is_whitespace() && !is_quoted => {
                    out.is_open = false;
                    after
                }
                _ => {
                    out.push(&rest[..next.len_utf8()]);
                    after
                }
            };
        }
    }

    /// Expands the `$…` or the backquotes that `text` starts with, and returns what follows.
    fn reference<'t>(
        &mut self,
        text: &'t str,
        is_quoted: bool,
        out: &mut Fields,
        depth: usize,
    ) -> &'t str {
        let opener = if text.starts_with('`') { 1 } else { 2 };
        if opener == 2 && !text[1..].starts_with(['(', '{']) {
            let (name, rest) = split_name(&text[1..]);
            match name {
                "" => out.push("$"),
                _ => self.parameter(name, is_quoted, out, depth),
            }
            return rest;
        }
        let Some(end) = statements::length(text, true) else {
            out.push(&self.unknown("…"));
            return "";
        };
        let inner = text.get(opener..end - 1).unwrap_or_default();
        let is_name =
            self.dialect == Dialect::Make && inner != "pwd" && inner.chars().all(is_in_name);
        if is_name {
            self.variable(inner, is_quoted, out);
        } else if text.starts_with("${") {
            self.parameter(inner, is_quoted, out, depth);
        } else if let Some((_, branches)) =
            inner.strip_prefix("if ").and_then(|it| it.split_once(','))
        {
            self.expand(&branches.replacen(',', " ", 1), is_quoted, out, depth + 1);
        } else {
            let output = self.output(inner, &out.word, depth);
            out.push(&output);
        }
        &text[end..]
    }

    fn variable(&mut self, name: &str, is_quoted: bool, out: &mut Fields) {
        match self.lookup(name) {
            Some(value) => out.add(&value, is_quoted),
            None => out.push(&self.unknown(name)),
        }
    }

    /// Expands what is between `${` and `}`.
    fn parameter(&mut self, inner: &str, is_quoted: bool, out: &mut Fields, depth: usize) {
        if let Some(pointer) = inner.strip_prefix('!') {
            let name = self.lookup(split_name(pointer).0).map(|value| value.joined());
            return self.variable(name.as_deref().unwrap_or("…"), is_quoted, out);
        }
        let (name, modifier) = split_name(inner);
        let index = modifier.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let modifier = index.map_or(modifier, |(_, rest)| rest).trim_start_matches(':');
        let is_known = self.lookup(name).map_or_else(
            || !self.unknown(name).starts_with(MARK),
            |value| !value.is_blank() && !value.is_unknown(),
        );
        match modifier.split_at_checked(1) {
            // The variable may be set, and then this is what counts.
            Some(("+", operand)) => self.expand(operand, is_quoted, out, depth + 1),
            Some(("-" | "=", default)) if !is_known && !default.is_empty() => {
                self.expand(default, is_quoted, out, depth + 1);
                if name.starts_with(char::is_uppercase) {
                    out.push(&format!("{MARK}?{name}{MARK}"));
                }
            }
            None | Some(("-" | "=" | "?", _)) => self.variable(name, is_quoted, out),
            Some(("%", "/")) => self.variable(name, is_quoted, out),
            Some(("%", "/*")) => {
                self.variable(name, is_quoted, out);
                out.push("/..");
            }
            _ => out.push(&self.unknown(&format!("{name}…"))),
        }
    }

    /// What a substituted command prints, for those that name a folder or a user.
    fn output(&mut self, command: &str, place: &Place, depth: usize) -> String {
        let mut out = Fields::new(place);
        for word in statements::words(command) {
            self.expand(&command[word], false, &mut out, depth + 1);
            out.is_open = false;
        }
        let words = out.all.iter().map(|field| field.text.as_str());
        let words = Vec::from_iter(words.skip_while(|word| *word == "shell"));
        let operand = words.iter().skip(1).find(|word| !word.starts_with('-')).copied();
        match (words.first().copied().unwrap_or_default(), operand) {
            ("pwd", _) => self.folder.clone(),
            ("git", _) if words.contains(&"--show-toplevel") => "${PWD}".into(),
            ("id", _) => "1000".into(),
            ("dirname" | "dir", Some(path)) => format!("{path}/../"),
            ("cd", Some(path)) if words.contains(&"pwd") => path.into(),
            (
                "realpath" | "readlink" | "abspath" | "lastword" | "which" | "command",
                Some(path),
            ) => path.into(),
            (name, _) => self.unknown(&format!("{name}…")),
        }
    }

    /// Strings, variables and the usual functions, joined by `+` and `/`.
    fn just_expression(&mut self, mut rest: &str) -> String {
        let mut text = String::new();
        while let Some(next) = rest.chars().next() {
            let after = &rest[next.len_utf8()..];
            let (name, tail) =
                rest.split_at(rest.len() - rest.trim_start_matches(is_in_name).len());
            let (piece, tail) = match (next, tail.strip_prefix('(')) {
                ('"' | '\'' | '`', _) => {
                    let (inner, tail) = after.split_once(next).unwrap_or((after, ""));
                    let is_command = next == '`';
                    (
                        if is_command {
                            self.output(inner, &(0..0), MAX_DEPTH - 1)
                        } else {
                            inner.replace(MARK, "")
                        },
                        tail,
                    )
                }
                ('/', _) => ("/".into(), after),
                _ if name.is_empty() => (String::new(), after),
                (_, Some(call)) => {
                    let (arguments, tail) = call.split_once(')').unwrap_or((call, ""));
                    (self.just_function(name, arguments), tail)
                }
                _ => (self.lookup(name).map_or_else(|| self.unknown(name), |it| it.joined()), tail),
            };
            text.push_str(&piece);
            rest = tail;
        }
        text
    }

    fn just_function(&self, name: &str, arguments: &str) -> String {
        let arguments = arguments.replace(MARK, "");
        let arguments =
            Vec::from_iter(arguments.split(',').map(|it| it.trim_matches([' ', '"', '\''])));
        match (name, &arguments[..]) {
            ("justfile_directory" | "justfile_dir" | "invocation_directory", _) => {
                self.folder.clone()
            }
            ("home_directory" | "home_dir", _) => "${HOME}".into(),
            ("env" | "env_var_or_default", [variable, default]) if !default.is_empty() => {
                format!("{default}{MARK}?{variable}{MARK}")
            }
            ("env" | "env_var" | "env_var_or_default", [variable, ..]) => self.unknown(variable),
            _ => self.unknown(&format!("{name}…")),
        }
    }
}

/// The name of a shell parameter, and what follows it.
fn split_name(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || next == '_');
    text.split_at(if text.starts_with(['@', '*']) { 1 } else { text.len() - rest.len() })
}
