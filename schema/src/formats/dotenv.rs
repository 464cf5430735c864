//! Env files. Their values may be secrets, so nothing points into them.

use std::collections::BTreeMap;

use super::reader::FileReader;
use super::text::Text;
use crate::Span;
use crate::model::{HostPath, Unread};

pub(super) type Variables = BTreeMap<String, Text>;

/// What `$name` is in a Compose file. The two variables that every host has stay symbolic.
pub(super) fn lookup(variables: &Variables, name: &str) -> Option<Text> {
    if matches!(name, "HOME" | "USERPROFILE" | "PWD") {
        return Some(format!("${{{name}}}").as_str().into());
    }
    let mut value = variables.get(name)?.clone();
    if !value.reads.iter().any(|read| read == name) {
        value.reads.insert(0, name.into());
    }
    Some(value)
}

/// Reads the file that is named at `span`. Its values may refer to `outer`, to earlier lines and
/// to what `earlier` files have set, in that order. Those of a raw file are taken as they stand.
pub(super) fn read(
    path: &HostPath,
    outer: &Variables,
    earlier: &Variables,
    is_raw: bool,
    span: Span,
    reader: &mut FileReader,
) -> Result<Variables, Unread> {
    let text = reader.read(path).map_err(|absent| absent.unread("env file", path))?;
    let mut variables = Variables::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let entry = entry(rest, is_raw).and_then(|(entry, next)| {
            reader.spend(rest.len() - next.len(), span)?;
            let Some((name, value)) = entry else { return Some(next) };
            let known = |name: &str| {
                [outer, &variables, earlier].into_iter().find_map(|set| lookup(set, name))
            };
            let value = match value {
                Some(value) => reader.expand(&value, span, &known)?.stored_as(name),
                None => known(name).unwrap_or_else(|| Text::unset(name)),
            };
            reader.spend(value.weight(), span)?;
            variables.insert(name.into(), value);
            Some(next)
        });
        let Some(next) = entry else {
            let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
            return Err(Unread {
                message: format!("line {line} of the env file `{path}` is not understood"),
                subject: path.to_string(),
                help: "write `NAME=value`, and close each quote".into(),
            });
        };
        rest = next.trim_start();
    }
    Ok(variables)
}

/// A name, and a value that is ready to be interpolated.
type Entry<'a> = (&'a str, Option<String>);

/// The entry that `text` starts with, unless that is a comment, and the text after it.
fn entry(text: &str, is_raw: bool) -> Option<(Option<Entry<'_>>, &str)> {
    let text = text.strip_prefix("export ").map_or(text, str::trim_start);
    let (line, next) = text.split_once('\n').unwrap_or((text, ""));
    if line.starts_with('#') {
        return Some((None, next));
    }
    let separator = line.find(['=', ':']);
    let name = line[..separator.unwrap_or(line.len())].trim_end();
    let is_name = |next: char| next.is_alphanumeric() || "_.-[]".contains(next);
    if !(1..=256).contains(&name.len()) || !name.chars().all(is_name) {
        return None;
    }
    let Some(separator) = separator else { return Some((Some((name, None)), next)) };
    let value = text[separator + 1..].trim_start_matches([' ', '\t']);
    let (value, next) = match value.chars().next() {
        _ if is_raw => (line[separator + 1..].replace('$', "$$"), next),
        Some(quote @ ('"' | '\'')) => quoted(&value[1..], quote)?,
        _ => (line[separator + 1..].trim_start().split(" #").next()?.trim_end().into(), next),
    };
    Some((Some((name, Some(value))), next))
}

fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        match (characters.next()?, quote) {
            ('\\', _) => match (characters.next()?, quote) {
                (next, _) if next == quote => value.push(quote),
                ('n', '"') => value.push('\n'),
                ('\\', '"') => value.push('\\'),
                ('$', '"') => value.push_str("$$"),
                ('$', _) => value.push_str("\\$$"),
                (next, _) => value.extend(['\\', next]),
            },
            ('$', '\'') => value.push_str("$$"),
            (next, _) if next == quote => return Some((value, characters.as_str())),
            (next, _) => value.push(next),
        }
    }
}
