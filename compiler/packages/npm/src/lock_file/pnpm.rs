//! pnpm-lock.yaml. From pnpm 11 on, a first document may lock pnpm itself and its plugins.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_schema::Data;

use super::{LockFile, field};
use crate::package::split_name;

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    let version = root.get("lockfileVersion");
    let (packages, snapshots) = (root.get("packages"), root.get("snapshots"));
    let uses = match version.text().unwrap_or_default().split('.').next() {
        Some("5" | "6") => packages.entries(),
        Some("9") => snapshots.entries(),
        _ => {
            return Err(file.error(
                version.line(),
                "this is not a pnpm-lock.yaml with `lockfileVersion` 5, 6 or 9",
                "run `pnpm install --lockfile-only` with pnpm 9 to 12, and name that file",
            ));
        }
    };
    let uses = uses.unwrap_or_default();
    let required =
        uses.iter().filter(|(_, it)| it.get("optional").text().is_none_or(|it| it != "true"));
    let required: BTreeSet<_> = required.map(|(key, _)| identity(key)).collect();
    let is_old = field(root, "lockfileVersion").starts_with('5');
    file.needs_registry = true;
    file.is_served |= is_old;
    for (key, entry) in packages.entries().unwrap_or_default() {
        if !required.contains(identity(key)) && !file.fits(&entry) {
            continue;
        }
        let (name, version) = if is_old { split_old(key) } else { split_name(identity(key)) };
        let name = entry.get("name").text().unwrap_or(name.into());
        let (line, resolution) = (entry.line(), entry.get("resolution"));
        let [kind, tarball, integrity] =
            ["type", "tarball", "integrity"].map(|key| field(&resolution, key));
        let is_version = version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.');
        match &*kind {
            "directory" => {}
            "git" => {
                let [repository, commit] = ["repo", "commit"].map(|key| field(&resolution, key));
                let address = format!("git+{}#{commit}", repository.trim_start_matches("git+"));
                file.add_from(line, &name, &address, "")?;
            }
            "" if tarball.is_empty() || (is_version && !tarball.starts_with("file:")) => {
                file.is_served |= !tarball.is_empty();
                file.add(line, &name, version, &integrity)?;
            }
            "" => file.add_from(line, &name, &tarball, &integrity)?,
            _ => {
                let help = "take the runtime from the image instead, and let pnpm lock again";
                return Err(file.refuse(line, &name, "is a program that pnpm downloads", help));
            }
        }
    }
    Ok(())
}

/// Version 5 has `/name/version_peers`, and no `/` in front of what is not from a registry.
fn split_old(key: &str) -> (&str, &str) {
    let (name, rest) = key.strip_prefix('/').and_then(|it| it.rsplit_once('/')).unwrap_or_default();
    (name, rest.split('_').next().unwrap_or_default())
}

/// `name@version`, without version 6's slash, and without peers and patches.
fn identity(key: &str) -> &str {
    key.trim_start_matches('/').split('(').next().unwrap_or_default()
}
