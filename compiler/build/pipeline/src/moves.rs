//! What moved between two locks, for a person to read.

use std::collections::{BTreeMap, BTreeSet};

use envc_schema::lock::{LockedEnvironment, LockedPackage, Reply};

/// A verb and a text for each line, and then a line of totals.
pub(crate) fn moves(
    old: &LockedEnvironment,
    new: &LockedEnvironment,
) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some((old, new)) = old.base.as_ref().zip(new.base.as_ref())
        && old.sha256 != new.sha256
    {
        let [from, to] =
            [old, new].map(|base| format!("{} ({})", &base.sha256[..12], base.date.strftime("%F")));
        lines.push(("Changed", format!("the base {} {from} -> {to}", new.reference)));
    }
    let mut sides: BTreeMap<_, [Vec<&LockedPackage>; 2]> = BTreeMap::new();
    let mut replies: BTreeMap<String, [Vec<&Reply>; 2]> = BTreeMap::new();
    for (side, entry) in [old, new].into_iter().enumerate() {
        for (kind, package) in entry.all_packages() {
            let label = if kind == "deb" { String::new() } else { format!(" ({kind})") };
            sides.entry((label, &package.name)).or_default()[side].push(package);
        }
        for recording in &entry.recordings {
            let label = format!(" ({})", recording.of);
            for package in &recording.packages {
                sides.entry((label.clone(), &package.name)).or_default()[side].push(package);
            }
            for answer in recording.answers.iter().filter(|it| it.reply != Reply::Missing) {
                let text = format!("{}{label}", answer.address);
                replies.entry(text).or_default()[side].push(&answer.reply);
            }
        }
    }
    for ((label, name), both) in sides {
        let hashes = both.each_ref().map(|all| Vec::from_iter(all.iter().map(|each| &each.sha256)));
        let [from, to] = both.each_ref().map(|all| {
            let mut seen = BTreeSet::new();
            let versions = all.iter().map(|each| &*each.version).filter(|it| seen.insert(*it));
            Vec::from_iter(versions).join(", ")
        });
        lines.push(match both.each_ref().map(Vec::is_empty) {
            _ if hashes[0] == hashes[1] && from == to => continue,
            [true, _] => ("Added", format!("{name} {to}{label}")),
            [_, true] => ("Removed", format!("{name} {from}{label}")),
            _ if from == to => ("Changed", format!("{name} {to}, another build of it{label}")),
            _ => ("Changed", format!("{name} {from} -> {to}{label}")),
        });
    }
    for (text, [from, to]) in replies.into_iter().filter(|(_, [from, to])| from != to) {
        let verb = match (from.is_empty(), to.is_empty()) {
            (true, _) => "Added",
            (_, true) => "Removed",
            _ => "Changed",
        };
        lines.push((verb, text));
    }
    let count = |verb| lines.iter().filter(|line| line.0 == verb).count();
    let [changed, added, removed] = ["Changed", "Added", "Removed"].map(count);
    let totals = match lines.len() {
        0 => "nothing".into(),
        _ => format!("{changed} changed, {added} added, {removed} removed"),
    };
    lines.push(("Moved", totals));
    lines
}
