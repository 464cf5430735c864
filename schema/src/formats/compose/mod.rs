//! Compose files: one container for each service.

mod merge;
mod project;
mod scopes;
mod service;
mod storage;

use std::path::Path;

use super::builder::ContainerBuilder;
use super::reader::{File, FileReader};
use super::tree::{Node, Value};
use super::{Format, NameMatch, Reading, first_line, name_and_extension};
use crate::model::{ContainerFormat, HostPath, Role};
use crate::{Loader, Sources, Span, Spanned};
use project::{ComposeProject, Origin};
use service::Service;

pub(super) const DEFAULT_NAMES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
/// Compose takes the first that exists, whichever default name the main file has.
const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

pub(super) struct Compose;

impl Format for Compose {
    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_usual = name.split(['.', '-', '_']).any(|part| part == "compose");
        let fit = if is_usual { NameMatch::Usual } else { NameMatch::Guess };
        ["yaml", "yml"].contains(&&*extension).then_some(fit)
    }

    fn matches_text(&self, text: &str) -> bool {
        if first_line(text).starts_with('{') {
            let value = serde_json::from_str::<serde_json::Value>(text);
            return value.is_ok_and(|value| value["services"].is_object());
        }
        text.lines().any(|line| line.starts_with("services:") || line.starts_with("include:"))
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

/// Lowers a Compose file that is checked on its own.
fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let (start, mut project) = (Span::new(file.id, 0..0), ComposeProject::default());
    let mut files = vec![file.clone()];
    let chosen = project.chosen_files(&file.folder(), start, reader);
    if chosen.contains(&file.path) {
        files = open_all(chosen, start, &mut project, reader);
    } else if DEFAULT_NAMES.contains(&file.path.name()) {
        if !chosen.is_empty() {
            let message = "`.env` sets `COMPOSE_FILE`, so Compose starts other files than this one";
            project.not_read(start, "COMPOSE_FILE", message, "check the files that it names");
        }
        let overrides = OVERRIDE_NAMES.map(|name| file.folder().join(name));
        if let Some(path) = overrides.iter().find(|path| reader.exists(path)) {
            let path = start.with(path.clone());
            files.extend(reader.open_as("Compose file", &path, &mut project.unread));
        }
        reader.inputs.extend(overrides);
    }
    let root = project.load(&files, reader)?;
    if root.is_null() && project.unread.is_empty() {
        reader.refuse(start, "this Compose file is empty", "list containers under `services`");
    }
    let mut builders = services(&root, &project, &files, None, reader)?;
    if builders.is_empty() {
        if project.unread.is_empty() {
            let message = "this file defines no service, so nothing in it was judged";
            let help = "check the Compose file that includes it, or add `services`";
            project.not_read(start, "services", message, help);
        }
        let name = start.with("compose".into());
        let mut stand_in = ContainerBuilder::new(name, file.whole(), ContainerFormat::Compose);
        // It only carries what was not read, and must not be taken for a container run as root.
        stand_in.user("nobody", start);
        stand_in.environment.waivers = project.scopes.covering(&root, &[], &[file.id]);
        builders.push(stand_in);
    }
    if let Some(first) = builders.first_mut() {
        report_gaps(project, first);
    }
    Some(builders)
}

fn open_all(
    paths: Vec<HostPath>,
    span: Span,
    project: &mut ComposeProject,
    reader: &mut FileReader,
) -> Vec<File> {
    let open = |path| reader.open_as("Compose file", &span.with(path), &mut project.unread);
    paths.into_iter().filter_map(open).collect()
}

/// What the reference CLI takes from the folder that is opened when no file is named.
fn default_files(
    folder: &Spanned<HostPath>,
    project: &mut ComposeProject,
    reader: &mut FileReader,
) -> Vec<File> {
    let mut paths = project.chosen_files(folder, folder.span, reader);
    if paths.is_empty() {
        let extra = folder.join("docker-compose.override.yml");
        reader.inputs.insert(extra.clone());
        paths.push(folder.join("docker-compose.yml"));
        paths.extend(Some(extra).filter(|path| reader.exists(path)));
    }
    open_all(paths, folder.span, project, reader)
}

/// Lowers the files that a devcontainer names, or else those of the folder that is `opened`. The
/// container of the service `agent` comes first.
pub(super) fn lower_for_devcontainer(
    paths: &[Node],
    opened: &Spanned<HostPath>,
    agent: &Spanned<String>,
    reader: &mut FileReader,
) -> Option<Vec<ContainerBuilder>> {
    let mut project = ComposeProject::default();
    let files: Vec<_> = match paths {
        [] => default_files(opened, &mut project, reader),
        _ => paths.iter().filter_map(|path| project.open(path, reader)).collect(),
    };
    let root = if files.is_empty() {
        Node::new(Value::Null, agent.span)
    } else {
        project.load(&files, reader)?
    };
    let mut builders = services(&root, &project, &files, Some(agent.as_str()), reader)?;
    builders.sort_by_key(|builder| builder.container.role != Role::Agent);
    if builders.first().is_none_or(|builder| builder.container.role != Role::Agent) {
        if project.unread.is_empty() {
            let help = "name one of those under `services`";
            reader.refuse(agent.span, "the Compose files have no such service", help);
        }
        let mut builder =
            ContainerBuilder::new(agent.clone(), agent.span, ContainerFormat::Devcontainer);
        builder.attach("default", false, agent.span);
        builders.insert(0, builder);
    }
    report_gaps(project, builders.first_mut()?);
    Some(builders)
}

/// What the whole project lacks is said once, by one container.
fn report_gaps(project: ComposeProject, builder: &mut ContainerBuilder) {
    builder.container.unread.extend(project.unread);
    builder.container.remote_includes = project.remote_includes;
}

fn services(
    root: &Node,
    project: &ComposeProject,
    files: &[File],
    agent: Option<&str>,
    reader: &mut FileReader,
) -> Option<Vec<ContainerBuilder>> {
    let format =
        if agent.is_some() { ContainerFormat::Devcontainer } else { ContainerFormat::Compose };
    let named: Vec<_> = files.iter().map(|file| file.id).collect();
    let inputs: Vec<_> = reader.inputs.iter().cloned().collect();
    let services = root.get("services").map(Node::entries).unwrap_or_default();
    let lenders = storage::lenders(&services);
    let mut builders = Vec::new();
    for (name, key, node) in services {
        let Origin { names, variables, folder } = project.origins.get(name)?;
        let is_below = node.span.file == key.file && node.span.end > key.end;
        let extent = if is_below { key.to(node.span) } else { key };
        let mut builder = ContainerBuilder::new(key.with(name.into()), extent, format);
        if agent.is_some_and(|agent| agent != name) {
            builder.container.role = Role::Neighbour;
        }
        builder.container.inputs.clone_from(&inputs);
        builder.environment.waivers = project.scopes.covering(node, names, &named);
        reader.spend(64 * (inputs.len() + builder.environment.waivers.len()), key)?;
        let service = Service { name, node, root, variables, folder, lenders: &lenders };
        service.lower(&mut builder, reader)?;
        builders.push(builder);
    }
    Some(builders)
}
