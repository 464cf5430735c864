//! Features: local ones are read, and the official ones are known.

use std::collections::BTreeSet;

use super::variables::{Folders, Use};
use crate::formats::builder::ContainerBuilder;
use crate::formats::mounts::Storage;
use crate::formats::reader::{File, FileReader};
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::formats::{json, without_credentials};
use crate::model::{Feature, HostPath, Privilege, Stage};
use crate::{Span, Spanned};

const OFFICIAL: &str = "ghcr.io/devcontainers/features/";
const MAX_FEATURES: usize = 256;

/// Official Features that only install programs.
const PLAIN: &str = "anaconda aws-cli azure-cli conda copilot-cli desktop-lite dotnet git git-lfs \
    github-cli hugo java node nvidia-cuda oryx php powershell python ruby sshd terraform";

/// Applies the Features of `config`, and those that local ones depend on.
pub(super) fn apply(
    config: &Node,
    file: &File,
    folders: &Folders,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<()> {
    let lock = lock(file, reader);
    let (mut lists, mut seen) = (Vec::from_iter(config.get("features").cloned()), BTreeSet::new());
    while let Some(list) = lists.pop() {
        for (reference, span, options) in list.entries() {
            if !seen.insert(reference.to_owned()) {
                continue;
            }
            if seen.len() > MAX_FEATURES {
                let message = "a devcontainer may have at most 256 Features";
                return reader.stop(span, message, "use fewer");
            }
            builder.receives(options);
            let is_local = reference.starts_with("./") || reference.starts_with("../");
            let is_locked = |lock: &Node| lock.at(&["features", reference, "integrity"]).is_some();
            let is_pinned =
                is_local || reference.contains("@sha256:") || lock.as_ref().is_some_and(is_locked);
            let shown = without_credentials(reference);
            let feature =
                Feature { reference: shown.clone(), is_pinned, options: options_of(options) };
            builder.container.features.push(span.with(feature));
            if is_local {
                let folder = span.with(file.folder().join(reference));
                let manifest =
                    local(&folder, super::uses_compose(config), folders, builder, reader);
                lists.extend(manifest.and_then(|manifest| manifest.get("dependsOn").cloned()));
            } else if !official(reference, options, span, builder) {
                let message = format!("the Feature `{shown}` can add mounts and privileges");
                let help = "keep a copy of it in `.devcontainer`, and name that";
                builder.unread(span, &shown, message, help);
            }
        }
    }
    Some(())
}

/// A string in place of the options is a version.
fn options_of(options: &Node) -> Vec<(String, String)> {
    let named = options.entries().into_iter().map(|(name, _, value)| (name, value));
    let all = named.chain([("version", options)]);
    all.filter_map(|(name, value)| Some((name.to_owned(), value.text()?.written()))).collect()
}

fn lock(file: &File, reader: &mut FileReader) -> Option<Node> {
    let dot = if file.path.name().starts_with('.') { "." } else { "" };
    let lock = reader.open(&file.folder().join(&format!("{dot}devcontainer-lock.json"))).ok()?;
    // An empty lock asks the tools to fill it.
    if lock.text.trim().is_empty() { None } else { Some(reader.accept(json::parse(&lock))?.0) }
}

/// Applies a local Feature, and returns its manifest.
fn local(
    folder: &Spanned<HostPath>,
    uses_compose: bool,
    folders: &Folders,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<Node> {
    reader.inputs.insert(folder.join("install.sh"));
    let path = folder.span.with(folder.join("devcontainer-feature.json"));
    let file = reader.open_as("Feature", &path, &mut builder.container.unread)?;
    let (written, _) = reader.accept(json::parse(&file))?;
    let manifest = folders.substitute(&written, Use::Setting, reader)?;
    super::settings::apply(&manifest, &file, uses_compose, builder);
    if let Some(entrypoint) = manifest.get("entrypoint") {
        builder.hook(Stage::Entrypoint, entrypoint.command_line(), entrypoint.span);
    }
    Some(manifest)
}

/// Applies an official Feature. False if `reference` is none that is known.
fn official(reference: &str, options: &Node, span: Span, builder: &mut ContainerBuilder) -> bool {
    let reference = reference.to_lowercase();
    // A bare name is the older way to ask for an official Feature.
    let name = reference.strip_prefix(OFFICIAL).unwrap_or(&reference);
    let mut mount = |fields: &str| {
        let mut text = Text::from(fields);
        text.is_per_project = fields.contains("${devcontainerId}");
        builder.mount(Storage::fields(&text), &Node::from_text(text, span));
    };
    match name.split([':', '@']).next().filter(|_| !name.contains('/')).unwrap_or_default() {
        "docker-in-docker" => {
            mount("source=dind-var-lib-docker-${devcontainerId},target=/var/lib/docker");
            mount("source=dind-var-lib-containerd-${devcontainerId},target=/var/lib/containerd");
            builder.grant(Privilege::Privileged, span);
        }
        "docker-outside-of-docker" | "docker-from-docker" => {
            mount("type=bind,source=/var/run/docker.sock,target=/var/run/docker-host.sock");
            builder.security_option("label=disable", span);
        }
        "kubectl-helm-minikube" => mount("source=minikube-config,target=/home/vscode/.minikube"),
        "nix" => mount("source=nix-store-${devcontainerId},target=/nix"),
        "go" | "golang" | "rust" => {
            builder.add_capability("SYS_PTRACE", span);
            builder.grant(Privilege::SeccompUnconfined, span);
        }
        "common-utils" | "common" => {
            if !matches!(options.string("username").as_deref(), Some("root" | "none")) {
                builder.container.sudo = Some(span);
            }
        }
        name => return PLAIN.split(' ').any(|plain| plain == name),
    }
    true
}
