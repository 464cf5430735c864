//! The report as one page that loads nothing.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Serde, Value};
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Fleet;

#[derive(Serialize)]
struct Page<'a> {
    fleet: &'a Fleet,
    style: Inline,
    script: Inline,
}

/// The page's Content Security Policy admits these by their hashes, and nothing else.
#[derive(Serialize)]
struct Inline {
    text: String,
    hash: String,
}

impl Inline {
    fn new(text: &str) -> Self {
        // A browser hashes the text with its line ends made `\n`.
        let text = text.replace('\r', "");
        Self { hash: BASE64_STANDARD.encode(Sha256::digest(text.as_bytes())), text }
    }
}

impl Fleet {
    pub fn html(&self) -> String {
        let [style, script] = [include_str!("page.css"), include_str!("page.js")].map(Inline::new);
        let page = Value::from(Serde(Page { fleet: self, style, script }));
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        // The name's ending is what turns escaping on.
        let text = templates.render_named_str("page.html", include_str!("page.html"), page);
        text.expect("the template fits the report") + "\n"
    }
}
