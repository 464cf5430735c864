//! What moved in the lock. A build trusts it, so a move that no update would make is a widening.

use std::collections::BTreeMap;

use envc_deb::compare_versions;
use envc_schema::lock::{LockedBase, LockedEnvironment, LockedPackage};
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
            let text = format!(
                "is now locked to {} packages on {}",
                entry.all_packages().count(),
                entry.platform
            );
            changes.push((Direction::Neutral, text, line(sources, file, entry, "environment")));
            continue;
        };
        if let Some((old, new)) = before.base.as_ref().zip(entry.base.as_ref())
            && let Some((direction, text)) = base_moved(old, new)
        {
            changes.push((direction, text, line(sources, file, entry, "base ")));
        }
        // Two tools may each have their own version of a package, and one tool several.
        let mut gone: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let key = |kind, package: &LockedPackage| {
            let is_shared = matches!(kind, "deb" | "conda");
            (kind, package.name.clone(), (!is_shared).then(|| package.archive.clone()))
        };
        before
            .all_packages()
            .for_each(|(kind, old)| gone.entry(key(kind, old)).or_default().push(old));
        let start = |kind, package: &LockedPackage| format!("{kind} \"{}\"", package.name);
        for (kind, package) in entry.all_packages() {
            let olds = gone.entry(key(kind, package)).or_default();
            let same = olds.iter().position(|old| old.version == package.version);
            let old = (!olds.is_empty()).then(|| olds.remove(same.unwrap_or(0)));
            let has_same_inputs = kind == "deb" && before.inputs == entry.inputs;
            if let Some((direction, text)) = moved(old, package, has_same_inputs) {
                changes.push((direction, text, line(sources, file, entry, &start(kind, package))));
            }
        }
        for ((kind, ..), packages) in gone {
            for package in packages {
                let span = line(sources, old_file, before, &start(kind, package));
                changes.push((
                    Direction::Neutral,
                    format!("no longer locks `{}`", package.name),
                    span,
                ));
            }
        }
    }
    changes.into_iter()
}

fn base_moved(old: &LockedBase, new: &LockedBase) -> Option<(Direction, String)> {
    let (image, [from, to]) = (&new.reference, [old, new].map(|base| base.date.strftime("%F")));
    match new.date >= old.date {
        _ if old.reference != new.reference || old.sha256.eq_ignore_ascii_case(&new.sha256) => None,
        true => Some((
            Direction::Neutral,
            format!("updates `{image}` from the image of {from} to that of {to}"),
        )),
        false => Some((
            Direction::Widens,
            format!("takes `{image}` back from the image of {from} to that of {to}"),
        )),
    }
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
        // A conda package is often built again under one version, and its path says so.
        std::cmp::Ordering::Equal if old.path != new.path && new.path.ends_with(".conda") => {
            Some((Direction::Neutral, format!("now locks another build of `{name}` {version}")))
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
