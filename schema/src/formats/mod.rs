//! From devcontainer.json, Compose files and Dockerfiles to the model.
//!
//! `json` and `yaml` give one kind of `tree`, whose strings are `text` that remembers its
//! variables. Each front end describes its containers to a `guest`, which becomes an environment.

mod compose;
mod data;
mod devcontainer;
mod dockerfile;
mod dotenv;
mod guest;
mod json;
mod mounts;
mod reader;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod waivers;
mod yaml;

use std::path::Path;

use crate::model::{Definition, Format};
use crate::{Files, Loader, Problem, Sources, decode};
pub use data::Data;
use reader::Reader;

/// With more inputs than this, a service lists only those that it draws on itself.
const MAX_SHARED_INPUTS: usize = 256;

/// The format of the file at `path`. `None` is KDL, or nothing that can be told.
pub(crate) fn detect(files: &dyn Files, path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_dockerfile = |part| matches!(part, "dockerfile" | "containerfile");
    match name.rsplit('.').next()? {
        "kdl" => None,
        "json" | "jsonc" if name.contains("devcontainer.json") => Some(Format::Devcontainer),
        "yaml" | "yml" => Some(Format::Compose),
        "json" | "jsonc" => by_content(files, path).or(Some(Format::Devcontainer)),
        _ if name.split(['.', '-', '_']).any(is_dockerfile) => Some(Format::Dockerfile),
        _ => by_content(files, path),
    }
}

fn by_content(files: &dyn Files, path: &Path) -> Option<Format> {
    let text = decode(&files.read(path, reader::MAX_BYTES).ok()?).unwrap_or_else(|start| start);
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with(['#', '/', '*']);
    let first = text.lines().map(str::trim).find(is_code)?;
    let line = first.to_uppercase();
    let words = Vec::from_iter(line.split_whitespace().filter(|word| !word.starts_with("--")));
    if first.starts_with('{') {
        let value = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        Some(if value["services"].is_object() { Format::Compose } else { Format::Devcontainer })
    } else if matches!(
        words[..],
        ["ARG", ..] | ["FROM", _] | ["FROM", _, "AS", _] | ["FROM", .., "\\"]
    ) {
        Some(Format::Dockerfile)
    } else {
        let is_compose = |line: &str| line.starts_with("services:") || line.starts_with("include:");
        text.lines().any(is_compose).then_some(Format::Compose)
    }
}

/// The definition means nothing if there are problems.
pub(crate) fn lower(
    loader: &Loader,
    format: Format,
    path: &Path,
    sources: &mut Sources,
) -> (Definition, Vec<Problem>) {
    let mut reader = Reader::new(loader, sources);
    let guests = reader.open_named(path).and_then(|file| match format {
        Format::Devcontainer => devcontainer::lower(file, &mut reader),
        Format::Compose => compose::lower(file, &mut reader),
        Format::Dockerfile => dockerfile::lower(file, &mut reader),
    });
    let mut guests = guests.unwrap_or_default();
    // One service can rewrite what another is built from.
    if reader.inputs.len() <= MAX_SHARED_INPUTS {
        for guest in &mut guests {
            guest.container.inputs = reader.inputs.iter().cloned().collect();
        }
    }
    let environments = guests.into_iter().map(guest::Guest::finish).collect();
    (Definition { environments, templates: Vec::new(), files: reader.files }, reader.problems)
}

/// An address that is safe to show: no password, token or query.
fn without_credentials(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.into() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    format!("{scheme}://{host}{}", path.split('?').next().unwrap_or(path))
}
