//! Where this machine gets its packages, and the variables that send a guest's clients there.

use std::fs;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_schema::model::Registry;
use envc_schema::settings::UserSettings;
use url::Url;

use crate::command::{self, TIME_LIMIT};
use crate::machine::Machine;

type Variables = Vec<(String, String)>;

/// The machine's sources of one kind, and the guest variables that point that ecosystem's clients
/// at them. The sources keep their logins; the variables hold none.
pub fn registry_sources(kind: Registry, user: &UserSettings) -> Result<(Vec<Url>, Variables)> {
    sources_on(&Machine::current(), kind, user)
}

pub(crate) fn sources_on(
    machine: &Machine,
    kind: Registry,
    user: &UserSettings,
) -> Result<(Vec<Url>, Variables)> {
    let variable = setting_name(kind);
    let (origin, list) = if let Some(list) = machine.variable(&variable) {
        (variable, list.to_owned())
    } else if let Some(list) = user.sources.get(&kind.to_string()) {
        (format!("`source {kind}` in config.kdl"), list.join(" "))
    } else {
        (format!("this machine's {kind} client"), ask_client(machine, kind).unwrap_or_default())
    };
    // The value is not quoted: it may hold a password.
    let invalid = || {
        Error::input(format!("{origin} gives something that is not a source's address")).help(
            format!(
                "set {} to http or https URLs, with no token but a login before the host",
                setting_name(kind)
            ),
        )
    };
    let urls = list.split_whitespace().map(|text| parse(kind, text).ok_or_else(invalid));
    let urls = urls.collect::<Result<Vec<_>>>()?;
    let variables = variables(kind, &urls).ok_or_else(|| no_source(kind))?;
    Ok((urls, variables))
}

pub(crate) fn setting_name(kind: Registry) -> String {
    format!("ENVC_SOURCE_{}", kind.to_string().to_uppercase())
}

pub(crate) fn no_source(kind: Registry) -> Error {
    Error::input(format!("this machine names no source of {kind} packages")).help(format!(
        "set {}, or `source {kind}` in config.kdl, to the index's address and then any that it \
         serves files from",
        setting_name(kind)
    ))
}

/// A token in a query, or in conda's `/t/TOKEN/`, would have to be given to the guest.
fn parse(kind: Registry, text: &str) -> Option<Url> {
    let url = Url::parse(text.strip_prefix("sparse+").unwrap_or(text)).ok()?;
    let has_token =
        url.query().is_some() || (kind == Registry::Conda && url.path().contains("/t/"));
    (matches!(url.scheme(), "http" | "https") && !has_token).then_some(url)
}

fn variables(kind: Registry, urls: &[Url]) -> Option<Variables> {
    let public = |url: &Url| {
        format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
    };
    let index = public(urls.first()?) + "/";
    let pairs = match kind {
        Registry::Apt => vec![],
        Registry::Cargo => vec![("CARGO_REGISTRIES_MIRROR_INDEX", format!("sparse+{index}"))],
        Registry::Conda => {
            vec![("CONDA_CHANNELS", urls.iter().map(public).collect::<Vec<_>>().join(","))]
        }
        Registry::Npm => ["npm_config_registry", "YARN_NPM_REGISTRY_SERVER", "YARN_REGISTRY"]
            .map(|name| (name, index.clone()))
            .into(),
        Registry::Python => {
            let mut pairs = vec![("PIP_INDEX_URL", index.clone()), ("UV_DEFAULT_INDEX", index)];
            // pip ignores a plain HTTP source that is not listed here.
            let plain = urls.iter().filter(|url| url.scheme() == "http").filter_map(|url| {
                Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
            });
            let plain = plain.collect::<Vec<_>>().join(" ");
            pairs.extend((!plain.is_empty()).then_some(("PIP_TRUSTED_HOST", plain)));
            pairs
        }
    };
    Some(pairs.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

/// Addresses with spaces between them.
fn ask_client(machine: &Machine, kind: Registry) -> Option<String> {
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
