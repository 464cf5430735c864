//! pip's requirements files, as its hash-checking mode takes them.

use std::collections::{BTreeMap, BTreeSet};

use envc_error::{Error, Result};
use envc_store::Digest;
use pep508_rs::VersionOrUrl;
use pep508_rs::pep440_rs::Operator;

use super::{Files, Need, PinnedPackage, Project, RepositoryRoot};
use crate::syntax;

pub(super) const GENERATE: &str = "generate the file with `uv pip compile --generate-hashes`, \
    `pip-compile --generate-hashes` or `uv export --no-emit-workspace`";

/// These say where or how to look, and the hashes already say what is found.
const NEEDLESS: &[&str] = &[
    "-f",
    "-i",
    "--extra-index-url",
    "--find-links",
    "--index-url",
    "--no-index",
    "--only-binary",
    "--pre",
    "--prefer-binary",
    "--require-hashes",
    "--trusted-host",
];

pub(super) fn read(repository: &RepositoryRoot, name: &str, text: &str) -> Result<Project> {
    let mut project = Project { file: name.into(), ..Project::default() };
    let mut seen = BTreeSet::from([name.to_owned()]);
    let mut files = vec![(name.to_owned(), text.to_owned())];
    while let Some((name, text)) = files.pop() {
        for (number, line) in logical_lines(&text) {
            let place = format!("{name}:{number}");
            let wrong = |what: String| {
                Error::input(format!("{place}: {what}")).help("correct or remove the line")
            };
            match option(&line) {
                None => match add(&mut project, &line, &place) {
                    Err(bad) if !bad.is_from_elsewhere => return Err(wrong(bad.message)),
                    added => project.needs_resolving |= !added.unwrap_or(false),
                },
                Some(("-c" | "--constraint" | "-e" | "--editable" | "--no-binary", _)) => {
                    project.needs_resolving = true;
                }
                Some(("-r" | "--requirement", other)) => {
                    let file = repository.read_beside(&name, other).map_err(|cause| {
                        wrong(format!("could not read the file that `-r` names: {cause}"))
                            .help("name a file of this repository, relative to this one")
                    })?;
                    files.extend(seen.insert(file.0.clone()).then_some(file));
                }
                Some((option, _)) if NEEDLESS.contains(&option) => {}
                Some((option, _)) => return Err(wrong(format!("envc does not take `{option}`"))),
            }
        }
    }
    Ok(project)
}

/// Without comments, with continued lines joined, and numbered by where they start.
pub(crate) fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut continues) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines()) {
        let mut hashes = line.match_indices('#').map(|(at, _)| &line[..at]);
        let code = hashes.find(|before| before.is_empty() || before.ends_with(char::is_whitespace));
        let code = code.unwrap_or(line).trim_end();
        let part = code.strip_suffix('\\').unwrap_or(code);
        match lines.last_mut().filter(|_| continues) {
            Some((_, whole)) => whole.push_str(part),
            None => lines.push((number, part.trim_start().into())),
        }
        continues = code.ends_with('\\');
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}

/// The option that a line starts with, and its value.
pub(crate) fn option(line: &str) -> Option<(&str, &str)> {
    let end = match line.strip_prefix('-')?.chars().next() {
        Some('-') => line.find(|c: char| c != '-' && !c.is_ascii_alphabetic()),
        letter => letter.map(|letter| 1 + letter.len_utf8()),
    };
    let (option, value) = line.split_at(end.unwrap_or(line.len()));
    Some((option, value.trim_start_matches('=').trim().trim_matches(['"', '\''])))
}

/// Whether the line pins a version with hashes.
fn add(project: &mut Project, line: &str, place: &str) -> Result<bool, syntax::BadRequirement> {
    let mut dashes = line.match_indices("--").map(|(at, _)| at);
    let end = dashes.find(|&at| line[..at].ends_with(char::is_whitespace));
    let (text, options) = line.split_at(end.unwrap_or(line.len()));
    let requirement = syntax::requirement(text.trim())?;
    let name = requirement.name.to_string();
    let pin = match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers
            .iter()
            .find(|one| matches!(one.operator(), Operator::Equal | Operator::ExactEqual)),
        _ => None,
    };
    let hashes = hashes(options)?;
    let Some(pin) = pin.filter(|_| !hashes.is_empty()) else { return Ok(false) };
    project.roots.push(Need {
        package: project.packages.len(),
        extras: requirement.extras.iter().map(ToString::to_string).collect(),
        markers: text.split_once(';').map(|(_, marker)| marker.trim().into()).into_iter().collect(),
    });
    project.packages.push(PinnedPackage {
        name,
        version: pin.version().to_string(),
        place: place.into(),
        files: Files::Hashed(hashes.into_iter().collect()),
        needs: BTreeMap::new(),
    });
    Ok(true)
}

fn hashes(options: &str) -> Result<BTreeSet<Digest>, String> {
    let mut words =
        options.split(|c: char| c.is_whitespace() || c == '=').filter(|w| !w.is_empty());
    let mut hashes = BTreeSet::new();
    while let Some(word) = words.next() {
        if word != "--hash" {
            return Err("only `--hash` may follow a requirement".into());
        }
        let hash = words.next().unwrap_or_default().trim_matches(['"', '\'']);
        let digest = hash.strip_prefix("sha256:").and_then(Digest::from_hex);
        hashes.insert(digest.ok_or("a hash is not `sha256:` and 64 hexadecimal digits")?);
    }
    Ok(hashes)
}
