//! What a Compose service mounts: volumes, another service's volumes, secrets and configs.

use std::collections::{BTreeMap, BTreeSet};

use super::service::{Service, given_name, is_external};
use crate::Span;
use crate::formats::builder::ContainerBuilder;
use crate::formats::dotenv;
use crate::formats::mounts::{MountSource, Storage};
use crate::formats::reader::FileReader;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::VolumeKind;

const MAX_CHAIN: usize = 32;

/// The services that some `volumes_from` names.
pub(super) fn lenders(services: &[(&str, Span, &Node)]) -> BTreeSet<String> {
    let entries = services.iter().flat_map(|(_, _, service)| service.list("volumes_from"));
    entries.filter_map(|entry| Some(entry.text()?.value().split(':').next()?.into())).collect()
}

/// `source` with the driver and the options that the top-level `volume` gives it.
fn with_driver(source: MountSource, volume: &Node) -> Option<MountSource> {
    let options = volume.get("driver_opts").map(Node::entries).unwrap_or_default();
    let options = options.iter().filter_map(|(name, _, it)| Some((*name, it.text()?.symbolic())));
    let options = BTreeMap::from_iter(options);
    let (driver, nothing) = (volume.string("driver"), Text::default());
    let device = volume.at(&["driver_opts", "device"]).and_then(Node::text);
    source.with_driver(driver.as_deref().unwrap_or("local"), &options, device.unwrap_or(&nothing))
}

impl<'a> Service<'a> {
    pub(super) fn storage(
        self,
        builder: &mut ContainerBuilder,
        reader: &mut FileReader,
    ) -> Option<()> {
        for node in self.node.list("tmpfs") {
            builder.mount(node.text().and_then(Storage::tmpfs), node);
        }
        self.volumes(true, &mut vec![self.name], builder, reader)
    }

    /// Mounts this service's volumes in `builder`. `chain` holds the services that borrow them.
    fn volumes(
        self,
        writable: bool,
        chain: &mut Vec<&'a str>,
        builder: &mut ContainerBuilder,
        reader: &mut FileReader,
    ) -> Option<()> {
        for entry in self.node.list("volumes_from") {
            let Some(setting) = builder.setting(entry) else { continue };
            let (name, mode) = setting.split_once(':').unwrap_or((&setting, "rw"));
            let lender = self.root.get("services").and_then(Node::map);
            let Some((name, (_, node))) = lender.and_then(|services| services.get_key_value(name))
            else {
                let message = format!("the mounts of `{}` are not in this project", setting.value);
                builder.unread(entry.span, &setting, message, "list them under `volumes` instead");
                continue;
            };
            if chain.contains(&name.as_str()) || chain.len() > MAX_CHAIN {
                let message = "`volumes_from` goes round in a circle, or more than 32 deep";
                return reader.stop(entry.span, message, "list the mounts under `volumes` instead");
            }
            reader.spend(node.weight(), entry.span)?;
            chain.push(name);
            let lender = Self { name, node, ..self };
            lender.spend_on_references(reader)?;
            lender.volumes(writable && mode != "ro", chain, builder, reader)?;
            chain.pop();
        }
        // At one place, a volume wins over a secret, and a secret over a config.
        self.files("configs", "", builder);
        self.files("secrets", "/run/secrets", builder);
        for node in self.node.list("volumes") {
            if node.string("type").as_deref() == Some("image") {
                node.get("source").inspect(|image| builder.draw_on(image));
            }
            let storage = match node.text() {
                Some(text) => Storage::short(text),
                None => Storage::object(node, !node.is_on("read_only")),
            };
            let storage = storage.and_then(|storage| self.declared(storage));
            let limit =
                |storage: Storage| Storage { writable: writable && storage.writable, ..storage };
            builder.mount(storage.map(limit), node);
        }
        builder.each(self.node.list("use_api_socket"), ContainerBuilder::api_socket);
        Some(())
    }

    /// Applies what the top-level `volumes` says about a volume. `None` if that is not understood.
    fn declared(self, storage: Storage) -> Option<Storage> {
        let named = |name, is_shared| MountSource::Volume(VolumeKind::Named { name, is_shared });
        let source = match storage.source {
            MountSource::Volume(VolumeKind::Named { name, .. }) => {
                match self.root.at(&["volumes", &name]) {
                    None => named(name, false),
                    Some(volume) => {
                        let given = given_name(volume);
                        let is_own = |name: &String| name.contains("${COMPOSE_PROJECT_NAME}");
                        let is_shared =
                            is_external(volume) || given.as_ref().is_some_and(|name| !is_own(name));
                        with_driver(named(given.unwrap_or(name), is_shared), volume)?
                    }
                }
            }
            // It needs a name to be seen as one volume in two services.
            MountSource::Volume(VolumeKind::Anonymous) if self.lenders.contains(self.name) => {
                named(format!("{}:{}", self.name, storage.at), false)
            }
            source => source,
        };
        Some(Storage { source, ..storage })
    }

    /// Secrets and configs: read-only binds of files, or values of the host's variables.
    fn files(self, section: &str, folder: &str, builder: &mut ContainerBuilder) {
        for entry in self.node.list(section) {
            let Some(name) = builder.setting(entry.get("source").unwrap_or(entry)) else {
                continue;
            };
            let Some(declared) = self.root.at(&[section, &name]) else { continue };
            let target = entry.string("target").unwrap_or_else(|| name.value.clone());
            let at = if target.starts_with('/') { target } else { format!("{folder}/{target}") };
            if let Some(file) = declared.get("file") {
                let source = file.text().map(|text| MountSource::Host(text.path()));
                builder.mount(source.map(|source| Storage { source, at, writable: false }), file);
            } else if let Some(node) = declared.get("environment")
                && let Some(variable) = builder.setting(node)
            {
                let value = dotenv::lookup(self.variables, &variable);
                let value = value.unwrap_or_else(|| Text::unset(&variable));
                builder.add_variable(&name, node.span.with(value));
            } else if let Some(node) = declared.get("content")
                && let Some(content) = node.text().filter(|content| !content.reads.is_empty())
            {
                let mut passed = Text::default();
                passed.reads.clone_from(&content.reads);
                builder.add_variable(&name, node.span.with(passed));
            }
        }
    }
}
