//! Compose files: one guest for each service.

mod merge;
mod project;
mod scopes;
mod service;
mod storage;

use super::guest::Guest;
use super::reader::{File, Reader};
use super::tree::{Node, Value};
use crate::model::{Format, Role, Unread};
use crate::{Span, Spanned};
use project::{Origin, Project};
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

/// Lowers a Compose file that is checked on its own.
pub(super) fn lower(file: File, reader: &mut Reader) -> Option<Vec<Guest>> {
    let (start, mut project) = (Span::new(file.id, 0..0), Project::default());
    let mut files = vec![file.clone()];
    if DEFAULT_NAMES.contains(&file.name()) {
        let overrides = OVERRIDE_NAMES.map(|name| file.folder().join(name));
        if let Some(path) = overrides.iter().find(|path| reader.exists(path)) {
            match reader.open(path) {
                Ok(file) => files.push(file),
                Err(absent) => project.unread.push(start.with(absent.unread("Compose file", path))),
            }
        }
        reader.inputs.extend(overrides);
    }
    let root = project.load(&files, reader)?;
    if root.is_null() && project.unread.is_empty() {
        reader.refuse(start, "this Compose file is empty", "list containers under `services`");
    }
    let mut guests = services(&root, &project, &files, None, reader)?;
    if guests.is_empty() {
        if project.unread.is_empty() {
            project.unread.push(start.with(Unread {
                message: "this file defines no service, so nothing in it was judged".into(),
                subject: "services".into(),
                help: "check the Compose file that includes it, or add `services`".into(),
            }));
        }
        let name = start.with("compose".into());
        let mut stand_in = Guest::new(name, file.whole(), Format::Compose, Role::Agent);
        // It only carries what was not read, and must not be taken for a container run as root.
        stand_in.user("nobody", start);
        stand_in.environment.waivers = project.scopes.covering(&root, &[], &[file.id]);
        guests.push(stand_in);
    }
    if let Some(first) = guests.first_mut() {
        report_gaps(project, first);
    }
    Some(guests)
}

/// Lowers the files that a devcontainer names. The guest of the service `agent` comes first.
pub(super) fn lower_for_devcontainer(
    paths: &[Node],
    agent: &Spanned<String>,
    reader: &mut Reader,
) -> Option<Vec<Guest>> {
    let mut project = Project::default();
    let files: Vec<_> = paths.iter().filter_map(|path| project.open(path, reader)).collect();
    let root = if files.is_empty() {
        Node::new(Value::Null, agent.span)
    } else {
        project.load(&files, reader)?
    };
    let mut guests = services(&root, &project, &files, Some(agent.as_str()), reader)?;
    guests.sort_by_key(|guest| guest.container.role != Role::Agent);
    if guests.first().is_none_or(|guest| guest.container.role != Role::Agent) {
        if project.unread.is_empty() {
            let help = "name one of those under `services`";
            reader.refuse(agent.span, "the Compose files have no such service", help);
        }
        let mut guest = Guest::new(agent.clone(), agent.span, Format::Devcontainer, Role::Agent);
        guest.attach("default", false, agent.span);
        guests.insert(0, guest);
    }
    report_gaps(project, guests.first_mut()?);
    Some(guests)
}

/// What the whole project lacks is said once, by one guest.
fn report_gaps(project: Project, guest: &mut Guest) {
    guest.container.unread.extend(project.unread);
    guest.container.remote_includes = project.remote_includes;
}

fn services(
    root: &Node,
    project: &Project,
    files: &[File],
    agent: Option<&str>,
    reader: &mut Reader,
) -> Option<Vec<Guest>> {
    let format = if agent.is_some() { Format::Devcontainer } else { Format::Compose };
    let named: Vec<_> = files.iter().map(|file| file.id).collect();
    let inputs: Vec<_> = reader.inputs.iter().cloned().collect();
    let services = root.get("services").map(Node::entries).unwrap_or_default();
    let lenders = storage::lenders(&services);
    let mut guests = Vec::new();
    for (name, key, node) in services {
        let Origin { names, variables, folder } = project.origins.get(name)?;
        let role =
            if agent.is_none_or(|agent| agent == name) { Role::Agent } else { Role::Neighbour };
        let is_below = node.span.file == key.file && node.span.end > key.end;
        let extent = if is_below { key.to(node.span) } else { key };
        let mut guest = Guest::new(key.with(name.into()), extent, format, role);
        guest.container.inputs.clone_from(&inputs);
        guest.environment.waivers = project.scopes.covering(node, names, &named);
        reader.spend(64 * (inputs.len() + guest.environment.waivers.len()), key)?;
        let service = Service { name, node, root, variables, folder, lenders: &lenders };
        service.lower(&mut guest, reader)?;
        guests.push(guest);
    }
    Some(guests)
}
