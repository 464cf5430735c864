//! devcontainer.json, with its Dockerfile, Compose files and Features.

mod features;
mod run_args;
mod variables;

use std::collections::BTreeSet;
use std::rc::Rc;

use super::dockerfile::{self, Recipe, Request};
use super::dotenv::Variables;
use super::guest::Guest;
use super::mounts::{Source, Storage, guest_path};
use super::reader::{File, Reader};
use super::text::Text;
use super::tree::Node;
use super::{compose, json, shell, waivers};
use crate::Span;
use crate::model::{Anchor, Format, HostPath, Privilege, Role, Stage, WorkspaceMode};
use variables::{Folders, Use};

const STAGES: [(&str, Stage); 5] = [
    ("onCreateCommand", Stage::OnCreate),
    ("updateContentCommand", Stage::UpdateContent),
    ("postCreateCommand", Stage::PostCreate),
    ("postStartCommand", Stage::PostStart),
    ("postAttachCommand", Stage::PostAttach),
];

/// Docker's official images, which carry no `devcontainer.metadata` label.
const UNLABELLED: &str = "alpine archlinux buildpack-deps busybox debian eclipse-temurin fedora gcc \
    golang node php python ruby rust ubuntu";

pub(super) fn lower(file: File, reader: &mut Reader) -> Option<Vec<Guest>> {
    let (written, comments) = json::parse(&file, reader)?;
    let waivers = waivers::read(&file, &comments, reader);
    let folders = Folders::new(&file, &written, reader);
    let config = folders.substitute(&written, Use::Setting, reader)?;
    let uses_compose = config.get("dockerComposeFile").is_some();
    let mut guests = if uses_compose {
        from_compose(&config, &file, reader)?
    } else {
        vec![single(&config, &file, &folders, reader)?]
    };
    let guest = guests.first_mut()?;
    unread_label(guest);
    features::apply(&config, &file, &folders, guest, reader)?;
    shared_settings(&config, &file, uses_compose, guest);
    guest.each(config.list("containerUser"), Guest::user);
    if !uses_compose {
        run_args::apply(config.list("runArgs"), guest, reader);
    }
    if let Some(gpu) = config.at(&["hostRequirements", "gpu"])
        && gpu.text().is_none_or(|flag| flag.value() != "false")
    {
        guest.gpu(gpu.span);
    }
    guest.each(config.list("remoteUser"), Guest::user);
    for (name, _, node) in config.get("remoteEnv").map(Node::entries).unwrap_or_default() {
        node.text().inspect(|&text| guest.add_variable(name, node.span.with(text.clone())));
    }
    if let Some(commands) = written.get("initializeCommand") {
        let commands = folders.substitute(commands, Use::HostCommand, reader)?;
        let lines =
            each_command(&commands).into_iter().map(|node| node.span.with(shell::line(node)));
        guest.container.host_commands.extend(lines.filter(|line| !line.trim().is_empty()));
    }
    codespace_permissions(&config, guest);
    guest.container.wait_for = config.get("waitFor").and_then(|node| {
        let name = node.text()?.value();
        let stage = STAGES.iter().find(|(key, _)| *key == name);
        Some(node.span.with(stage.map_or(Stage::Entrypoint, |(_, stage)| *stage)))
    });
    guest.container.inputs = reader.inputs.iter().cloned().collect();
    reader.spend(64 * waivers.len() * guests.len(), config.span)?;
    for guest in &mut guests {
        guest.environment.waivers.extend_from_slice(&waivers);
    }
    Some(guests)
}

/// What a codespace's token may do in other repositories.
fn codespace_permissions(config: &Node, guest: &mut Guest) {
    let repositories = config.at(&["customizations", "codespaces", "repositories"]);
    for (name, _, repository) in repositories.map(Node::entries).unwrap_or_default() {
        for entry in repository.get("permissions").map(Node::assignments).unwrap_or_default() {
            let right = entry.text().map(Text::symbolic).unwrap_or_default();
            // Writing includes reading, so that going from one to the other only narrows.
            for right in BTreeSet::from([right.replace("write", "read"), right]) {
                guest.allow(format!("use `{right}` on `{name}` from a codespace"), entry.span);
            }
        }
    }
}

