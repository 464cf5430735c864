//! `sbxenv.yaml`, which describes one of Docker's sandboxes: a VM behind a proxy of the host's.

use std::path::Path;
use std::rc::Rc;

use super::builder::ContainerBuilder;
use super::dotenv::Variables;
use super::mounts::{MountSource, Storage, guest_path};
use super::reader::{File, FileReader};
use super::text::Text;
use super::tree::Node;
use super::{Format, NameMatch, Reading, name_and_extension, waivers, without_credentials, yaml};
use crate::model::{Anchor, ContainerFormat, HostPath, Isolation};
use crate::{Loader, Sources, Span, shell};

const KEYS: &str = "additionalWorkspaces agent args bindings env kits lifecycle mcp name ports \
    registries sandboxOptions schemaVersion secrets workspace";

pub(super) struct Sbxenv;

impl Format for Sbxenv {
    fn is_discovered(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name == b"sbxenv.yaml" || name.ends_with(b".sbxenv.yaml")
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_named = name.contains("sbxenv") && ["yaml", "yml"].contains(&extension.as_str());
        is_named.then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        ["schemaVersion:", "agent: "]
            .iter()
            .all(|key| text.lines().any(|line| line.starts_with(key)))
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let (documents, comments) = reader.accept(yaml::parse(&file))?;
    let start = Span::new(file.id, 0..0);
    let mut documents = documents.iter().filter(|document| !document.is_null());
    let (Some(written), None) =
        (documents.next().filter(|it| it.map().is_some()), documents.next())
    else {
        let help = "write one document, starting with `schemaVersion: \"1\"`";
        return reader.stop(start, "this is not a sandbox's environment file", help);
    };
    let folder = Rc::new(file.folder());
    let root = written.map_text(&mut |text, span| {
        let mut text = with_arguments(text, written, span, reader)?;
        text.base = Some(folder.clone());
        Some(text)
    })?;
    let span = root.get("agent").map_or(start, |agent| agent.span);
    let name = span.with(root.string("name").unwrap_or_else(|| "sandbox".into()));
    let mut builder = ContainerBuilder::new(name, file.whole(), ContainerFormat::Sbxenv);
    builder.environment.isolation = Some(span.with(Isolation::Vm));
    builder.environment.waivers = waivers::read(&file, &comments, reader);
    builder.user("agent", span);
    for (key, span, _) in root.entries() {
        if !KEYS.split(' ').any(|known| known == key) {
            let message = format!("envc does not know the key `{key}`");
            builder.unread(span, key, message, "compare it with the format's reference");
        }
    }
    workspaces(&root, &file, &mut builder);
    for assignment in root.assignments_of("env") {
        builder.assign(&assignment, &Variables::new());
    }
    for port in root.list("ports") {
        let address = port.string("hostIP").unwrap_or_else(|| "127.0.0.1".into());
        builder.publish(Some(&address), &port.string("sandbox").unwrap_or_default(), port.span);
    }
    for kit in root.list("kits") {
        let source = kit.get("source").unwrap_or(kit).text().map(Text::symbolic);
        let source = without_credentials(&source.unwrap_or_default());
        let message = format!("the kit `{source}` can install tools and open the network");
        builder.unread(kit.span, &source, message, "read the kit, pin it, and waive this");
    }
    options(&root, &mut builder);
    on_host(&root, &mut builder);
    Some(vec![builder])
}

/// Replaces each `${{ env.args.NAME }}` by its default. Nothing else is a variable here.
fn with_arguments(
    mut rest: &str,
    root: &Node,
    span: Span,
    reader: &mut FileReader,
) -> Option<Text> {
    let mut text = Text::default();
    while let Some((before, after)) = rest.split_once("${{")
        && let Some((reference, next)) = after.split_once("}}")
    {
        text.push_str(before);
        let name = reference.trim().trim_start_matches("env.args.");
        match root.at(&["args", name, "default"]).and_then(Node::text) {
            _ if before.ends_with('$') => text.push_str(&format!("{{{{{reference}}}}}")),
            _ if ["env.projectDir", "env.fileDir"].contains(&name) => text.push_str("."),
            Some(default) => {
                reader.spend(default.weight(), span)?;
                text.push_str(&default.value());
            }
            None => text.push(Text::unset(name)),
        }
        rest = next;
    }
    text.push_str(rest);
    Some(text)
}

fn workspaces(root: &Node, file: &File, builder: &mut ContainerBuilder) {
    let keeps_file = !root.get("sandboxOptions").is_some_and(|it| it.is_on("writableEnvFiles"));
    // The guest has each folder at the host's own path, which is not known here.
    let in_guest = |path: &HostPath| match path.anchor {
        Anchor::Repository => guest_path(&format!("host/repository/{path}")),
        _ => guest_path(&path.to_string()),
    };
    for entry in root.list("workspace").iter().chain(root.list("additionalWorkspaces")) {
        let path = entry.get("path").unwrap_or(entry);
        let Some(source) = builder.text(path, "workspace").map(Text::path) else { continue };
        // Beside its clone, the agent can read the host's folder, ignored files included.
        let is_clone = entry.is_on("clone");
        let at = if is_clone { "/run/sandbox/source".into() } else { in_guest(&source) };
        let writable = !is_clone && !entry.is_on("readOnly");
        if writable && keeps_file && source == file.folder() {
            let (source, at) = (MountSource::Host(file.path.clone()), in_guest(&file.path));
            builder.store(Storage { source, at, writable: false }, path.span);
        }
        builder.store(Storage { source: MountSource::Host(source), at, writable }, path.span);
    }
}

fn options(root: &Node, builder: &mut ContainerBuilder) {
    let Some(options) = root.get("sandboxOptions") else { return };
    for (key, _, value) in options.entries() {
        match key {
            "template" if !value.is_null() => builder.pull(value),
            "cpus" | "memory" => builder.limit(key, value),
            "gpu" if options.is_on(key) => builder.gpu(value.span),
            "display" if options.is_on(key) => builder.allow("open windows".into(), value.span),
            "usb" => builder.each(value.items(), |builder, device, span| {
                builder.allow(format!("use the USB device `{device}`"), span);
            }),
            _ => {}
        }
    }
}

/// The commands that `sbx` runs on the host, and the credentials that its proxy adds.
fn on_host(root: &Node, builder: &mut ContainerBuilder) {
    let entries = |key: &str| root.get(key).map(Node::entries).unwrap_or_default();
    let hooks = entries("lifecycle").into_iter().flat_map(|(_, _, phase)| phase.items());
    let secrets = entries("secrets").into_iter().map(|(_, _, secret)| secret);
    let logins = entries("registries").into_iter().flat_map(|(_, _, login)| login.entries());
    let servers = root.list_at(&["mcp", "servers"]);
    for entry in hooks.chain(secrets).chain(logins.map(|(_, _, source)| source)).chain(servers) {
        let Some(command) = entry.get("command") else { continue };
        let arguments = entry.get("args").map(Node::command_words).unwrap_or_default();
        let line = format!("{} {}", command.command_line(), shell::join(&arguments));
        builder.container.host_commands.push(command.span.with(line.trim().into()));
    }
    for server in servers {
        if let Some(url) = server.string("url") {
            builder
                .allow(format!("use the MCP server `{}`", without_credentials(&url)), server.span);
        }
    }
    for (service, span, _) in entries("secrets") {
        builder.allow(format!("have the proxy add your `{service}` credential"), span);
    }
    for (service, _, binding) in entries("bindings") {
        for domain in binding.entries().into_iter().flat_map(|(_, _, kind)| kind.list("domains")) {
            let name = domain.text().map(Text::symbolic).unwrap_or_default();
            builder.allow(format!("send your `{service}` credential to `{name}`"), domain.span);
        }
    }
}
