//! Binds and volumes, in Docker's `-v` and `--mount` spellings.

use std::collections::BTreeMap;

use super::builder::ContainerBuilder;
use super::text::Text;
use super::tree::{Node, is_true};
use crate::model::{Anchor, HostPath, Mount, Volume, VolumeKind};
use crate::{Span, Spanned};

const SSH_AGENT: &str = "SSH_AUTH_SOCK";

#[derive(Clone)]
pub(super) struct Storage {
    pub source: MountSource,
    pub at: String,
    pub writable: bool,
}

#[derive(Clone)]
pub(super) enum MountSource {
    Host(HostPath),
    Volume(VolumeKind),
}

impl MountSource {
    /// `source` is all or part of `text`. Without a `kind`, its spelling decides.
    pub(super) fn new(kind: Option<&str>, source: &str, text: &Text) -> Self {
        let is_variable = source.starts_with("${") && source.find('}') == Some(source.len() - 1);
        let is_path = source.starts_with(['.', '~']) || source.contains(['/', '\\']);
        match kind {
            Some("tmpfs") => Self::Volume(VolumeKind::Tmpfs),
            // Compose takes a bind's empty source for the project's folder.
            _ if source.is_empty() && kind != Some("bind") => Self::Volume(VolumeKind::Anonymous),
            Some("image") => Self::Volume(VolumeKind::Anonymous),
            // Nearly every desktop sets this, so its default is not what gets mounted.
            _ if text.reads.first().is_some_and(|name| name == SSH_AGENT)
                && text.first_unset().is_none() =>
            {
                Self::Host(HostPath::new(Anchor::Variable(SSH_AGENT.into())))
            }
            Some("bind" | "npipe" | "glob") => Self::Host(text.path_of(source)),
            None if is_variable => Self::Host(text.path_of(source)),
            _ if is_path => Self::Host(text.path_of(source)),
            _ => Self::Volume(VolumeKind::Named {
                name: source.into(),
                is_shared: !text.is_per_project,
            }),
        }
    }

    /// What a volume is once `driver` has its options. `None` if they may reach the host in a way
    /// that is not known.
    pub(super) fn with_driver(
        self,
        driver: &str,
        options: &BTreeMap<&str, String>,
        text: &Text,
    ) -> Option<Self> {
        let [kind, flags, device] =
            ["type", "o", "device"].map(|key| options.get(key).map_or("", String::as_str));
        let is_path = device.starts_with(['/', '.', '~', '$']) || has_drive(device);
        let host = is_path.then(|| Self::Host(text.path_of(device)));
        match kind {
            _ if driver != "local" && !options.is_empty() => None,
            _ if flags.split(',').any(|flag| matches!(flag, "bind" | "rbind")) => host,
            "" if device.is_empty() => Some(self),
            "tmpfs" | "nfs" | "nfs4" | "cifs" | "smb3" => Some(self),
            "" | "none" | "ext2" | "ext3" | "ext4" | "xfs" | "btrfs" => host,
            _ => None,
        }
    }
}

impl Storage {
    /// Reads `[source:]target[:options]`.
    pub(super) fn short(text: &Text) -> Option<Self> {
        let spec = text.symbolic();
        let skipped = if has_drive(&spec) && spec[2..].contains(":/") { 2 } else { 0 };
        let (source, rest) = match spec[skipped..].find(':') {
            Some(colon) => (&spec[..skipped + colon], &spec[skipped + colon + 1..]),
            None if spec.starts_with('$') && text.first_unset().is_some() => return None,
            None => ("", spec.as_str()),
        };
        let (at, options) = rest.split_once(':').unwrap_or((rest, ""));
        // Podman's `O` is an overlay, whose changes are discarded.
        let mode = options.split(',').rfind(|option| matches!(*option, "ro" | "rw" | "O"));
        let writable = mode.is_none_or(|mode| mode == "rw");
        Some(Self { source: MountSource::new(None, source, text), at: at.into(), writable })
    }

