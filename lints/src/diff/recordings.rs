//! What moved in the recorded parts of a lock.

use std::collections::{BTreeMap, BTreeSet};

use envc_schema::compare_versions;
use envc_schema::lock::{LockedAnswer, LockedPackage, LockedRecording, Reply};

use super::Direction::{self, Neutral, Widens};

pub(super) struct RecordedMove {
    pub direction: Direction,
    /// What follows the name of the environment.
    pub text: String,
    /// How its line starts.
    pub start: String,
    /// Whether that line is only in the old lock.
    pub is_gone: bool,
}

pub(super) fn moves(old: &[LockedRecording], new: &[LockedRecording]) -> Vec<RecordedMove> {
    let mut pairs: BTreeMap<_, [Option<&LockedRecording>; 2]> = BTreeMap::new();
    for (side, recordings) in [old, new].into_iter().enumerate() {
        for recording in recordings {
            pairs.entry(&recording.of).or_default()[side] = Some(recording);
        }
    }
    let mut all = Vec::new();
    for (of, both) in pairs {
        let Some(either) = both[1].or(both[0]) else { continue };
        let mut add = |name: &str, is_gone: bool, (direction, text): (Direction, String)| {
            let (text, start) = (format!("{text} for {of}"), either.start_of_line(name));
            all.push(RecordedMove { direction, text, start, is_gone });
        };
        // A package can have several files and several versions, in any order.
        let mut packages: BTreeMap<&str, [Vec<&LockedPackage>; 2]> = BTreeMap::new();
        let mut answers: BTreeMap<_, [Option<&Reply>; 2]> = BTreeMap::new();
        for (side, recording) in both.into_iter().enumerate() {
            let Some(recording) = recording else { continue };
            for package in &recording.packages {
                packages.entry(&package.name).or_default()[side].push(package);
            }
            for LockedAnswer { address, accept, reply } in &recording.answers {
                answers.entry((address.as_str(), accept)).or_default()[side] = Some(reply);
            }
        }
        for (name, [old, new]) in packages {
            if let Some(moved) = package_moved(name, &old, &new) {
                add(name, new.is_empty(), moved);
            }
        }
        for ((address, _), [old, new]) in answers {
            if let Some(moved) = reply_moved(address, old, new) {
                add(address, new.is_none(), moved);
            }
        }
    }
    all
}

fn package_moved(
    name: &str,
    old: &[&LockedPackage],
    new: &[&LockedPackage],
) -> Option<(Direction, String)> {
    let is_swapped = |package: &&&LockedPackage| {
        old.iter().any(|other| other.version == package.version)
            && !old.iter().any(|other| other.path == package.path && other.sha256 == package.sha256)
    };
    if let Some(package) = new.iter().find(is_swapped) {
        let version = &package.version;
        return Some((
            Widens,
            format!("now locks a different file of the same `{name}` {version}"),
        ));
    }
    let [before, after] =
        [old, new].map(|all| BTreeSet::from_iter(all.iter().map(|it| it.version.as_str())));
    let (gone, added) = (&before - &after, &after - &before);
    let [from, to] = [&gone, &added].map(|all| Vec::from_iter(all.iter().copied()).join(", "));
    let is_older = |version: &&str| gone.iter().all(|old| compare_versions(version, old).is_lt());
    Some(match (gone.is_empty(), added.is_empty()) {
        (true, true) if new.len() >= old.len() => return None,
        (true, true) => (Neutral, format!("now locks fewer files of `{name}`")),
        (true, false) => (Neutral, format!("now locks `{name}` {to}")),
        (false, true) => (Neutral, format!("no longer locks `{name}` {from}")),
        _ if added.iter().any(is_older) => {
            (Widens, format!("downgrades `{name}` from {from} to {to}"))
        }
        _ => (Neutral, format!("updates `{name}` from {from} to {to}")),
    })
}

fn reply_moved(
    address: &str,
    old: Option<&Reply>,
    new: Option<&Reply>,
) -> Option<(Direction, String)> {
    Some(match (old, new) {
        _ if old == new => return None,
        (None | Some(Reply::Missing), None | Some(Reply::Missing)) => return None,
        (None | Some(Reply::Missing), _) => (Neutral, format!("now downloads `{address}`")),
        (_, None | Some(Reply::Missing)) => (Neutral, format!("no longer downloads `{address}`")),
        // An index changes with every release of anything in it.
        (Some(Reply::File { page: Some(_), .. }), Some(Reply::File { page: Some(_), .. })) => {
            (Neutral, format!("now locks another copy of the page `{address}`"))
        }
        _ => (Widens, format!("now locks a different file at `{address}`")),
    })
}

#[cfg(test)]
mod tests {
    use envc_schema::lock::Recorded;
    use envc_schema::model::Registry;

    use super::*;

    /// Each word is a version and a file, which stands for its own hash.
    fn recording(files: &str) -> [LockedRecording; 1] {
        let package = |word: &str| LockedPackage {
            name: "a".into(),
            version: word[..1].into(),
            archive: String::new(),
            path: word.into(),
            size: 1,
            sha256: word.into(),
        };
        let of = Recorded::Dependencies(Registry::Maven, "pom.xml".into());
        let packages = files.split_whitespace().map(package).collect();
        [LockedRecording { packages, ..LockedRecording::new(of, String::new()) }]
    }

    #[test]
    fn a_file_is_its_path_and_its_hash() {
        let count = |change: fn(&mut LockedPackage)| {
            let mut new = recording("2.jar");
            change(&mut new[0].packages[0]);
            moves(&recording("2.jar"), &new).len()
        };
        assert_eq!(count(|it| it.archive = "other".into()), 0);
        assert_eq!(count(|it| it.size = 2), 0);
        assert_eq!(count(|it| it.path = "other".into()), 1);
        assert_eq!(count(|it| it.sha256 = "other".into()), 1);
    }

    #[test]
    fn a_package_of_several_files_moves_as_one() {
        for (new, widens, text) in [
            ("2.pom 2.jar", false, ""),
            ("3.jar 3.pom", false, "updates `a` from 2 to 3 for `pom.xml`"),
            ("1.jar 1.pom", true, "downgrades `a` from 2 to 1 for `pom.xml`"),
            ("2.other 2.pom", true, "now locks a different file of the same `a` 2 for `pom.xml`"),
            ("1.pom 2.jar 2.pom", false, "now locks `a` 1 for `pom.xml`"),
            ("", false, "no longer locks `a` 2 for `pom.xml`"),
        ] {
            let found = moves(&recording("2.jar 2.pom"), &recording(new));
            assert_eq!(found.iter().any(|it| matches!(it.direction, Widens)), widens, "{new}");
            assert_eq!(String::from_iter(found.into_iter().map(|it| it.text)), text);
        }
    }
}
