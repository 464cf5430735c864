//! devcontainer.json, with its Dockerfile, Compose files and Features.

mod compose_override;
mod features;
mod recognise;
pub(super) mod run_args;
mod settings;
mod variables;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use super::builder::ContainerBuilder;
use super::dockerfile::{self, ImageBuild, Recipe};
use super::dotenv::Variables;
use super::mounts::{MountSource, Storage, guest_path};
use super::reader::{File, FileReader};
use super::text::Text;
use super::tree::Node;
use super::{Format, NameMatch, Reading, first_line, name_and_extension};
use super::{compose, json, waivers};
use crate::model::{Anchor, ContainerFormat, HostPath, Stage, WorkspaceMode};
use crate::{Loader, Sources, Span};
use settings::{STAGES, each_command, is_false};
use variables::{Folders, Use};

/// Docker's official images, which carry no `devcontainer.metadata` label.
const UNLABELLED: &str = "alpine archlinux buildpack-deps busybox debian eclipse-temurin fedora gcc \
    golang node php python ruby rust ubuntu";

pub(super) struct Devcontainer;

impl Format for Devcontainer {
    fn is_discovered(&self, path: &Path) -> bool {
        let mut names = path.iter().rev();
        match names.next().unwrap_or_default().as_encoded_bytes() {
            b"devcontainer.json" => names.take(2).any(|folder| folder == ".devcontainer"),
            name => name == b".devcontainer.json",
        }
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let fit =
            if name.contains("devcontainer.json") { NameMatch::Possible } else { NameMatch::Guess };
        ["json", "jsonc"].contains(&&*extension).then_some(fit)
    }

