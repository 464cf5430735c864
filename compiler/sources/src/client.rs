//! What an ecosystem's own client on this machine uses.

use envc_schema::model::Registry;

use crate::command::{self, TIME_LIMIT};
use crate::{Machine, cargo};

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
        Registry::Cargo => cargo::configured_index(machine),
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
