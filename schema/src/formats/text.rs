//! Strings that remember which of their parts came from variables.

use std::rc::Rc;

use super::reader::MAX_BYTES;
use crate::model::{Anchor, HostPath};

const MAX_NESTING: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Text {
    pieces: Vec<Piece>,
    /// The host's variables whose values would appear in it, were they set.
    pub reads: Vec<String>,
    /// The folder that it starts from, if it is a relative path. Merging files keeps this.
    pub base: Option<Rc<HostPath>>,
    /// It holds something that differs from one project to the next.
    pub is_per_project: bool,
}

#[derive(Clone, Debug)]
enum Piece {
    Literal(String),
    /// From an env file, so perhaps a secret.
    Stored {
        name: String,
        value: String,
    },
    Unset(String),
}

/// A variable's value, if it is set.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<Text>;

impl From<&str> for Text {
    fn from(literal: &str) -> Self {
        Self { pieces: vec![Piece::Literal(literal.into())], ..Self::default() }
    }
}

impl Text {
    pub(super) fn unset(name: &str) -> Self {
        Self {
            pieces: vec![Piece::Unset(name.into())],
            reads: vec![name.into()],
            ..Self::default()
        }
    }

    /// This text as the value that an env file gives to `name`.
    pub(super) fn stored_as(self, name: &str) -> Self {
        let store = |piece| match piece {
            Piece::Literal(value) | Piece::Stored { value, .. } => {
                Piece::Stored { name: name.into(), value }
            }
            Piece::Unset(_) => piece,
        };
        Self { pieces: self.pieces.into_iter().map(store).collect(), ..self }
    }

    pub(super) fn push_str(&mut self, literal: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Literal(last)) => last.push_str(literal),
            _ if literal.is_empty() => {}
            _ => self.pieces.push(Piece::Literal(literal.into())),
        }
    }

    pub(super) fn push(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
        self.reads.extend(other.reads);
        self.is_per_project |= other.is_per_project;
    }

    /// What the runtime sees when no variable of the host is set.
    pub(super) fn value(&self) -> String {
        self.render(|_, stored| stored.unwrap_or_default().into())
    }

    /// The same, with `${NAME}` for each variable that is not set.
    pub(super) fn symbolic(&self) -> String {
        self.render(|name, stored| stored.map_or_else(|| format!("${{{name}}}"), Into::into))
    }

    /// With `${NAME}` for what comes from an env file too, so that it can be shown.
    pub(super) fn written(&self) -> String {
        self.render(|name, _| format!("${{{name}}}"))
    }

    /// Only what the definition itself spells out.
    pub(super) fn literal(&self) -> String {
        self.render(|_, _| String::new())
    }

    pub(super) fn first_unset(&self) -> Option<&str> {
        self.pieces.iter().find_map(|piece| match piece {
            Piece::Unset(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub(super) fn has_stored(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Stored { .. }))
    }

    /// Roughly the bytes that it takes up.
    pub(super) fn weight(&self) -> usize {
        let weight = |piece: &Piece| match piece {
            Piece::Literal(text) | Piece::Unset(text) => text.len() + 8,
            Piece::Stored { name, value } => name.len() + value.len() + 8,
        };
        self.pieces.iter().map(weight).chain(self.reads.iter().map(String::len)).sum()
    }

    /// The text before the first `=`, and what follows it if there is one.
    pub(super) fn assignment(&self) -> (Self, Option<Self>) {
        for (index, piece) in self.pieces.iter().enumerate() {
            if let Piece::Literal(literal) = piece
                && let Some((before, after)) = literal.split_once('=')
            {
                let mut name = Self { pieces: self.pieces[..index].into(), ..Self::default() };
                name.push_str(before);
                let mut value = self.clone();
                value.pieces.splice(..=index, [Piece::Literal(after.into())]);
                return (name, Some(value));
            }
        }
        (self.clone(), None)
    }

    /// Without its first `length` bytes, which must be literal.
    pub(super) fn after(&self, mut length: usize) -> Self {
        let mut rest = self.clone();
        for piece in &mut rest.pieces {
            let Piece::Literal(literal) = piece else { break };
            length -= literal.drain(..literal.floor_char_boundary(length)).as_str().len();
        }
        rest
    }

    pub(super) fn path(&self) -> HostPath {
        self.path_of(&self.symbolic())
    }

    /// Reads `part` of the symbolic text as a path on the host.
    pub(super) fn path_of(&self, part: &str) -> HostPath {
        let root = HostPath::new(Anchor::Repository);
        let base = self.base.as_deref().unwrap_or(&root);
        // Each host sets one of the two, so side by side they are one home.
        let homes = ["${HOME}${USERPROFILE}", "${USERPROFILE}${HOME}"];
        let part = &homes.iter().fold(part.trim().to_owned(), |part, both| part.replace(both, "~"));
        match part.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
            // A sibling such as `${PWD}-cache` is not inside what the variable names.
            Some((name, rest)) if !rest.is_empty() && !rest.starts_with(['/', '\\']) => {
                HostPath::new(Anchor::Variable(name.into())).join(rest)
            }
            _ => HostPath::parse(part, base),
        }
    }

    fn render(&self, variable: impl Fn(&str, Option<&str>) -> String) -> String {
        let render = |piece: &Piece| match piece {
            Piece::Literal(literal) => literal.clone(),
            Piece::Stored { name, value } => variable(name, Some(value)),
            Piece::Unset(name) => variable(name, None),
        };
        self.pieces.iter().map(render).collect()
    }
}

