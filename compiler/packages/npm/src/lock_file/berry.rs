//! The yarn.lock of Yarn 2 and later. Its checksums are of Yarn's own archives, not of tarballs.

use envc_error::Result;
use envc_schema::Data;

use super::{LockFile, field};
use crate::package::split_name;
use crate::{origin, platform};

pub(super) fn read(file: &mut LockFile, root: &Data) -> Result<()> {
    file.is_served = true;
    let entries = root.entries().unwrap_or_default();
    let resolutions = Vec::from_iter(entries.iter().map(|(_, entry)| field(entry, "resolution")));
    // Yarn fetches what it patches even for another platform, as it does with fsevents.
    let is_patched = |name: &str| {
        let start = format!("{name}@patch:");
        resolutions.iter().any(|resolution| resolution.starts_with(&start))
    };
    for ((_, entry), resolution) in entries.iter().zip(&resolutions) {
        let (name, reference) = split_name(resolution.split("::").next().unwrap_or_default());
        let conditions = field(entry, "conditions");
        let fits = |own| platform::fits(own, |key| values(&conditions, key));
        if !file.architecture.is_none_or(fits)
            && field(entry, "checksum").is_empty()
            && !is_patched(name)
        {
            continue;
        }
        if let Some(version) = reference.strip_prefix("npm:") {
            file.add(entry.line(), name, version, "")?;
        } else if !reference.starts_with("patch:") {
            let archive = github_archive(reference);
            file.add_from(entry.line(), name, archive.as_deref().unwrap_or(reference), "")?;
        }
    }
    Ok(())
}

/// What a text such as `(os=linux | os=darwin) & !cpu=arm` lists for `key`, as package.json would.
fn values(conditions: &str, key: &str) -> Vec<String> {
    let tests = conditions.split([' ', '(', ')']).filter_map(|test| test.split_once('='));
    let own = tests.filter_map(|(left, value)| Some(format!("{}{value}", left.strip_suffix(key)?)));
    own.collect()
}

/// Yarn asks GitHub for an archive, and runs git for any other host.
fn github_archive(reference: &str) -> Option<String> {
    let source = origin::git_source(reference).ok()?;
    let repository = source.url.trim_end_matches(".git");
    let is_github = repository.starts_with("https://github.com/");
    is_github.then(|| format!("{repository}/archive/{}.tar.gz", source.commit))
}
