//! The settings that devcontainer.json and a Feature's manifest have in common.

use super::compose_override;
use crate::formats::builder::ContainerBuilder;
use crate::formats::dotenv::Variables;
use crate::formats::mounts::Storage;
use crate::formats::reader::File;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::{Privilege, Stage};

pub(super) const STAGES: [(&str, Stage); 5] = [
    ("onCreateCommand", Stage::OnCreate),
    ("updateContentCommand", Stage::UpdateContent),
    ("postCreateCommand", Stage::PostCreate),
    ("postStartCommand", Stage::PostStart),
    ("postAttachCommand", Stage::PostAttach),
];

pub(super) fn apply(node: &Node, file: &File, uses_compose: bool, builder: &mut ContainerBuilder) {
    if uses_compose {
        compose_override::check(node, builder);
    }
    if let Some(flag) = node.get("privileged")
        && !is_false(flag, file)
        && builder.setting(flag).is_some()
    {
        builder.grant(Privilege::Privileged, flag.span);
    }
    builder.each(node.list("capAdd"), ContainerBuilder::add_capability);
    builder.each(node.list("securityOpt"), ContainerBuilder::security_option);
    for assignment in node.assignments_of("containerEnv") {
        builder.assign(&assignment, &Variables::new());
    }
    node.list("mounts").iter().for_each(|entry| mount(entry, uses_compose, builder));
    node.get("customizations").inspect(|settings| builder.receives(settings));
    for (key, stage) in STAGES {
        for command in node.get(key).map(each_command).unwrap_or_default() {
            builder.receives(command);
            builder.hook(stage, command.command_line(), command.span);
        }
    }
    let extensions = node.list_at(&["customizations", "vscode", "extensions"]);
    for extension in extensions.iter().chain(node.list("extensions")) {
        let id = extension.text().map(|id| id.value().to_lowercase()).unwrap_or_default();
        // A leading `-` leaves an extension out, and a version may follow `@`.
        if let Some(id) = id.split('@').next().filter(|id| !id.is_empty() && !id.starts_with('-')) {
            builder.container.extensions.push(extension.span.with(id.into()));
        }
    }
}

fn mount(entry: &Node, uses_compose: bool, builder: &mut ContainerBuilder) {
    let is_marked = ["readonly", "readOnly", "read_only", "ro"].iter().any(|key| entry.is_on(key));
    let fields = entry.text().cloned().or_else(|| as_fields(entry).filter(|_| !uses_compose));
    let written =
        fields.as_ref().map_or_else(|| Storage::object(entry, !is_marked), Storage::fields);
    let is_read_only = written.as_ref().is_some_and(|storage| !storage.writable);
    // The reference CLI keeps only the source and the target of an object.
    let storage = match fields {
        _ if uses_compose => compose_override::storage(entry),
        None => written.map(|storage| Storage { writable: true, ..storage }),
        Some(_) => written,
    };
    if is_read_only && storage.as_ref().is_some_and(|storage| storage.writable) {
        builder.container.dropped_read_only.push(entry.span);
    }
    builder.mount(storage, entry);
}

/// A mount's object as the `--mount` value that it becomes, if a comma in it starts more fields.
fn as_fields(mount: &Node) -> Option<Text> {
    let (mut fields, mut has_more) = (Text::default(), false);
    for key in ["type", "source", "target"] {
        let Some(value) = mount.get(key).and_then(Node::text) else { continue };
        has_more |= value.value().contains(',');
        fields.push_str(&format!(",{key}="));
        fields.push(value.clone());
        fields.base.clone_from(&value.base);
    }
    has_more.then_some(fields)
}

/// An object holds several commands; a string or an array is one.
pub(super) fn each_command(node: &Node) -> Vec<&Node> {
    match node.map() {
        Some(_) => node.entries().into_iter().map(|(_, _, command)| command).collect(),
        None => vec![node],
    }
}

/// A string is not, even "false".
pub(super) fn is_false(flag: &Node, file: &File) -> bool {
    &file.text[flag.span.range()] == "false"
}
