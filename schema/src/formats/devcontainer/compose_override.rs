//! The Compose file that the reference CLI writes from a devcontainer's settings.
//!
//! It pastes values into YAML as they are, so one that is not plain text can add any setting.

use crate::formats::builder::ContainerBuilder;
use crate::formats::mounts::{MountSource, Storage, has_drive};
use crate::formats::text::Text;
use crate::formats::tree::Node;

/// Reports the settings of `node` that would mean something else once they are pasted.
pub(super) fn check(node: &Node, builder: &mut ContainerBuilder) {
    let text = |node: &Node| node.text().map(Text::value).unwrap_or_default();
    for setting in ["containerUser", "capAdd", "securityOpt"].iter().flat_map(|key| node.list(key))
    {
        let value = text(setting).replace("${PWD}", "/").replace("${HOME}", "/");
        if !is_plain(&value) || value.contains('$') {
            builder.misshapen(setting.span, "setting");
        }
    }
    for (name, span, _) in node.get("containerEnv").map(Node::entries).unwrap_or_default() {
        if name.contains(['\'', '$']) || name.contains(char::is_control) {
            builder.misshapen(span, "variable");
        }
    }
    // This one stands between double quotes.
    if let Some(entrypoint) = node.get("entrypoint").filter(|node| text(node).contains('"')) {
        builder.misshapen(entrypoint.span, "entrypoint");
    }
}

/// An entry of `mounts`, which becomes `source:target` whatever its type and its other fields.
pub(super) fn storage(mount: &Node) -> Option<Storage> {
    let nothing = Text::default();
    let text = mount.text().or(mount.get("source").and_then(Node::text)).unwrap_or(&nothing);
    let spec = mount.text().map(Text::symbolic).unwrap_or_default();
    let field = |names: &[&str]| {
        let mut fields = spec.rsplit(',').filter_map(|field| field.split_once('='));
        let value = fields.find(|(key, _)| names.contains(key)).map(|(_, value)| value);
        value.and_then(|value| value.split('=').next()).map(String::from).or(mount.string(names[0]))
    };
    let source = field(&["source", "src"]).unwrap_or_default();
    let at = field(&["target", "destination", "dst"])?;
    let entry = format!("{}{at}", &source[if has_drive(&source) { 2 } else { 0 }..]);
    let has_open_field = spec.split(',').any(|field| field.starts_with("${"));
    if !is_plain(&entry) || entry.contains(':') || has_open_field {
        return None;
    }
    let kind = field(&["type"]);
    let kind = kind.as_deref().filter(|kind| ["bind", "volume"].contains(kind));
    let source = MountSource::new(kind.filter(|_| !source.is_empty()), &source, text);
    Some(Storage { source, at, writable: true })
}

fn is_plain(value: &str) -> bool {
    !value.contains(char::is_control)
        && !value.contains(" #")
        && !value.trim_start().starts_with(['"', '\'', '[', '{', '&', '*', '!', '|', '>'])
}
