//! A package's page, as JSON (PEP 691) or HTML (PEP 503).

use std::collections::BTreeMap;

use envc_packages::follow_link;
use envc_store::Digest;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::file_name;

pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) url: Url,
    pub(crate) digest: Option<Digest>,
    /// Empty if any will do.
    pub(crate) requires_python: String,
    pub(crate) yanked: bool,
}

#[derive(Deserialize)]
struct JsonPage {
    files: Vec<JsonFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct JsonFile {
    filename: String,
    url: String,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
    requires_python: Option<String>,
    /// `true`, or the reason.
    #[serde(default)]
    yanked: Value,
}

/// Links start from `found_at`, where any redirects ended. `asked` has the index's login.
pub(super) fn parse(text: &str, found_at: &Url, asked: &Url) -> Option<Vec<Listed>> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with('<') {
        let base = tags(text, "base").find_map(|tag| found_at.join(tag.get("href")?).ok());
        let base = base.as_ref().unwrap_or(found_at);
        return Some(
            tags(text, "a").filter_map(|anchor| from_html(&anchor, base, asked)).collect(),
        );
    }
    let files = serde_json::from_str::<JsonPage>(text).ok()?.files.into_iter();
    let listed = files.filter_map(|file| {
        Some(Listed {
            url: follow_link(asked, found_at.join(&file.url).ok()?.as_str())?,
            digest: file.hashes.get("sha256").and_then(|hex| Digest::from_hex(hex)),
            name: file.filename,
            requires_python: file.requires_python.unwrap_or_default(),
            yanked: file.yanked == true || file.yanked.is_string(),
        })
    });
    Some(listed.collect())
}

fn from_html(anchor: &BTreeMap<String, String>, base: &Url, asked: &Url) -> Option<Listed> {
    let link = anchor.get("href")?;
    Some(Listed {
        name: file_name(link),
        url: follow_link(asked, base.join(link).ok()?.as_str())?,
        digest: link.split_once("#sha256=").and_then(|(_, hex)| Digest::from_hex(hex)),
        requires_python: anchor.get("data-requires-python").cloned().unwrap_or_default(),
        yanked: anchor.contains_key("data-yanked"),
    })
}

/// The attributes of each tag of that name.
fn tags(mut rest: &str, name: &str) -> impl Iterator<Item = BTreeMap<String, String>> {
    std::iter::from_fn(move || {
        loop {
            rest = rest.split_once('<')?.1;
            if let Some(comment) = rest.strip_prefix("!--") {
                rest = comment.split_once("-->")?.1;
            } else if let Some((start, tag)) = rest.split_at_checked(name.len())
                && start.eq_ignore_ascii_case(name)
                && tag.starts_with(char::is_whitespace)
            {
                rest = tag;
                return Some(std::iter::from_fn(|| attribute(&mut rest)).collect());
            }
        }
    })
}

fn attribute(rest: &mut &str) -> Option<(String, String)> {
    let text = rest.trim_start();
    let (name, text) = text.split_at(text.find(|c: char| c.is_whitespace() || "=>".contains(c))?);
    let (value, after) = match text.trim_start().strip_prefix('=').map(str::trim_start) {
        Some(text) if text.starts_with(['"', '\'']) => text[1..].split_once(&text[..1])?,
        Some(text) => text.split_at(text.find(|c: char| c.is_whitespace() || c == '>')?),
        None => ("", text),
    };
    *rest = after;
    (!name.is_empty()).then(|| (name.to_ascii_lowercase(), unescaped(value)))
}

fn unescaped(value: &str) -> String {
    let mut parts = value.split('&');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| {
        match part.split_once(';').and_then(|(name, after)| Some((entity(name)?, after))) {
            Some((character, after)) => text + character.encode_utf8(&mut [0; 4]) + after,
            None => text + "&" + part,
        }
    })
}

fn entity(name: &str) -> Option<char> {
    match name {
        "amp" => Some('&'),
        "gt" => Some('>'),
        "lt" => Some('<'),
        _ => char::from_u32(match name.strip_prefix("#x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok()?,
            None => name.strip_prefix('#')?.parse().ok()?,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_link_starts_from_the_base_or_from_where_the_page_was_found() {
        let asked = Url::parse("https://me:pw@index.example/simple/a/").unwrap();
        let json = r#"{"files": [{"filename": "a.whl", "url": "../a.whl"}]}"#;
        let based = "<BASE href=/files/><a href=a.whl>";
        for (found_at, text, expected) in [
            ("https://index.example/b/c/", json, "https://me:pw@index.example/b/a.whl"),
            ("https://index.example/b/c/", based, "https://me:pw@index.example/files/a.whl"),
            ("https://other.example/b/", "<a href=a.whl>", "https://other.example/b/a.whl"),
        ] {
            let listed = parse(text, &found_at.parse().unwrap(), &asked).unwrap();
            assert_eq!(listed[0].url.as_str(), expected);
        }
    }
}