    fn matches_text(&self, text: &str) -> bool {
        first_line(text).starts_with('{')
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let (written, comments) = reader.accept(json::parse(&file))?;
    if !recognise::is_devcontainer(&file, &written) {
        return reader.stop(
            Span::new(file.id, 0..0),
            "this JSON file is of no kind that envc judges",
            "leave it out; or, if it is a devcontainer, end its name in `devcontainer.json`",
        );
    }
    let waivers = waivers::read(&file, &comments, reader);
    let folders = Folders::new(&file, &written, reader);
    let config = folders.substitute(&written, Use::Setting, reader)?;
    let uses_compose = uses_compose(&config);
    let mut builders = if uses_compose {
        from_compose(&config, &file, &folders, reader)?
    } else {
        vec![single(&config, &file, &folders, reader)?]
    };
    let builder = builders.first_mut()?;
    unread_label(builder);
    if !runs_own_command(&config, &file) {
        builder.container.hooks.retain(|hook| hook.0 != Stage::Entrypoint);
        builder.environment.command = None;
    }
    features::apply(&config, &file, &folders, builder, reader)?;
    settings::apply(&config, &file, uses_compose, builder);
    builder.each(config.list("containerUser"), ContainerBuilder::user);
    if !uses_compose {
        run_args::apply(config.list("runArgs"), builder, reader);
    }
    if let Some(gpu) = config.at(&["hostRequirements", "gpu"])
        && gpu.text().is_none_or(|flag| flag.value() != "false")
    {
        builder.gpu(gpu.span);
    }
    builder.each(config.list("remoteUser"), ContainerBuilder::user);
    for (name, _, node) in config.get("remoteEnv").map(Node::entries).unwrap_or_default() {
        node.text().inspect(|&text| builder.add_variable(name, node.span.with(text.clone())));
    }
    if let Some(commands) = written.get("initializeCommand") {
        let commands = folders.substitute(commands, Use::HostCommand, reader)?;
        let lines =
            each_command(&commands).into_iter().map(|node| node.span.with(node.command_line()));
        builder.container.host_commands.extend(lines.filter(|line| !line.trim().is_empty()));
    }
    codespace_permissions(&config, builder);
    builder.container.wait_for = config.get("waitFor").and_then(|node| {
        let name = node.text()?.value();
        let stage = STAGES.iter().find(|(key, _)| *key == name);
        Some(node.span.with(stage.map_or(Stage::Entrypoint, |(_, stage)| *stage)))
    });
    builder.container.inputs = reader.inputs.iter().cloned().collect();
    reader.spend(64 * waivers.len() * builders.len(), config.span)?;
    for builder in &mut builders {
        builder.environment.waivers.extend_from_slice(&waivers);
    }
    Some(builders)
}

/// To the reference CLI, an image or a Dockerfile comes first.
fn uses_compose(config: &Node) -> bool {
    config.get("dockerComposeFile").is_some()
        && config.get("image").is_none()
        && dockerfile_path(config).is_none()
}

fn dockerfile_path(config: &Node) -> Option<&Node> {
    config.get("dockerFile").or(config.at(&["build", "dockerfile"]))
}

/// Whether the entrypoint and the command of the image, or of the service, are run.
fn runs_own_command(config: &Node, file: &File) -> bool {
    config.get("overrideCommand").map_or(uses_compose(config), |flag| is_false(flag, file))
}

/// What a codespace's token may do in other repositories.
fn codespace_permissions(config: &Node, builder: &mut ContainerBuilder) {
    let repositories = config.at(&["customizations", "codespaces", "repositories"]);
    for (name, _, repository) in repositories.map(Node::entries).unwrap_or_default() {
        for entry in repository.assignments_of("permissions") {
            let right = entry.text().map(Text::symbolic).unwrap_or_default();
            // Writing includes reading, so that going from one to the other only narrows.
            for right in BTreeSet::from([right.replace("write", "read"), right]) {
                builder.allow(format!("use `{right}` on `{name}` from a codespace"), entry.span);
            }
        }
    }
}

fn from_compose(
    config: &Node,
    file: &File,
    folders: &Folders,
    reader: &mut FileReader,
) -> Option<Vec<ContainerBuilder>> {
    let span = config.get("dockerComposeFile")?.span;
    let service = config.get("service").and_then(|node| Some(node.span.with(node.text()?.value())));
    let Some(service) = service else {
        let help = "add `\"service\"`, with the name of the one to work in";
        return reader.stop(span, "no Compose service is named", help);
    };
    let paths: Vec<_> =
        config.list("dockerComposeFile").iter().map(|path| beside(file, path)).collect();
    let opened = span.with(HostPath::clone(&folders.local));
    compose::lower_for_devcontainer(&paths, &opened, &service, reader)
}

/// A container from an image or a Dockerfile.
fn single(
    config: &Node,
    file: &File,
    folders: &Folders,
    reader: &mut FileReader,
) -> Option<ContainerBuilder> {
    let keys = ["image", "build", "dockerFile", "name"];
    let key = keys.iter().find_map(|key| config.map()?.get(*key)).map(|(key, _)| *key);
    let span = key.unwrap_or(Span { end: config.span.start + 1, ..config.span });
    let name = span.with("devcontainer".into());
    let mut builder = ContainerBuilder::new(name, config.span, ContainerFormat::Devcontainer);
    match (dockerfile_path(config).map(|path| beside(file, path)), config.get("image")) {
        (Some(path), _) => build(config, &path, file, &mut builder, reader)?,
        (None, Some(image)) => builder.pull(image),
        (None, None) => {
            let message = "no image, Dockerfile or Compose file is named".into();
            builder.unread(span, "image", message, "add `image`, `build` or `dockerComposeFile`");
        }
    }
    if let Some(files) = config.get("dockerComposeFile") {
        let message = "beside an image or a Dockerfile, only some tools read Compose files".into();
        builder.unread(files.span, "dockerComposeFile", message, "remove one of the two");
    }
    workspace(config, folders, &mut builder);
    for port in config.list("appPort") {
        // The reference CLI keeps a number on the loopback address, and passes a string on as it is.
        match port.text().filter(|_| !file.text[port.span.range()].starts_with('"')) {
            Some(number) => builder.publish(Some("127.0.0.1"), &number.value(), port.span),
            None => builder.port(port),
        }
    }
    Some(builder)
}

fn build(
    config: &Node,
    path: &Node,
    file: &File,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<()> {
    let Some(text) = builder.text(path, "Dockerfile path") else { return Some(()) };
    let dockerfile = text.path();
    let context = config.get("context").or(config.at(&["build", "context"]));
    let context = context.map(|context| beside(file, context));
    let context = context.unwrap_or_else(|| Node::from_folder(dockerfile.join(".."), path.span));
    if let Some(first) = config.list_at(&["build", "options"]).first() {
        let message = "`build.options` can change what is built".into();
        builder.unread(first.span, "build.options", message, "use `build.args` and `build.target`");
    }
    config.list_at(&["build", "cacheFrom"]).iter().for_each(|image| builder.draw_on(image));
    let request = ImageBuild {
        recipe: Recipe::File(path.span.with(dockerfile)),
        context: &context,
        target: config.at(&["build", "target"]),
        arguments: config.at(&["build", "args"]).map(Node::assignments).unwrap_or_default(),
        contexts: Vec::new(),
        host: &Variables::new(),
    };
    dockerfile::build(&request, builder, reader)
}

fn workspace(config: &Node, folders: &Folders, builder: &mut ContainerBuilder) {
    let (source, at, span) = match config.get("workspaceMount") {
        None => {
            let root = HostPath::new(Anchor::Repository);
            (root, folders.repository_in_guest.clone(), builder.environment.name.span)
        }
        Some(node) if node.text().is_some_and(|text| text.symbolic().is_empty()) => return,
        Some(node) => match node.text().and_then(Storage::fields) {
            Some(Storage { source: MountSource::Host(source), at, writable: true })
                if !source.is_outside_repository() =>
            {
                (source, guest_path(&at), node.span)
            }
            other => return builder.mount(other, node),
        },
    };
    let workspace = &mut builder.environment.workspace;
    (workspace.source, workspace.at) = (span.with(source), span.with(at));
    workspace.mode = span.with(WorkspaceMode::Bind);
}

fn unread_label(builder: &mut ContainerBuilder) {
    let Some(image) = builder.base.clone() else { return };
    let name = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    let name = name.split([':', '@']).next().filter(|_| !name.contains('/'));
    if !UNLABELLED.split(' ').any(|known| Some(known) == name) {
        let message = format!(
            "a `devcontainer.metadata` label in the image `{}` can add mounts and privileges",
            image.value
        );
        let help = "read the label with `docker inspect`, pin the image by digest, and waive this";
        builder.unread(image.span, &image, message, help);
    }
}

/// `path`, made relative to the folder of `file` in place of the one that is opened.
fn beside(file: &File, path: &Node) -> Node {
    let Some(mut text) = path.text().cloned() else { return path.clone() };
    text.base = Some(Rc::new(file.folder()));
    Node::from_text(text, path.span)
}