/// Interpolates as Compose and Dockerfiles do. An error names the limit that was passed.
pub(super) fn expand(written: &str, lookup: Lookup) -> Result<Text, &'static str> {
    expand_nested(written, lookup, 0)
}

fn expand_nested(mut rest: &str, lookup: Lookup, depth: usize) -> Result<Text, &'static str> {
    if depth > MAX_NESTING {
        return Err("variables are nested more than 32 deep");
    }
    let (mut text, mut weight) = (Text::default(), 0);
    while let Some((before, after)) = rest.split_once('$') {
        text.push_str(before);
        let (reference, next) = match after.strip_prefix('{') {
            Some(inner) => closing_brace(inner)
                .map(|end| (&inner[..end], &inner[end + 1..]))
                .ok_or("a `${` is never closed; `$$` is a plain dollar sign")?,
            None => after.split_at(name_length(after)),
        };
        if reference.is_empty() {
            text.push_str("$");
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        }
        let value = substitute(reference, lookup, depth)?;
        weight += value.weight();
        if weight > MAX_BYTES {
            return Err("this value expands to more than 1 MiB");
        }
        text.push(value);
        rest = next;
    }
    text.push_str(rest);
    Ok(text)
}

fn substitute(reference: &str, lookup: Lookup, depth: usize) -> Result<Text, &'static str> {
    let (name, modifier) = reference.split_at(name_length(reference));
    let operator = modifier.strip_prefix(':').unwrap_or(modifier);
    let is_usable = |value: &Text| operator == modifier || !value.symbolic().is_empty();
    let value = lookup(name).filter(is_usable);
    let operand = || expand_nested(&operator[1..], lookup, depth + 1);
    Ok(match (operator.chars().next(), value) {
        (None | Some('-' | '?'), Some(value)) => value,
        (Some('-'), None) => {
            let mut default = operand()?;
            default.reads.insert(0, name.into());
            default
        }
        (Some('+'), Some(_)) => operand()?,
        (Some('+'), None) => Text { reads: operand()?.reads, ..Text::default() },
        _ => Text::unset(name),
    })
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return 0;
    }
    text.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(text.len())
}

/// Where the braces balance, or else the last closing one.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    let balanced = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    balanced.or_else(|| text.rfind('}'))
}
