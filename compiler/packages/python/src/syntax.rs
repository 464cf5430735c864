//! PEP 508, behind a screen for the inputs that its parser would not survive.

use pep508_rs::{MarkerTree, PackageName};
use url::Url;

pub(crate) type Requirement = pep508_rs::Requirement<Url>;

/// The parser recurses at each parenthesis, and a marker's tree can double with each comparison.
const MOST_PARENTHESES: usize = 100;
const LONGEST: usize = 8 << 10;

/// Why a requirement cannot be used. It never quotes the text, which may hold a login.
pub(crate) struct BadRequirement {
    pub(crate) message: String,
    /// It is well formed, but names git, a URL or a path.
    pub(crate) is_from_elsewhere: bool,
}

impl<T: Into<String>> From<T> for BadRequirement {
    fn from(message: T) -> Self {
        Self { message: message.into(), is_from_elsewhere: false }
    }
}

pub(crate) fn requirement(text: &str) -> Result<Requirement, BadRequirement> {
    screen(text)?;
    let is_of_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let head = text.split(';').next().unwrap_or_default();
    let name = head.trim_start().split(|c| !is_of_name(c)).next().unwrap_or_default();
    if head.contains(['@', '/', '\\']) || name.starts_with('.') {
        let is_named = head.split_once('@').is_some_and(|(before, _)| !before.contains([':', '/']));
        let what = if is_named { format!("`{name}`") } else { "this requirement".into() };
        let message = format!("{what} {NOT_FROM_AN_INDEX}");
        return Err(BadRequirement { message, is_from_elsewhere: true });
    }
    let extras = head.split_once('[').and_then(|(_, rest)| rest.split(']').next());
    let mut names = extras.unwrap_or_default().split(|c| !is_of_name(c)).chain([name]);
    if let Some(name) = names.find(|name| name.ends_with(['.', '_', '-'])) {
        return Err(format!("`{name}` is not a valid name").into());
    }
    text.parse().map_err(|error: pep508_rs::Pep508Error<Url>| error.message.to_string().into())
}

pub(crate) const NOT_FROM_AN_INDEX: &str = "comes from git, a URL or a path, not from an index";

pub(crate) fn marker(text: &str) -> Result<MarkerTree, String> {
    screen(text)?;
    MarkerTree::parse_str::<Url>(text).map_err(|error| error.message.to_string())
}

/// The one spelling of a package's name.
pub(crate) fn normalized(name: &str) -> Option<String> {
    let name = name.parse::<PackageName>().ok()?.to_string();
    (!name.is_empty()).then_some(name)
}

fn screen(text: &str) -> Result<(), String> {
    if text.len() > LONGEST || text.matches('(').count() > MOST_PARENTHESES {
        return Err("the requirement is too long or too deeply nested".into());
    }
    if let Some(odd) = text.chars().find(|c| !c.is_ascii()) {
        return Err(format!("a requirement is ASCII, and cannot hold {odd:?}"));
    }
    let mut after_tildes = text.split("~=").skip(1).map(str::trim_start);
    if after_tildes.any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic() && c != 'v')) {
        return Err("`~=` needs a version on its right".into());
    }
    // Ranges add one to a number, which must still fit in 64 bits.
    match text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 19) {
        true => Err("a number is too large".into()),
        false => Ok(()),
    }
}
