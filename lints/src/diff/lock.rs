//! What moved in the lock. A build trusts it, so a move that no update would make is a widening.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::{BTreeMap, BTreeSet};

use envc_schema::compare_versions;
use envc_schema::lock::{LockedBase, LockedEnvironment, LockedPackage};
use envc_schema::model::{Base, Date};
use envc_schema::{FileId, Sources, Span};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Direction::{self, Neutral, Widens};
use super::pairs::Member;
use super::recordings;
use crate::rules::is_in_future;

pub(super) struct Comparison<'a> {
    pub sources: &'a Sources,
    pub today: Date,
    /// Whether a policy has `image-age`.
    pub limits_age: bool,
}

/// A direction, what follows the name of the environment, and a line.
type Moved = (Direction, String, Span);
type Entry<'a> = (FileId, &'a LockedEnvironment);

impl Comparison<'_> {
    pub(super) fn changes(&self, old: &Member, new: &Member) -> Vec<Moved> {
        let (image, mut changes) = (&new.environment.image, Vec::new());
        let is_wanted = |platform: &str| {
            image.platforms.is_empty()
                || image.platforms.iter().any(|it| it.to_string() == platform)
        };
        for before @ (_, LockedEnvironment { platform, .. }) in old.locked() {
            let at = self.line(before, "environment");
            if new.locked().next().is_none() {
                let text = "is no longer locked, and can take any version of its packages";
                return vec![(Widens, text.into(), at)];
            }
            if new.locked().all(|(_, entry)| entry.platform != *platform) {
                let direction = if is_wanted(platform) { Widens } else { Neutral };
                changes.push((direction, format!("is no longer locked on {platform}"), at));
            }
        }
        for after @ (_, entry) in new.locked() {
            let before = old.locked().find(|(_, before)| before.platform == entry.platform);
            changes.extend(self.future_dates(before, after));
            let Some(before) = before else {
                let count = entry.count();
                let text = format!("is now locked to {count} packages on {}", entry.platform);
                changes.push((Neutral, text, self.line(after, "environment")));
                continue;
            };
            let is_from = matches!(image.base.as_deref(), Some(Base::From(_)));
            let direction = if is_from { Widens } else { Neutral };
            let (moved, shown) = match (&before.1.base, &entry.base) {
                (Some(old), Some(new)) => (base_moved(old, new), after),
                (Some(old), None) => {
                    (Some((direction, format!("no longer pins `{}`", old.reference))), before)
                }
                (None, Some(new)) => {
                    (Some((Neutral, format!("now pins `{}`", new.reference))), after)
                }
                (None, None) => (None, after),
            };
            changes.extend(moved.map(|(way, text)| (way, text, self.line(shown, "base "))));
            changes.extend(self.dates(before, after, self.limits_age || image.max_age.is_some()));
            changes.extend(self.packages(before, after));
            for moved in recordings::moves(&before.1.recordings, &entry.recordings) {
                let span = self.line(if moved.is_gone { before } else { after }, &moved.start);
                changes.push((moved.direction, moved.text, span));
            }
        }
        changes
    }

    fn future_dates(&self, before: Option<Entry>, after: Entry) -> Vec<Moved> {
        let known = before.map(|(_, entry)| dates(entry)).unwrap_or_default();
        let is_ahead =
            |date: Timestamp| is_in_future(TimeZone::UTC.to_datetime(date).date(), self.today);
        let mut new = dates(after.1);
        new.retain(|start, date| is_ahead(*date) && known.get(start) != Some(&*date));
        let change = |(start, date): (String, Timestamp)| {
            let text = format!("has a lock that is dated {}, in the future", date.strftime("%F"));
            (Widens, text, self.line(after, &start))
        };
        new.into_iter().map(change).collect()
    }

    /// `image-stale` takes an archive's date on trust. An update of a quiet archive moves it and
    /// nothing else, and so does an edit that is meant to pass a limit on age.
    fn dates(&self, before: Entry, after: Entry, limits_age: bool) -> Vec<Moved> {
        let hashes = |(_, entry): Entry| {
            BTreeSet::from_iter(entry.packages.iter().map(|package| package.sha256.to_lowercase()))
        };
        let is_still = hashes(before) == hashes(after);
        let (known, mut changes) = (dates(before.1), Vec::new());
        for (start, date) in dates(after.1).into_iter().filter(|(start, _)| start != "base ") {
            let old = known.get(&start).copied();
            if old == Some(date) {
                continue;
            }
            let (name, to) = (start.replace('"', "`"), date.strftime("%F %R"));
            let mut text = match old {
                Some(old) => {
                    format!("moves the date of the {name} from {} to {to}", old.strftime("%F %R"))
                }
                None => format!("dates the {name} {to}"),
            };
            let is_bare = is_still && start.starts_with("archive");
            text.extend(is_bare.then_some(", although no package changes"));
            let widens = is_bare && limits_age && old.is_none_or(|old| old < date);
            changes.push((if widens { Widens } else { Neutral }, text, self.line(after, &start)));
        }
        changes
    }

    fn packages(&self, old_entry @ (_, before): Entry, after @ (_, entry): Entry) -> Vec<Moved> {
        let mut changes = Vec::new();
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
                changes.push((direction, text, self.line(after, &start(kind, package))));
            }
        }
        for ((kind, ..), packages) in gone {
            for package in packages {
                let span = self.line(old_entry, &start(kind, package));
                changes.push((Neutral, format!("no longer locks `{}`", package.name), span));
            }
        }
        changes
    }

    /// The first line of the entry that starts with `start`.
    fn line(&self, (file, entry): Entry, start: &str) -> Span {
        let text = &self.sources.get(file).text;
        let from: usize =
            text.split_inclusive('\n').take(entry.line.saturating_sub(1)).map(str::len).sum();
        let at = from + text[from..].find(start).unwrap_or(0);
        Span::new(file, at..at)
    }
}

