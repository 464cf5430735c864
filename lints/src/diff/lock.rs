//! What moved in the lock. A build trusts it, so a move that no update would make is a widening.

use std::collections::BTreeMap;

use envc_deb::compare_versions;
use envc_schema::lock::{LockedEnvironment, LockedPackage};
use envc_schema::{FileId, Sources, Span};

use super::Direction;
use super::pairs::Member;

pub(super) fn changes(
    old: &Member,
    new: &Member,
    sources: &Sources,
) -> impl Iterator<Item = (Direction, String, Span)> {
    let mut changes = Vec::new();
    let removed = old.locked().next().filter(|_| new.locked().next().is_none());
    if let Some((file, entry)) = removed {
        let text = "is no longer locked, and can take any version of its packages".into();
        changes.push((Direction::Widens, text, line(sources, file, entry, "environment")));
    }
    for (file, entry) in new.locked() {
        let Some((old_file, before)) =
            old.locked().find(|(_, before)| before.platform == entry.platform)
        else {
            let text =
                format!("is now locked to {} packages on {}", entry.packages.len(), entry.platform);
            changes.push((Direction::Neutral, text, line(sources, file, entry, "environment")));
            continue;
        };
        let mut gone: BTreeMap<_, _> =
            before.packages.iter().map(|package| (&package.name, package)).collect();
        let start = |package: &LockedPackage| format!("deb \"{}\"", package.name);
        for package in &entry.packages {
            if let Some((direction, text)) =
                moved(gone.remove(&package.name), package, before.inputs == entry.inputs)
            {
                changes.push((direction, text, line(sources, file, entry, &start(package))));
            }
        }
        for package in gone.into_values() {
            let text = format!("no longer locks `{}`", package.name);
            changes.push((
                Direction::Neutral,
                text,
                line(sources, old_file, before, &start(package)),
            ));
        }
    }
    changes.into_iter()
}

fn moved(
    old: Option<&LockedPackage>,
    new: &LockedPackage,
    has_same_inputs: bool,
) -> Option<(Direction, String)> {
    let LockedPackage { name, version, sha256, .. } = new;
    let is_extra = |package: &LockedPackage| package.archive.starts_with("repository-");
    let Some(old) = old else {
        let why = if has_same_inputs { ", though its `apt` list is the same" } else { "" };
        return Some((Direction::Neutral, format!("now locks `{name}` {version}{why}")));
    };
    let widens = |text| Some((Direction::Widens, text));
    match compare_versions(version, &old.version) {
        _ if old.sha256.eq_ignore_ascii_case(sha256) => None,
        _ if is_extra(new) && !is_extra(old) => {
            widens(format!("now takes `{name}` from an extra repository"))
        }
        std::cmp::Ordering::Equal => {
            widens(format!("now locks other bytes for the same `{name}` {version}"))
        }
        std::cmp::Ordering::Less => {
            widens(format!("takes `{name}` back from {} to {version}", old.version))
        }
        std::cmp::Ordering::Greater => Some((
            Direction::Neutral,
            format!("updates `{name}` from {} to {version}", old.version),
        )),
    }
}

/// The first line of `entry` that starts with `start`.
fn line(sources: &Sources, file: FileId, entry: &LockedEnvironment, start: &str) -> Span {
    let text = &sources.get(file).text;
    let from: usize =
        text.split_inclusive('\n').take(entry.line.saturating_sub(1)).map(str::len).sum();
    let at = from + text[from..].find(start).unwrap_or(0);
    Span::new(file, at..at)
}
