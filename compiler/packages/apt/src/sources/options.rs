//! The options in apt.conf and its like.

use std::collections::BTreeMap;
use std::path::Path;

use super::apt::read_text;

/// A file may include itself.
const MOST_INCLUDES: usize = 100;

#[derive(Default)]
pub(super) struct AptOptions {
    /// By lower-case name, such as `acquire::http::proxy`.
    values: BTreeMap<String, String>,
    includes: usize,
}

impl AptOptions {
    /// What apt-get sees. An empty value counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let own = self.values.get(&format!("binary::apt-get::{name}"));
        own.or(self.values.get(name)).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Reads `A::B "value";`, `A { B "value"; };`, `#clear A;` and `#include "FILE";`.
    pub(super) fn read(&mut self, mut text: &str) {
        let (mut scopes, mut name) = (Vec::new(), "");
        while let Some(first) = text.chars().next() {
            let end = |closer: &str| {
                text[1..].find(closer).map_or(text.len(), |at| 1 + at + closer.len())
            };
            let length = match first {
                '#' => self.directive(&text[..end("\n")]).unwrap_or_else(|| end("\n")),
                '/' if text.starts_with("//") => end("\n"),
                '/' if text.starts_with("/*") => end("*/"),
                '"' => {
                    let key = scopes.iter().chain([&name]).copied().collect::<Vec<_>>().join("::");
                    self.values
                        .insert(key.to_lowercase(), text[..end("\"")].trim_matches('"').into());
                    end("\"")
                }
                '{' | '}' | ';' => {
                    match first {
                        '{' => scopes.push(name),
                        '}' => drop(scopes.pop()),
                        _ => {}
                    }
                    name = "";
                    1
                }
                space if space.is_whitespace() => space.len_utf8(),
                _ => {
                    let is_end = |c: char| c.is_whitespace() || "\"{};".contains(c);
                    name = &text[..text.find(is_end).unwrap_or(text.len())];
                    name.len()
                }
            };
            text = &text[length..];
        }
    }

    /// Obeys the directive that starts `line`, and gives its length. `None` for a comment.
    fn directive(&mut self, line: &str) -> Option<usize> {
        let (statement, _) = line.split_once(';')?;
        let (verb, argument) = statement.split_once(char::is_whitespace)?;
        let argument = argument.trim().trim_matches('"');
        match verb {
            "#clear" => {
                let below = format!("{}::", argument.to_lowercase());
                self.values.retain(|name, _| !format!("{name}::").starts_with(&below));
            }
            "#include" if self.includes < MOST_INCLUDES => {
                self.includes += 1;
                self.read(&read_text(Path::new(argument)).unwrap_or_default());
            }
            _ => return None,
        }
        Some(statement.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_are_obeyed_and_comments_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("more");
        let include = format!("#include \"{}\";", path.display());
        std::fs::write(&path, format!("More \"1\"; {include}")).unwrap();
        let mut options = AptOptions::default();
        options.read(&format!(
            "A::B \"1\"; AB \"2\";\n#clear A; C \"3\";\n# clear AB; C \"4\";\n{include}\n\
             Binary::apt-get::D \"5\"; D \"6\";"
        ));
        let found = ["a::b", "ab", "c", "more", "d"].map(|name| options.get(name));
        assert_eq!(found, [None, Some("2"), Some("3"), Some("1"), Some("5")]);
    }
}
