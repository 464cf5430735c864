//! What an ecosystem's own client on this machine uses.
//!
//! A client that is not installed says nothing. One that fails is an error, since its settings may
//! name a private source, whose packages anyone can publish in the public one.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use envc_error::{Error, Result};
use envc_schema::model::Registry;

use crate::command::{self, TIME_LIMIT};
use crate::{Machine, cargo, python};

/// What a version manager's stand-in ends with when it has no such program.
const NOT_INSTALLED: [i32; 2] = [126, 127];

#[derive(Default)]
pub(crate) struct Answer {
    /// Addresses with spaces between them.
    pub sources: Option<String>,
    /// Python's other indexes.
    pub extra: Vec<String>,
}

pub(crate) fn ask_client(machine: &Machine, kind: Registry) -> Result<Answer> {
    let sources = match kind {
        Registry::Apt => None,
        Registry::Cargo => cargo::configured_index(machine)?,
        Registry::Conda => conda_channels(machine)?,
        Registry::Npm => ask(machine, "npm", "config get registry")?,
        Registry::Python => return python::indexes(machine),
    };
    Ok(Answer { sources, extra: Vec::new() })
}

/// What a program prints in `/`, where no repository's settings apply. `None` if it is not installed.
pub(crate) fn ask(machine: &Machine, program: &str, arguments: &str) -> Result<Option<String>> {
    if !machine.has_program(program) {
        return Ok(None);
    }
    let mut command = machine.command(program);
    command.args(arguments.split(' ')).current_dir("/").env("COLUMNS", "1000");
    command.env("npm_config_update_notifier", "false").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    let why = match command::finish(&mut command, TIME_LIMIT, || false) {
        Ok((status, printed)) if status.success() => {
            return Ok(Some(String::from_utf8_lossy(&printed).into()));
        }
        Ok((status, _)) if status.code().is_some_and(|code| NOT_INSTALLED.contains(&code)) => {
            return Ok(None);
        }
        Ok((status, _)) => format!("failed ({status})"),
        Err(why) => why,
    };
    Err(unknown_source(format!("`{program} {arguments}` {why}")))
}

/// `None` if there is no such file. Its lines are not quoted: they may hold a password.
pub(crate) fn read_toml(path: &Path) -> Result<Option<toml::Table>> {
    let refuse = |why: String| unknown_source(format!("{} {why}", path.display()));
    let bytes = match std::fs::read(path) {
        Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => return Ok(None),
        bytes => bytes.map_err(|error| refuse(format!("cannot be read: {error}")))?,
    };
    let table = envc_schema::decode(&bytes).ok().and_then(|text| text.parse().ok());
    table.map(Some).ok_or_else(|| refuse("is not valid TOML".into()))
}

fn unknown_source(why: String) -> Error {
    Error::input(format!("this machine's package source is not known: {why}"))
        .help("fix that, or name the source in an ENVC_SOURCE_ variable or config.kdl")
}

/// Each channel is listed once for each platform, which is its last segment.
fn conda_channels(machine: &Machine) -> Result<Option<String>> {
    for program in ["micromamba", "mamba", "conda"] {
        let Some(info) = ask(machine, program, "info --json")? else { continue };
        let info: serde_json::Value = serde_json::from_str(&info)
            .map_err(|_| unknown_source(format!("`{program} info --json` printed no JSON")))?;
        let listed =
            info["channels"].as_array().into_iter().flatten().filter_map(|url| url.as_str());
        let mut channels = Vec::from_iter(
            listed.filter_map(|url| Some(url.trim_end_matches('/').rsplit_once('/')?.0)),
        );
        channels.dedup();
        if !channels.is_empty() {
            return Ok(Some(channels.join(" ")));
        }
    }
    Ok(None)
}
