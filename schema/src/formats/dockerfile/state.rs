//! The settings of a stage, as its instructions leave them.

use crate::formats::builder::ContainerBuilder;
use crate::formats::dotenv::Variables;
use crate::formats::mounts::guest_path;
use crate::formats::reader::FileReader;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::{ContainerFormat, Stage};
use crate::{Span, Spanned};

/// What a stage hands on to one that starts from it.
#[derive(Clone, Default)]
pub(super) struct StageSettings {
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

impl StageSettings {
    pub(super) fn expand(&self, word: &str, span: Span, reader: &mut FileReader) -> Option<Text> {
        // An unquoted `${NAME:-two words}` is split in the middle, and is no mistake.
        if word.rfind("${") > word.rfind('}') {
            return Some(word.into());
        }
        reader.expand(word, span, &|name| {
            self.variables.get(name).or(self.arguments.get(name)).cloned()
        })
    }

    pub(super) fn may_be_root(&self) -> bool {
        let user = self.user.as_ref().map(|user| user.value.value()).unwrap_or_default();
        matches!(user.split(':').next(), Some("" | "root" | "0"))
    }

    pub(super) fn resolve(&self, path: &str) -> String {
        let folder = if path.starts_with('/') { "" } else { self.folder.as_str() };
        guest_path(&format!("{folder}/{path}"))
    }

    pub(super) fn describe(self, builder: &mut ContainerBuilder) {
        builder.base = self.base;
        builder.environment.command = self.command.filter(|words| !words.is_empty());
        if let Some(Spanned { value, span }) = self.entrypoint {
            builder.hook(Stage::Entrypoint, value, span);
        }
        if let Some(Spanned { value, span }) = self.user {
            builder.each(&[Node::from_text(value, span)], ContainerBuilder::user);
        }
        let is_devcontainer = builder.container.format == ContainerFormat::Devcontainer;
        if let Some(span) = self.metadata.filter(|_| is_devcontainer) {
            let message = "this `devcontainer.metadata` label can add mounts and privileges".into();
            let help = "move its settings to devcontainer.json";
            builder.unread(span, "devcontainer.metadata", message, help);
        }
    }
}
