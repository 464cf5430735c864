//! Cargo's index, and where that index says that its crates are.

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::{Address, Fetcher};
use envc_schema::model::Registry;
use tame_index::KrateName;
use tame_index::index::IndexConfig;
use url::Url;

use crate::client::read_toml;
use crate::downloads::{beside, trusted_folder};
use crate::{Machine, no_source};

const SETTINGS: &str = "config.json";
const LARGEST_SETTINGS: u64 = 1 << 20;

/// No variable can redirect cargo, but it reads this file from any folder.
pub const CARGO_SETTINGS: &str = "/.cargo/config.toml";
/// Where an image has the crates of its `dependencies`.
pub const CARGO_VENDOR: &str = "/opt/cargo/vendor";

/// Settings that send a guest's cargo to `source`: `vendored` or `mirror`. Cargo takes only one.
pub fn cargo_settings(source: &str) -> String {
    format!(
        "[source.crates-io]\nreplace-with = \"{source}\"\n\n\
         [source.vendored]\ndirectory = \"{CARGO_VENDOR}\"\n"
    )
}

/// Where the machine's source keeps `.crate` files.
pub struct CrateFiles {
    index: Url,
    config: IndexConfig,
}

impl CrateFiles {
    /// Asks the machine's index.
    pub fn find(fetcher: &Fetcher) -> Result<Self> {
        let index = crate::addresses(Registry::Cargo)?.into_iter().next();
        let index = index.ok_or_else(|| no_source(Registry::Cargo))?;
        let settings = fetcher.read(&index.join(SETTINGS), LARGEST_SETTINGS)?;
        let config = settings.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let config = config.ok_or_else(|| {
            Error::outside(format!("{index} is not a sparse index: it has no usable {SETTINGS}"))
                .help("set ENVC_SOURCE_CARGO, or `source cargo` in config.kdl, to one")
        })?;
        Ok(Self { index: index.into_url(), config })
    }

    pub fn address(&self, name: &str, version: &str, checksum: &str) -> Option<Address> {
        let text = self.config.download_url(KrateName::cargo(name).ok()?, version);
        let url = beside(&self.index, &text.replace("{sha256-checksum}", checksum))?;
        Address::parse(url.as_str())
    }
}

/// The folder of the index's downloads, if it answers.
pub(crate) fn download_folder(index: &Url) -> Option<Url> {
    let settings = Address::parse(index.as_str())?.join(SETTINGS);
    let config: IndexConfig =
        serde_json::from_slice(&envc_fetch::peek(&settings, LARGEST_SETTINGS)?).ok()?;
    let fixed = match config.dl.split_once(['{', '?']) {
        Some((start, _)) => start.rsplit_once('/')?.0,
        None => &config.dl,
    };
    trusted_folder(index, fixed)
}

/// The sparse index that replaces cargo's own. Stable cargo has no command that prints it.
/// It is empty for a git mirror or a folder, which envc cannot read and must not go around.
pub(crate) fn configured_index(machine: &Machine) -> Result<Option<String>> {
    let home = machine.variable("CARGO_HOME").map(PathBuf::from);
    let Some(home) = home.or_else(|| Some(machine.home()?.join(".cargo"))) else { return Ok(None) };
    let config =
        ["config", "config.toml"].iter().find_map(|name| read_toml(&home.join(name)).transpose());
    Ok(config.transpose()?.and_then(|config| replacement(&config)))
}

fn replacement(config: &toml::Table) -> Option<String> {
    let sources = config.get("source")?.as_table()?;
    // The built-in source is the one that has no location of its own.
    let is_built_in = |source: &&toml::Value| {
        ["registry", "git", "directory", "local-registry"].iter().all(|k| source.get(k).is_none())
    };
    let mut name = sources.values().filter(is_built_in).find_map(|s| s.get("replace-with"))?;
    for _ in 0..sources.len() {
        name = sources.get(name.as_str()?).and_then(|s| s.get("replace-with")).unwrap_or(name);
    }
    let index = || match sources.get(name.as_str()?) {
        Some(source) => source.get("registry")?.as_str(),
        None => config.get("registries")?.get(name.as_str()?)?.get("index")?.as_str(),
    };
    Some(index().filter(|index| index.starts_with("sparse+")).unwrap_or_default().into())
}
