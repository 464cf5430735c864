//! bun.lock. An entry is a list: `name@origin`, and then what that kind of origin needs.

use envc_error::Result;
use envc_schema::Data;

use super::{LockFile, RESTORE, field};
use crate::package::split_name;

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    file.is_served = true;
    if root.get("lockfileVersion").text().is_none() {
        return Err(file.error(1, "this is not a bun.lock", RESTORE));
    }
    for (_, entry) in root.get("packages").entries().unwrap_or_default() {
        let (items, texts) = (entry.items(), entry.texts());
        let details = items.iter().find(|item| item.entries().is_some());
        if details.is_some_and(|it| !file.fits(it) || field(it, "bundled") == "true") {
            continue;
        }
        let (name, origin) = split_name(texts.first().map_or("", String::as_str));
        let is_hash =
            |text: &&str| ["sha1-", "sha256-", "sha512-"].iter().any(|it| text.starts_with(it));
        let integrity = texts.iter().skip(1).map(String::as_str).rfind(is_hash).unwrap_or_default();
        if let Some((repository, commit)) =
            origin.strip_prefix("github:").and_then(|rest| rest.split_once('#'))
        {
            let archive = format!("https://api.github.com/repos/{repository}/tarball/{commit}");
            file.add_from(entry.line(), name, &archive, integrity)?;
        } else if origin.contains([':', '/']) || origin.ends_with(".tgz") {
            file.add_from(entry.line(), name, origin, integrity)?;
        } else {
            file.add(entry.line(), name, origin, integrity)?;
        }
    }
    Ok(())
}
