//! package-lock.json and npm-shrinkwrap.json.

use envc_error::Result;
use envc_schema::Data;

use super::LockFile;
use crate::package::without_scope;

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    let (version, packages) = (root.get("lockfileVersion"), root.get("packages"));
    let (Some("2" | "3"), Some(entries)) = (version.text().as_deref(), packages.entries()) else {
        return Err(file.error(
            version.line(),
            "this is not a package-lock.json with `lockfileVersion` 2 or 3",
            "run `npm install --package-lock-only --lockfile-version 3`, and name that file",
        ));
    };
    let is_on = |entry: &Data, flag| entry.get(flag).text().is_some_and(|value| value == "true");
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
        let version = entry.get("version").text().unwrap_or_default();
        match entry.get("resolved").text() {
            None => file.needs_registry = true,
            Some(address) if address.starts_with("git") => {
                return Err(file.not_from_registry(&entry, &name, "git"));
            }
            Some(address) if !address.starts_with("http") => {
                return Err(file.not_from_registry(&entry, &name, "a local file"));
            }
            Some(address) if !address.contains(&format!("/{}", without_scope(&name))) => {
                return Err(file.not_from_registry(&entry, &name, "an address"));
            }
            Some(_) => {}
        }
        file.add(&entry, &name, &version, &entry.get("integrity"))?;
    }
    Ok(())
}

/// The place of the package above, and this one's folder in its `node_modules`.
fn split_place(place: &str) -> Option<(&str, &str)> {
    place.rsplit_once("/node_modules/").or(place.strip_prefix("node_modules/").map(|it| ("", it)))
}

fn bundles(entry: &Data) -> bool {
    !entry.get("bundleDependencies").texts().is_empty()
}
