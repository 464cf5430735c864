//! One line of a lock: a name, at most one argument, and properties.

use std::fmt::{self, Write};

pub(super) struct Line<'a> {
    pub(super) name: &'a str,
    pub(super) opens_block: bool,
    /// The argument has the empty key.
    values: Vec<(&'a str, String)>,
}

impl<'a> Line<'a> {
    /// `None` for a blank line or a comment.
    pub(super) fn parse(text: &'a str) -> Result<Option<Self>, String> {
        let is_end = |rest: &str| rest.is_empty() || rest.starts_with("//");
        let mut rest = text.trim();
        if is_end(rest) {
            return Ok(None);
        }
        if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| rest.starts_with(marker)) {
            return Err("the lock has an unsettled merge conflict".into());
        }
        let mut line = Self { name: word(&mut rest), opens_block: false, values: Vec::new() };
        loop {
            rest = rest.trim_start();
            if let Some(after) = rest.strip_prefix('{') {
                (line.opens_block, rest) = (true, after.trim_start());
            }
            if is_end(rest) {
                return Ok(Some(line));
            }
            let mut key = "";
            if let Some(at) = rest.find(['=', '"', ' ']).filter(|at| rest[*at..].starts_with('=')) {
                (key, rest) = (&rest[..at], &rest[at + 1..]);
            }
            let value = match rest.strip_prefix('"') {
                Some(after) => {
                    rest = after;
                    unquote(&mut rest).ok_or("a string is not well formed")?
                }
                None => word(&mut rest).to_owned(),
            };
            line.values.push((key, value));
        }
    }

    pub(super) fn text(&mut self, key: &str) -> Result<String, String> {
        match self.values.iter().position(|(name, _)| *name == key) {
            Some(at) => Ok(self.values.remove(at).1),
            None if key.is_empty() => Err(format!("`{}` has no value", self.name)),
            None => Err(format!("`{}` has no `{key}`", self.name)),
        }
    }

    pub(super) fn number(&mut self, key: &str) -> Result<u64, String> {
        let name = if key.is_empty() { self.name } else { key };
        self.text(key)?.parse().map_err(|_| format!("`{name}` is not a number"))
    }

    pub(super) fn finish(self) -> Result<(), String> {
        match self.values.first() {
            None => Ok(()),
            Some(("", _)) => Err(format!("`{}` has one value too many", self.name)),
            Some((key, _)) => Err(format!("`{key}` does not belong here")),
        }
    }
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let (word, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
    *rest = after;
    word
}

/// Reads up to and past the closing quote.
fn unquote(rest: &mut &str) -> Option<String> {
    let mut value = String::new();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        value.push_str(plain);
        let Some(escape) = special.strip_prefix('\\') else {
            *rest = &special[1..];
            return Some(value);
        };
        let (digits, after) = escape.strip_prefix("u{")?.split_once('}')?;
        value.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
        *rest = after;
    }
}

/// A KDL string in plain ASCII, so that nothing in it can hide from a reviewer.
pub(super) struct Quoted<'a>(pub(super) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                ' '..='~' if c != '"' && c != '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_unicode())?,
            }
        }
        f.write_char('"')
    }
}
