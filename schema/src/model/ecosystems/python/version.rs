//! Which Python a project gets.

use std::collections::BTreeMap;

use serde_json::Value;

use super::table;
use crate::projects::ProjectFolder;

pub(super) const OF_DEBIAN: &str = "3.13";
const DEBIANS_NUMBERS: [u32; 3] = [3, 13, 5];
/// The minor versions that envc's scripts run on, the best first.
const MINORS: [u32; 8] = [13, 12, 11, 10, 9, 8, 14, 15];
/// Common packages with native code, each with the releases from which it has wheels for Python
/// 3.11, 3.12 and 3.13.
const FIRST_WHEELS: [(&str, [&str; 3]); 11] = [
    ("aiohttp", ["3.8.3", "3.9", "3.10.5"]),
    ("asyncpg", ["0.27", "0.29", "0.30"]),
    ("cffi", ["1.15.1", "1.16", "1.17"]),
    ("greenlet", ["1.1.3", "3.0", "3.1"]),
    ("lxml", ["4.9.2", "4.9.3", "5.3"]),
    ("multidict", ["6.0.3", "6.0.5", "6.1"]),
    ("numpy", ["1.23.2", "1.26", "2.1"]),
    ("pandas", ["1.5", "2.1.1", "2.2.3"]),
    ("pillow", ["9.3", "10.0", "10.4"]),
    ("psycopg2-binary", ["2.9.5", "2.9.9", "2.9.10"]),
    ("scipy", ["1.9.2", "1.11.2", "1.14.1"]),
];

/// The version to ask conda for. `None` if Debian's will do. `texts` are the files that it installs.
pub(super) fn choose(
    folder: &dyn ProjectFolder,
    manifest: &Value,
    lock: &str,
    texts: &str,
) -> Option<String> {
    let pipfile = table(&folder.text("Pipfile"));
    let of_pipenv =
        ["python_version", "python_full_version"].map(|key| pipfile["requires"][key].as_str());
    let pinned = folder.pinned_version("python");
    let pinned = pinned.as_deref().or(of_pipenv.into_iter().flatten().next());
    let range = range(folder, manifest);
    let fits = |minor: &u32| allows(&range, [3, *minor, 99]);
    if let [3, minor, ..] = numbers(pinned.unwrap_or_default())[..]
        && MINORS.contains(&minor)
        && fits(&minor)
    {
        return Some(format!("3.{minor}"));
    }
    let newest = newest_with_wheels(lock).or_else(|| newest_for_pins(texts)).unwrap_or(u32::MAX);
    let with_wheels = MINORS.into_iter().filter(|minor| *minor <= newest).find(fits);
    match with_wheels.or_else(|| MINORS.into_iter().find(fits)) {
        Some(13) if allows(&range, DEBIANS_NUMBERS) => None,
        Some(minor) => Some(format!("3.{minor}")),
        // The range is one release, or no Python meets it.
        None => match numbers(range.trim_start_matches(['=', ' ']))[..] {
            [3, minor, patch] => Some(format!("3.{minor}.{patch}")),
            _ => None,
        },
    }
}

fn range(folder: &dyn ProjectFolder, manifest: &Value) -> String {
    let of_poetry = manifest["tool"]["poetry"]["dependencies"]["python"].as_str();
    if let Some(range) = of_poetry.or(manifest["project"]["requires-python"].as_str()) {
        return range.into();
    }
    let text = folder.text("setup.cfg") + "\n" + folder.text("setup.py").as_str();
    let value = text.lines().find_map(|line| line.split_once("python_requires")?.1.split_once('='));
    let value = value.unwrap_or_default().1;
    value.split(['"', '\'']).nth(1).unwrap_or(value).trim().into()
}

/// For a range of PEP 440's or of Poetry's. It passes over what it cannot read.
fn allows(range: &str, version: [u32; 3]) -> bool {
    let holds = |part: &str| {
        let (operator, rest) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let bound = numbers(rest);
        let shares = |count: usize| version.iter().zip(&bound).take(count).all(|(a, b)| a == b);
        let whole = [0, 1, 2].map(|at| bound.get(at).copied().unwrap_or(0));
        match operator.trim() {
            "" | "=" | "==" => shares(3),
            "!=" => !shares(3),
            ">=" | "^" => version >= whole,
            ">" => version > whole,
            "<" => version < whole,
            "<=" => version <= whole,
            "~" => version >= whole && shares(2),
            "~=" => version >= whole && shares(bound.len().saturating_sub(1)),
            _ => true,
        }
    };
    // Poetry also takes a space for a comma.
    let range =
        range.replace(" <", ",<").replace(" >", ",>").replace(" !", ",!").replace("||", "|");
    range.split('|').any(|alternative| alternative.split(',').all(holds))
}

/// Those at the start of a version.
fn numbers(version: &str) -> Vec<u32> {
    version.trim().split('.').map_while(|part| part.parse().ok()).collect()
}

/// Exact requirements may not build for a Python that is later than they are. Their age shows in the
/// project's classifiers, and in the versions of well-known packages.
pub(super) fn newest_for_pins(texts: &str) -> Option<u32> {
    let pins = Vec::from_iter(texts.lines().filter_map(|line| {
        let (name, rest) = line.split_once("==")?;
        let version = numbers(rest.split([' ', ';', '#']).next()?);
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[],".contains(c));
        (is_name && !version.is_empty()).then(|| (name.to_lowercase().replace('_', "-"), version))
    }));
    let of_packages = pins.iter().filter_map(|(name, version)| {
        let (_, firsts) = FIRST_WHEELS.iter().find(|(known, _)| *known == name.as_str())?;
        let lacking = firsts.iter().zip(10u32..).find(|(first, _)| *version < numbers(first));
        lacking.map(|(_, minor)| minor)
    });
    let classified = texts.split("Programming Language :: Python :: 3.").skip(1);
    let classified = classified
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    of_packages.chain(classified.max().filter(|_| !pins.is_empty())).min()
}

/// An old lock has no wheels for a new Python, and its sources may not build there.
fn newest_with_wheels(lock: &str) -> Option<u32> {
    let mut newest = BTreeMap::<&str, u32>::new();
    for file in
        lock.split(['"', '/']).filter(|word| word.ends_with(".whl") && word.contains("linux"))
    {
        let parts = Vec::from_iter(file.split('-'));
        if let [name, .., python, abi, _] = parts[..]
            && abi.starts_with("cp3")
            && let Some(minor) = python.strip_prefix("cp3").and_then(|it| it.parse::<u32>().ok())
        {
            let known = newest.entry(name).or_default();
            *known = minor.max(*known);
        }
    }
    // A package with a pure wheel too runs anywhere.
    let pure = lock.split(['"', '/']).filter(|word| word.ends_with("-none-any.whl"));
    pure.filter_map(|file| file.split('-').next()).for_each(|name| _ = newest.remove(name));
    newest.into_values().min()
}