fn from_compose(config: &Node, file: &File, reader: &mut Reader) -> Option<Vec<Guest>> {
    let service = config.get("service").and_then(|node| Some(node.span.with(node.text()?.value())));
    let Some(service) = service else {
        let help = "add `\"service\"`, with the name of the one to work in";
        reader.refuse(config.get("dockerComposeFile")?.span, "no Compose service is named", help);
        return None;
    };
    let paths: Vec<_> =
        config.list("dockerComposeFile").iter().map(|path| beside(file, path)).collect();
    if paths.is_empty() {
        let message = "an empty `dockerComposeFile` leaves the files to the host's settings";
        reader.refuse(config.get("dockerComposeFile")?.span, message, "name the Compose files");
        return None;
    }
    compose::lower_for_devcontainer(&paths, &service, reader)
}

/// A container from an image or a Dockerfile.
fn single(config: &Node, file: &File, folders: &Folders, reader: &mut Reader) -> Option<Guest> {
    let keys = ["image", "build", "dockerFile", "name"];
    let key = keys.iter().find_map(|key| config.map()?.get(*key)).map(|(key, _)| *key);
    let span = key.unwrap_or(Span { end: config.span.start + 1, ..config.span });
    let name = span.with("devcontainer".into());
    let mut guest = Guest::new(name, config.span, Format::Devcontainer, Role::Agent);
    let dockerfile = config.get("dockerFile").or(config.at(&["build", "dockerfile"]));
    let dockerfile = dockerfile.or(config.at(&["build", "dockerFile"]));
    match (dockerfile.map(|path| beside(file, path)), config.get("image")) {
        (Some(path), _) => build(config, &path, file, &mut guest, reader)?,
        (None, Some(image)) => guest.pull(image),
        (None, None) => {
            let message = "no image, Dockerfile or Compose file is named".into();
            guest.unread(span, "image", message, "add `image`, `build` or `dockerComposeFile`");
        }
    }
    if config.string("overrideCommand").as_deref() != Some("false") {
        guest.container.hooks.clear();
        guest.environment.command = None;
    }
    workspace(config, folders, &mut guest);
    for port in config.list("appPort") {
        // The reference CLI keeps a number on the loopback address, and passes a string on as it is.
        match port.text().filter(|_| !file.text[port.span.range()].starts_with('"')) {
            Some(number) => guest.publish(Some("127.0.0.1"), &number.value(), port.span),
            None => guest.port(port),
        }
    }
    Some(guest)
}

fn build(
    config: &Node,
    path: &Node,
    file: &File,
    guest: &mut Guest,
    reader: &mut Reader,
) -> Option<()> {
    let Some(dockerfile) = path.text().map(Text::path) else {
        guest.misshapen(path.span, "Dockerfile path");
        return Some(());
    };
    let context = config.get("context").or(config.at(&["build", "context"]));
    let context = context.map(|context| beside(file, context)).unwrap_or_else(|| {
        let mut folder = Text::from(".");
        folder.base = Some(Rc::new(dockerfile.join("..")));
        Node::from_text(folder, path.span)
    });
    if let Some(first) =
        config.at(&["build", "options"]).and_then(|options| options.items().first())
    {
        let message = "`build.options` can change what is built".into();
        guest.unread(first.span, "build.options", message, "use `build.args` and `build.target`");
    }
    let request = Request {
        recipe: Recipe::File(path.span.with(dockerfile)),
        context: &context,
        target: config.at(&["build", "target"]),
        arguments: config.at(&["build", "args"]).map(Node::assignments).unwrap_or_default(),
        contexts: Vec::new(),
        host: &Variables::new(),
    };
    dockerfile::build(&request, guest, reader)
}

