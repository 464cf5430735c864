//! pnpm-lock.yaml. From pnpm 11 on, a first document may lock pnpm itself and its plugins.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_schema::Data;

use super::LockFile;
use crate::package::split_name;

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    let version = root.get("lockfileVersion");
    let (packages, snapshots) = (root.get("packages"), root.get("snapshots"));
    let uses = match version.text().unwrap_or_default().split('.').next() {
        Some("6") => packages.entries(),
        Some("9") => snapshots.entries(),
        _ => {
            return Err(file.error(
                version.line(),
                "this is not a pnpm-lock.yaml with `lockfileVersion` 6 or 9",
                "run `pnpm install --lockfile-only` with pnpm 9 to 12, and name that file",
            ));
        }
    };
    let uses = uses.unwrap_or_default();
    let required =
        uses.iter().filter(|(_, it)| it.get("optional").text().is_none_or(|it| it != "true"));
    let required: BTreeSet<_> = required.map(|(key, _)| identity(key)).collect();
    file.needs_registry = true;
    for (key, entry) in packages.entries().unwrap_or_default() {
        if !required.contains(identity(key)) && !file.fits(&entry) {
            continue;
        }
        let ((name, version), resolution) = (split_name(identity(key)), entry.get("resolution"));
        let name = entry.get("name").text().unwrap_or(name.into());
        let refuse = |origin| Err(file.not_from_registry(&entry, &name, origin));
        match (resolution.get("type").text().as_deref(), resolution.get("tarball").text()) {
            (Some("directory"), _) => {}
            (Some("git"), _) => return refuse("git"),
            (Some(_), _) => return refuse("a download"),
            (None, Some(address)) if address.starts_with("file:") => return refuse("a local file"),
            (None, Some(_)) if !version.starts_with(|c: char| c.is_ascii_digit()) => {
                return refuse("git or an address");
            }
            (None, Some(_)) => {
                return Err(file.refuse(
                    &entry,
                    &name,
                    "is locked with a `tarball` address, which pnpm would insist on",
                    "turn `lockfileIncludeTarballUrl` off, and let pnpm write the file again",
                ));
            }
            (None, None) => file.add(&entry, &name, version, &resolution.get("integrity"))?,
        }
    }
    Ok(())
}

/// `name@version`, without version 6's slash, and without peers and patches.
fn identity(key: &str) -> &str {
    key.trim_start_matches('/').split('(').next().unwrap_or_default()
}
