//! The formats that envc reads, and which of them a file has.
//!
//! `json` and `yaml` give one kind of `tree`, whose strings are `text` that remembers its
//! variables. A format that describes containers gives them to a `builder`, which makes environments.

mod agents;
mod builder;
mod ci;
mod compose;
mod data;
mod devcontainer;
mod discovery;
mod dockerfile;
mod dotenv;
mod front_matter;
mod json;
mod kdl;
mod kubernetes;
mod launcher;
mod mounts;
mod reader;
mod sbxenv;
#[cfg(test)]
mod tests;
mod text;
mod toml;
mod tree;
mod waivers;
mod yaml;

use std::path::Path;

use crate::model::Definition;
use crate::{Files, Loader, Problem, Sources, decode_lossy};
use builder::ContainerBuilder;
pub use data::Data;
pub use discovery::{may_start_an_agent, starts_an_agent};
use reader::{File, FileReader};

/// Of two formats that match a file equally well, the earlier one reads it.
const FORMATS: &[&dyn Format] = &[
    &agents::codex::Codex,
    &agents::gemini::Gemini,
    &agents::cursor::Cursor,
    &agents::opencode::OpenCode,
    &agents::copilot::Copilot,
    &agents::vscode::VsCode,
    &agents::claude::Claude,
    &agents::mcp::ServerList,
    &ci::Workflow,
    &ci::GitLab,
    &sbxenv::Sbxenv,
    &kubernetes::Kubernetes,
    &dockerfile::DockerfileFormat,
    &launcher::Launcher,
    &compose::Compose,
    &devcontainer::Devcontainer,
    &kdl::Kdl,
];
/// Of every file that a format discovers. Most of a repository's paths are passed over by these.
const DISCOVERED_ENDINGS: &[&str] =
    &[".json", ".jsonc", ".toml", ".yaml", ".yml", ".kdl", ".md", ".rules", ".code-workspace"];
/// With more inputs than this, a service lists only those that it draws on itself.
const MAX_SHARED_INPUTS: usize = 256;

/// The definition means nothing if there are problems.
pub(crate) type Reading = (Definition, Vec<Problem>);

pub(crate) trait Format {
    /// Whether `check` takes such a file without being told to. Its name must have one of
    /// [`DISCOVERED_ENDINGS`].
    fn is_discovered(&self, _path: &Path) -> bool {
        false
    }

    fn matches(&self, path: &Path) -> Option<NameMatch>;

    /// Whether a file whose name says too little has this format, from its text.
    fn matches_text(&self, _text: &str) -> bool {
        false
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading;
}

/// How well a file's name fits a format, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NameMatch {
    /// The file is read this way, unless its text is that of some format.
    Guess,
    /// The file is read this way when it is named.
    Possible,
    /// The usual name of a file that `check` reads only when it is named.
    Usual,
}

/// Whether `check` takes this file without being told to.
pub fn is_definition(path: &Path) -> bool {
    ends_in(path, DISCOVERED_ENDINGS) && FORMATS.iter().any(|format| format.is_discovered(path))
}

/// Whatever the case. It is much quicker than taking a path apart.
fn ends_in(path: &Path, endings: &[&str]) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    let end = |length| &path[path.len().saturating_sub(length)..];
    endings.iter().any(|ending| end(ending.len()).eq_ignore_ascii_case(ending.as_bytes()))
}

/// Whether it has the usual name of a file that `check` reads only when it is named, such as a
/// Compose file or a Dockerfile.
pub fn is_checked_when_named(path: &Path) -> bool {
    FORMATS.iter().any(|format| format.matches(path) == Some(NameMatch::Usual))
}

/// The format of the file at `path`: its name decides, or else its text does.
pub(crate) fn of(files: &dyn Files, path: &Path) -> &'static dyn Format {
    let rank = |format: &dyn Format| (format.is_discovered(path), format.matches(path));
    let by_name = *FORMATS.iter().rev().max_by_key(|it| rank(**it)).expect("there are formats");
    if rank(by_name) > (false, Some(NameMatch::Guess)) {
        return by_name;
    }
    let text = decode_lossy(&files.read(path, reader::MAX_BYTES).unwrap_or_default());
    FORMATS.iter().copied().find(|format| format.matches_text(&text)).unwrap_or(by_name)
}

/// A file's name and its extension, in lower case.
fn name_and_extension(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.rsplit('.').next().unwrap_or_default().into();
    (name, extension)
}

/// The first line that is neither blank nor a comment.
fn first_line(text: &str) -> &str {
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with(['#', '/', '*']);
    text.lines().map(str::trim).find(is_code).unwrap_or_default()
}

/// [`Format::read`] for a format that describes containers.
fn read_containers(
    path: &Path,
    mut reader: FileReader,
    lower: fn(File, &mut FileReader) -> Option<Vec<ContainerBuilder>>,
) -> Reading {
    let builders = reader.open_named(path).and_then(|file| lower(file, &mut reader));
    let mut builders = builders.unwrap_or_default();
    // One service can rewrite what another is built from.
    if reader.inputs.len() <= MAX_SHARED_INPUTS {
        for builder in &mut builders {
            builder.container.inputs = reader.inputs.iter().cloned().collect();
        }
    }
    let environments = builders.into_iter().map(ContainerBuilder::finish).collect();
    (Definition { environments, files: reader.files, ..Definition::default() }, reader.problems)
}

fn is_remote(address: &str) -> bool {
    address.contains("://") || address.starts_with("git@")
}

/// An address that is safe to show: no password, token or query.
fn without_credentials(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.into() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    format!("{scheme}://{host}{}", path.split('?').next().unwrap_or(path))
}