fn workspace(config: &Node, folders: &Folders, guest: &mut Guest) {
    let (source, at, span) = match config.get("workspaceMount") {
        None => {
            let root = HostPath::new(Anchor::Repository);
            (root, folders.repository_in_guest.clone(), guest.environment.name.span)
        }
        Some(node) if node.text().is_some_and(|text| text.symbolic().is_empty()) => return,
        Some(node) => match node.text().and_then(Storage::fields) {
            Some(Storage { source: Source::Host(source), at, writable: true })
                if source.anchor == Anchor::Repository && !source.escapes() =>
            {
                (source, guest_path(&at), node.span)
            }
            other => return guest.mount(other, node),
        },
    };
    let workspace = &mut guest.environment.workspace;
    (workspace.source, workspace.at) = (span.with(source), span.with(at));
    workspace.mode = span.with(WorkspaceMode::Bind);
}

/// The settings that a Feature can have too.
fn shared_settings(node: &Node, file: &File, uses_compose: bool, guest: &mut Guest) {
    // To the reference CLI, every string but the empty one is true, even "false".
    if let Some(flag) = node.get("privileged")
        && &file.text[flag.span.range()] != "false"
        && guest.setting(flag).is_some()
    {
        guest.grant(Privilege::Privileged, flag.span);
    }
    guest.each(node.list("capAdd"), Guest::add_capability);
    guest.each(node.list("securityOpt"), Guest::security_option);
    for assignment in node.get("containerEnv").map(Node::assignments).unwrap_or_default() {
        guest.assign(&assignment, &Variables::new());
    }
    for mount in node.list("mounts") {
        let is_marked =
            ["readonly", "readOnly", "read_only", "ro"].iter().any(|key| mount.is_on(key));
        let fields = mount.text().cloned().or_else(|| as_fields(mount).filter(|_| !uses_compose));
        let mut storage =
            fields.as_ref().map_or_else(|| Storage::object(mount, !is_marked), Storage::fields);
        // The reference CLI keeps only the source and the target of an object, and with Compose
        // of a string too.
        if let Some(storage) = storage.as_mut().filter(|_| uses_compose || fields.is_none())
            && !std::mem::replace(&mut storage.writable, true)
        {
            guest.container.dropped_read_only.push(mount.span);
        }
        guest.mount(storage, mount);
    }
    if let Some(entrypoint) = node.get("entrypoint") {
        guest.hook(Stage::Entrypoint, shell::line(entrypoint), entrypoint.span);
    }
    for (key, stage) in STAGES {
        for command in node.get(key).map(each_command).unwrap_or_default() {
            guest.receives(command);
            guest.hook(stage, shell::line(command), command.span);
        }
    }
    let extensions =
        node.at(&["customizations", "vscode"]).map_or(&[][..], |code| code.list("extensions"));
    for extension in extensions.iter().chain(node.list("extensions")) {
        let id = extension.text().map(|id| id.value().to_lowercase()).unwrap_or_default();
        // A leading `-` leaves an extension out, and a version may follow `@`.
        if let Some(id) = id.split('@').next().filter(|id| !id.is_empty() && !id.starts_with('-')) {
            guest.container.extensions.push(extension.span.with(id.into()));
        }
    }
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
fn each_command(node: &Node) -> Vec<&Node> {
    match node.map() {
        Some(_) => node.entries().into_iter().map(|(_, _, command)| command).collect(),
        None => vec![node],
    }
}

fn unread_label(guest: &mut Guest) {
    let Some(image) = guest.base.clone() else { return };
    let name = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    let name = name.split([':', '@']).next().filter(|_| !name.contains('/'));
    if !UNLABELLED.split(' ').any(|known| Some(known) == name) {
        let message = format!(
            "a `devcontainer.metadata` label in the image `{}` can add mounts and privileges",
            image.value
        );
        let help = "read the label with `docker inspect`, pin the image by digest, and waive this";
        guest.unread(image.span, &image, message, help);
    }
}

/// `path`, made relative to the folder of `file` in place of the one that is opened.
fn beside(file: &File, path: &Node) -> Node {
    let Some(mut text) = path.text().cloned() else { return path.clone() };
    text.base = Some(Rc::new(file.folder()));
    Node::from_text(text, path.span)
}
