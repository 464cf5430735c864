//! The file that tells a guest's cargo where its crates are.

use std::collections::BTreeMap;

use envc_store::Digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::CARGO_VENDOR;

/// No variable can redirect cargo, but it reads this file from any folder.
pub(crate) const CARGO_SETTINGS: &str = "/.cargo/config.toml";
/// Has a folder for each git source and each other registry.
pub(crate) const OTHER_SOURCES: &str = "/opt/cargo/sources";
/// Removes the replacements of other sources, which are the file's last sections.
pub(crate) const REMOVE_REPLACEMENTS: &str =
    r"sed -i '/^\[source\.locked-/,$d' /.cargo/config.toml";
/// Cargo will not ask a registry that needs a token unless it has one. The gateway replaces it.
pub(crate) const PLACEHOLDER: &str = "added-by-the-gateway";

/// The sections beside those for the default registry: the text of each, by its first line.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// What an earlier stage has added to `text`.
    pub(crate) fn parse(text: &str) -> Self {
        let added = text.strip_prefix(&Self::default().text("vendored")).unwrap_or_default();
        let sections = added.split("\n\n").filter_map(|it| it.trim().split_once('\n'));
        Self(sections.map(|(head, body)| (head.into(), body.into())).collect())
    }

    pub(crate) fn add_registry(&mut self, name: &str, index: &str, has_token: bool) {
        let token = if has_token { format!("\ntoken = \"{PLACEHOLDER}\"") } else { String::new() };
        let body = format!("index = {}{token}", json!(index));
        self.0.insert(format!("[registries.{}]", json!(name)), body);
    }

    /// Has cargo read [`folder_of`] `source` in place of the source that `keys` describe.
    pub(crate) fn replace(&mut self, source: &str, keys: &[(String, String)]) {
        let name = format!("locked-{}", short_name(source));
        let mut lines =
            Vec::from_iter(keys.iter().map(|(key, it)| format!("{key} = {}", json!(it))));
        lines.push(format!("replace-with = \"{name}-copy\""));
        self.0.insert(format!("[source.{name}]"), lines.join("\n"));
        let folder = format!("directory = \"{}\"", folder_of(source));
        self.0.insert(format!("[source.{name}-copy]"), folder);
    }

    /// `source` replaces the default registry: `vendored` or `mirror`. Cargo takes only one.
    pub(crate) fn text(&self, source: &str) -> String {
        let added = Vec::from_iter(self.0.iter().map(|(head, body)| format!("\n{head}\n{body}\n")));
        format!(
            "[source.crates-io]\nreplace-with = \"{source}\"\n\n\
             [source.vendored]\ndirectory = \"{CARGO_VENDOR}\"\n{}",
            added.concat()
        )
    }
}

pub(crate) fn folder_of(source: &str) -> String {
    format!("{OTHER_SOURCES}/{}", short_name(source))
}

/// The same for the spellings that cargo takes for one source, since it refuses a second definition.
fn short_name(source: &str) -> String {
    let (address, query) = source.split_once('?').unwrap_or((source, ""));
    let address = address.trim_end_matches('/').trim_end_matches(".git").to_ascii_lowercase();
    let query = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
    Digest::of(json!([address, query]).to_string()).hex()[..16].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_stage_adds_to_the_settings_of_an_earlier_one() {
        let git = |url: &str| [("git".to_owned(), url.to_owned())];
        let mut first = Settings::default();
        first.add_registry("corp", "sparse+https://r.example/", false);
        first.replace("https://git.example/a.git?branch=x%2Fy", &git("a"));
        let mut second = Settings::parse(&first.text("vendored"));
        assert_eq!(second.text("vendored"), first.text("vendored"));
        second.replace("https://git.example/a?branch=x/y", &git("a"));
        second.replace("https://git.example/b", &git("b\n\n\""));
        let all: toml::Table = second.text("vendored").parse().unwrap();
        assert_eq!(all["source"].as_table().unwrap().len(), 6);
    }
}