    /// Reads `type=bind,source=…,target=…`.
    pub(super) fn fields(text: &Text) -> Option<Self> {
        let spec = text.symbolic();
        let (mut kind, mut source, mut at, mut writable) = ("volume".to_owned(), "", None, true);
        let (mut driver, mut options, mut is_quoted) = ("local", BTreeMap::new(), false);
        let is_separator = |next| {
            is_quoted ^= next == '"';
            next == ',' && !is_quoted
        };
        for field in spec.split(is_separator).map(|field| field.trim().trim_matches('"')) {
            let (key, value) = field.split_once('=').unwrap_or((field, "true"));
            match key.to_lowercase().as_str() {
                "type" => kind = value.to_lowercase(),
                "source" | "src" => source = value,
                "target" | "dst" | "dest" | "destination" => at = Some(value),
                "readonly" | "ro" => writable = !is_true(value),
                "volume-driver" => driver = value,
                "volume-opt" => {
                    let (name, value) = value.split_once('=').unwrap_or((value, ""));
                    options.insert(name, value.to_owned());
                }
                // A variable in a key's place can stand for any fields.
                key if key.contains("${") => return None,
                _ => {}
            }
        }
        let source =
            MountSource::new(Some(&kind), source, text).with_driver(driver, &options, text)?;
        Some(Self { source, at: at?.into(), writable })
    }

    /// Reads an object with `type`, `source` and `target`.
    pub(super) fn object(node: &Node, writable: bool) -> Option<Self> {
        let nothing = Text::default();
        let text = node.get("source").map_or(Some(&nothing), Node::text)?;
        let kind = node.string("type").filter(|kind| !kind.contains('$'));
        let source = MountSource::new(kind.as_deref(), &text.symbolic(), text);
        Some(Self { source, at: node.string("target")?, writable })
    }

    /// Reads `target[:options]`.
    pub(super) fn tmpfs(text: &Text) -> Option<Self> {
        let at = text.symbolic().split(':').next()?.into();
        Some(Self { source: MountSource::Volume(VolumeKind::Tmpfs), at, writable: true })
    }
}

impl ContainerBuilder {
    /// Mounts what `node` was read as, or records that it could not be read.
    pub(super) fn mount(&mut self, storage: Option<Storage>, node: &Node) {
        match (storage, node.text().and_then(Text::first_unset)) {
            (Some(storage), _) => self.store(storage, node.span),
            (None, Some(variable)) => self.unresolved(node.span, variable),
            (None, None) => self.misshapen(node.span, "mount"),
        }
    }

    pub(super) fn store(&mut self, storage: Storage, span: Span) {
        if !storage.at.is_empty() {
            self.storage.insert(guest_path(&storage.at), span.with(storage));
        }
    }

    pub(super) fn api_socket(&mut self, flag: &str, span: Span) {
        if is_true(flag) {
            let at = "/var/run/docker.sock";
            let source = MountSource::Host(HostPath::new(Anchor::Root).join(at));
            self.store(Storage { source, at: at.into(), writable: true }, span);
        }
    }

    pub(super) fn place_storage(&mut self) {
        let mut all: Vec<_> = std::mem::take(&mut self.storage).into_iter().collect();
        all.sort_by_key(|(_, storage)| storage.span);
        for (at, Spanned { value: Storage { source, writable, .. }, span }) in all {
            match source {
                MountSource::Host(source) => {
                    self.environment.mounts.push(span.with(Mount { source, at, writable }));
                }
                MountSource::Volume(kind) => {
                    self.container.volumes.push(span.with(Volume { kind, at, writable }));
                }
            }
        }
        let mounts = &self.environment.mounts;
        let is_placed = |span: &Span| mounts.binary_search_by_key(span, |mount| mount.span).is_ok();
        self.container.dropped_read_only.retain(is_placed);
    }
}

/// Absolute, with `.`, `..` and spare slashes folded.
pub(super) fn guest_path(path: &str) -> String {
    HostPath::new(Anchor::Root).join(path).to_string()
}

pub(super) fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}