/// Each date, by the start of its line.
fn dates(entry: &LockedEnvironment) -> BTreeMap<String, Timestamp> {
    let base = entry.base.iter().map(|base| ("base ".into(), base.date));
    let archives = entry.archives.iter().map(|it| (format!("archive \"{}\"", it.name), it.date));
    let sources = entry.sources.iter();
    let sources = sources.filter_map(|(kind, it)| Some((format!("source \"{kind}\""), it.date?)));
    base.chain(archives).chain(sources).collect()
}

fn base_moved(old: &LockedBase, new: &LockedBase) -> Option<(Direction, String)> {
    let (image, [from, to]) = (&new.reference, [old, new].map(|base| base.date.strftime("%F")));
    let is_same = old.sha256.eq_ignore_ascii_case(&new.sha256);
    let images = format!("`{image}` from the image of {from} to that of {to}");
    Some(match new.date >= old.date {
        // An image has one date, whatever it is called.
        _ if is_same && old.date != new.date => {
            let text = format!("moves the date of `{image}` from {from} to {to}");
            (Widens, text + ", though the image is the same")
        }
        _ if old.reference != new.reference => {
            (Neutral, format!("now pins `{image}`, of {to}, in place of `{}`", old.reference))
        }
        _ if is_same => return None,
        true => (Neutral, format!("updates {images}")),
        false => (Widens, format!("downgrades {images}")),
    })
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
        return Some((Neutral, format!("now locks `{name}` {version}{why}")));
    };
    let (was, is_same) = (&old.version, old.sha256.eq_ignore_ascii_case(sha256));
    Some(match compare_versions(version, was) {
        _ if is_same && was == version => return None,
        _ if is_same => {
            let text = format!("now gives `{name}` {was} the version {version}");
            (Widens, text + ", although the file is the same")
        }
        _ if is_extra(new) && !is_extra(old) => {
            (Widens, format!("now takes `{name}` from an extra repository"))
        }
        // A conda package is often built again under one version, and its path says so.
        Equal if old.path != new.path && new.path.ends_with(".conda") => {
            (Neutral, format!("now locks another build of `{name}` {version}"))
        }
        Equal => (Widens, format!("now locks a different file for the same `{name}` {version}")),
        Less => (Widens, format!("downgrades `{name}` from {was} to {version}")),
        Greater => (Neutral, format!("updates `{name}` from {was} to {version}")),
    })
}
