//! Yarn 1's yarn.lock. It names no platforms, and Yarn needs the tarballs of all of them.

use std::collections::BTreeMap;

use envc_error::Result;

use super::{LockFile, RESTORE};
use crate::package::split_name;
use crate::{hashes, origin};

struct Entry<'a> {
    line: usize,
    /// The first of the `name@range` that it satisfies.
    pattern: &'a str,
    fields: BTreeMap<&'a str, &'a str>,
}

pub(super) fn read(file: &mut LockFile, text: &str) -> Result<()> {
    file.is_served = true;
    let mut entries: Vec<Entry> = Vec::new();
    for (line, text) in (1..).zip(text.lines().map(str::trim_end)) {
        // What is indented further lists dependencies.
        if text.is_empty() || text.trim_start().starts_with('#') || text.starts_with("    ") {
            continue;
        }
        if let Some((field, entry)) = text.strip_prefix("  ").zip(entries.last_mut()) {
            let (key, value) = field.split_once(' ').unwrap_or((field, ""));
            entry.fields.insert(key.trim_matches('"'), value.trim_matches('"'));
        } else if let Some(patterns) = text.strip_suffix(':') {
            let pattern = patterns.split(", ").next().unwrap_or_default().trim_matches('"');
            entries.push(Entry { line, pattern, fields: BTreeMap::new() });
        } else {
            return Err(file.error(line, "this is not a line of a yarn.lock", RESTORE));
        }
    }
    entries.iter().try_for_each(|entry| add(file, entry))
}

fn add(file: &mut LockFile, entry: &Entry) -> Result<()> {
    let field = |key: &str| entry.fields.get(key).copied().unwrap_or_default();
    let (folder, range) = split_name(entry.pattern);
    let (name, range) = range.strip_prefix("npm:").map_or((folder, range), split_name);
    let resolved = field("resolved");
    if origin::is_git(resolved) {
        return file.add_from(entry.line, name, resolved, "");
    }
    let (address, sha1) = resolved.split_once('#').unwrap_or((resolved, ""));
    let integrity = match field("integrity") {
        "" => hashes::sha1_from_hex(sha1).unwrap_or_default(),
        integrity => integrity.into(),
    };
    // Git, addresses and paths all have one of these characters, and no range or tag does.
    if range.contains([':', '/']) || !origin::is_web(address) {
        file.add_from(entry.line, name, address, &integrity)
    } else {
        // A `resolutions` entry or an alias can put another package under a name.
        let (name, version) = origin::in_registry(address)
            .unwrap_or_else(|| (name.to_owned(), field("version").to_owned()));
        file.add(entry.line, &name, &version, &integrity)
    }
}
