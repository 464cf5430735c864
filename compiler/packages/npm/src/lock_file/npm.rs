//! package-lock.json and npm-shrinkwrap.json.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_schema::Data;

use super::{LockFile, field};
use crate::origin;
use crate::package::{split_name, without_scope};

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    let (version, packages) = (root.get("lockfileVersion"), root.get("packages"));
    let entries = match (version.text().as_deref(), packages.entries()) {
        (Some("1"), _) => return read_nested(file, root),
        (Some("2" | "3"), Some(entries)) => entries,
        _ => {
            return Err(file.error(
                version.line(),
                "this is not a package-lock.json with `lockfileVersion` 1, 2 or 3",
                "run `npm install --package-lock-only --lockfile-version 3`, and name that file",
            ));
        }
    };
    let lists = ["dependencies", "devDependencies", "optionalDependencies"];
    let lists = entries.iter().flat_map(|(_, entry)| lists.map(|list| entry.get(list)));
    let asked: BTreeSet<_> = lists.flat_map(|list| list.leaves()).map(|(_, it)| it).collect();
    for (place, entry) in entries {
        // Any other place is the project or one of its workspaces.
        let Some((above, folder)) = split_place(place) else { continue };
        // The project's own bundled dependencies are marked too, but are in no other tarball.
        let is_in_tarball = is_on(&entry, "inBundle")
            && std::iter::successors(Some(above), |place| Some(split_place(place)?.0))
                .filter(|place| split_place(place).is_some())
                .any(|place| bundles(&packages.get(place)));
        let is_skipped = is_on(&entry, "optional") && !file.fits(&entry);
        if is_on(&entry, "link") || is_in_tarball || is_skipped {
            continue;
        }
        // An alias has its real name here.
        let name = entry.get("name").text().unwrap_or(folder.into());
        let (line, integrity) = (entry.line(), field(&entry, "integrity"));
        let is_registry = |address: &str| {
            origin::is_web(address)
                && address.contains(&format!("/{}", without_scope(&name)))
                && (address.contains("/-/") || !asked.contains(address))
        };
        match entry.get("resolved").text() {
            Some(address) if !is_registry(&address) => {
                file.add_from(line, &name, &address, &integrity)?;
            }
            address => {
                file.needs_registry |= address.is_none();
                file.add(line, &name, &field(&entry, "version"), &integrity)?;
            }
        }
    }
    Ok(())
}

/// Version 1 names no platforms, and has the origin of a package in place of its version.
fn read_nested(file: &mut LockFile, above: &Data) -> Result<()> {
    file.is_served = true;
    for (folder, entry) in above.get("dependencies").entries().unwrap_or_default() {
        let (version, integrity) = (field(&entry, "version"), field(&entry, "integrity"));
        let (name, version) = version.strip_prefix("npm:").map_or((folder, &*version), split_name);
        if version.contains(':') {
            file.add_from(entry.line(), name, version, &integrity)?;
        } else if !is_on(&entry, "bundled") {
            file.add(entry.line(), name, version, &integrity)?;
        }
        read_nested(file, &entry)?;
    }
    Ok(())
}

fn is_on(entry: &Data, flag: &str) -> bool {
    field(entry, flag) == "true"
}

/// The place of the package above, and this one's folder in its `node_modules`.
fn split_place(place: &str) -> Option<(&str, &str)> {
    place.rsplit_once("/node_modules/").or(place.strip_prefix("node_modules/").map(|it| ("", it)))
}

fn bundles(entry: &Data) -> bool {
    !entry.get("bundleDependencies").texts().is_empty()
}
