//! The settings of a stage, as its instructions leave them.

use crate::formats::dotenv::Variables;
use crate::formats::guest::Guest;
use crate::formats::mounts::guest_path;
use crate::formats::reader::Reader;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::{Format, Stage};
use crate::{Span, Spanned};

/// What a stage hands on to one that starts from it.
#[derive(Clone, Default)]
pub(super) struct State {
    pub base: Option<Spanned<String>>,
    pub arguments: Variables,
    pub variables: Variables,
    pub folder: String,
    pub user: Option<Spanned<Text>>,
    pub entrypoint: Option<Spanned<String>>,
    pub command: Option<Spanned<Vec<String>>>,
    /// Where a `devcontainer.metadata` label is set.
    pub metadata: Option<Span>,
}

impl State {
    pub(super) fn expand(&self, word: &str, span: Span, reader: &mut Reader) -> Option<Text> {
        // An unquoted `${NAME:-two words}` is split in the middle, and is no mistake.
        if word.rfind("${") > word.rfind('}') {
            return Some(word.into());
        }
        reader.expand(word, span, &|name| {
            self.variables.get(name).or(self.arguments.get(name)).cloned()
        })
    }

    pub(super) fn resolve(&self, path: &str) -> String {
        guest_path(&if path.starts_with('/') {
            path.into()
        } else {
            format!("{}/{path}", self.folder)
        })
    }

    pub(super) fn describe(self, guest: &mut Guest) {
        guest.base = self.base;
        guest.environment.command = self.command.filter(|words| !words.is_empty());
        if let Some(Spanned { value, span }) = self.entrypoint {
            guest.hook(Stage::Entrypoint, value, span);
        }
        if let Some(Spanned { value, span }) = self.user {
            guest.each(&[Node::from_text(value, span)], Guest::user);
        }
        if let Some(span) = self.metadata.filter(|_| guest.container.format == Format::Devcontainer)
        {
            let message = "this `devcontainer.metadata` label can add mounts and privileges".into();
            guest.unread(
                span,
                "devcontainer.metadata",
                message,
                "move its settings to devcontainer.json",
            );
        }
    }
}
