//! What moved between two locks, for a person to read.

use std::collections::BTreeMap;

use envc_schema::lock::{LockedEnvironment, LockedPackage};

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
    for (side, entry) in [old, new].into_iter().enumerate() {
        for (kind, package) in entry.all_packages() {
            let label = if kind == "deb" { String::new() } else { format!(" ({kind})") };
            sides.entry((label, &package.name)).or_default()[side].push(package);
        }
    }
    for ((label, name), both) in sides {
        let hashes = both.each_ref().map(|all| Vec::from_iter(all.iter().map(|each| &each.sha256)));
        let [from, to] =
            both.map(|all| Vec::from_iter(all.iter().map(|each| &*each.version)).join(", "));
        lines.push(match (&*from, &*to) {
            _ if hashes[0] == hashes[1] => continue,
            ("", _) => ("Added", format!("{name} {to}{label}")),
            (_, "") => ("Removed", format!("{name} {from}{label}")),
            _ if from == to => ("Changed", format!("{name} {to}, another build of it{label}")),
            _ => ("Changed", format!("{name} {from} -> {to}{label}")),
        });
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
