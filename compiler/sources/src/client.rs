//! What an ecosystem's own client on this machine uses.

use std::fs;
use std::path::PathBuf;

use envc_schema::model::Registry;

use crate::Machine;
use crate::command::{self, TIME_LIMIT};

/// Addresses with spaces between them.
pub(crate) fn ask_client(machine: &Machine, kind: Registry) -> Option<String> {
    // From `/`, where no repository's settings apply.
    let ask = |program: &str, arguments: &str| {
        let mut command = machine.command(program);
        command.args(arguments.split(' ')).current_dir("/").env("COLUMNS", "1000");
        command
            .env("npm_config_update_notifier", "false")
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        String::from_utf8(command::output(&mut command, TIME_LIMIT, || false).ok()?).ok()
    };
    match kind {
        Registry::Apt => None,
        Registry::Cargo => cargo_index(machine),
        Registry::Conda => ["micromamba", "mamba", "conda"]
            .iter()
            .find_map(|program| conda_channels(&ask(program, "info --json")?)),
        Registry::Npm => ask("npm", "config get registry"),
        Registry::Python => ["pip3", "pip"].iter().find_map(|program| {
            pip_setting(&ask(program, "config list")?)
                .or_else(|| pip_default(&ask(program, "install --help")?))
        }),
    }
}

fn pip_setting(list: &str) -> Option<String> {
    [":env:", "install", "global"].iter().find_map(|section| {
        let start = format!("{section}.index-url=");
        let value = list.lines().find_map(|line| line.strip_prefix(&start))?;
        Some(value.trim_matches(['\'', '"']).into())
    })
}

/// pip shows its built-in index only in its help.
fn pip_default(help: &str) -> Option<String> {
    let (_, option) = help.split_once("--index-url <url>")?;
    let address = option.split_whitespace().find(|word| word.contains("://"))?;
    Some(address.trim_end_matches(['.', ')']).into())
}

/// Each channel is listed once for each platform, which is its last segment.
fn conda_channels(info: &str) -> Option<String> {
    let info: serde_json::Value = serde_json::from_str(info).ok()?;
    let listed = info.get("channels")?.as_array()?.iter().filter_map(|url| url.as_str());
    let mut channels: Vec<_> = (listed.filter(|url| url.starts_with("http")))
        .filter_map(|url| Some(url.trim_end_matches('/').rsplit_once('/')?.0))
        .collect();
    channels.dedup();
    (!channels.is_empty()).then(|| channels.join(" "))
}

/// The sparse index that replaces cargo's own. Stable cargo has no command that prints it.
fn cargo_index(machine: &Machine) -> Option<String> {
    let home = machine.variable("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(machine.home()?.join(".cargo")))?;
    let text = ["config", "config.toml"].iter().find_map(|n| fs::read_to_string(home.join(n)).ok());
    let config: toml::Table = text?.parse().ok()?;
    let sources = config.get("source")?.as_table()?;
    // The built-in source is the one that has no location of its own.
    let is_built_in = |source: &&toml::Value| {
        ["registry", "git", "directory", "local-registry"].iter().all(|k| source.get(k).is_none())
    };
    let mut name = sources.values().filter(is_built_in).find_map(|s| s.get("replace-with"))?;
    for _ in 0..sources.len() {
        name = sources.get(name.as_str()?).and_then(|s| s.get("replace-with")).unwrap_or(name);
    }
    let index = match sources.get(name.as_str()?) {
        Some(source) => source.get("registry")?,
        None => config.get("registries")?.get(name.as_str()?)?.get("index")?,
    };
    index.as_str().filter(|index| index.starts_with("sparse+")).map(Into::into)
}
