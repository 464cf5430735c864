//! Cargo's index, and where that index says that its crates are.

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, Fetcher};
use envc_packages::{
    HostEnvironment, addresses, find_sources, follow_link, read_toml, trusted_folder,
};
use envc_schema::model::Registry;
use tame_index::KrateName;
use tame_index::index::IndexConfig;
use url::Url;

const SETTINGS: &str = "config.json";
const LARGEST_SETTINGS: u64 = 1 << 20;

pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    find_sources(Registry::Cargo, settings, || {
        Ok(configured_index(host)?.or(Some(tame_index::CRATES_IO_HTTP_INDEX.into())))
    })
}

/// Where the machine's source keeps `.crate` files.
pub(crate) struct CrateFiles {
    index: Url,
    config: IndexConfig,
}

impl CrateFiles {
    /// Asks the machine's index.
    pub(crate) fn find(fetcher: &Fetcher) -> Result<Self> {
        let index = find(&HostEnvironment::current(), fetcher.settings())?;
        let index = addresses(&index).remove(0);
        let settings = fetcher.read(&index.join(SETTINGS), LARGEST_SETTINGS)?;
        let config = settings.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let config = config.ok_or_else(|| {
            Error::outside(format!("{index} is not a sparse index: it has no usable {SETTINGS}"))
                .help("set ENVC_SOURCE_CARGO, or `source cargo` in config.kdl, to one")
        })?;
        Ok(Self { index: index.into_url(), config })
    }

    pub(crate) fn address(&self, name: &str, version: &str, checksum: &str) -> Option<Address> {
        let text = self.config.download_url(KrateName::cargo(name).ok()?, version);
        let url = follow_link(&self.index, &text.replace("{sha256-checksum}", checksum))?;
        Address::parse(url.as_str())
    }
}

/// The folder of the index's downloads, if it answers.
pub(crate) fn download_folder(index: &Url, settings: &FetchSettings) -> Option<Url> {
    let address = Address::parse(index.as_str())?.join(SETTINGS);
    let bytes = envc_fetch::Http::new(settings).peek(&address, "*/*", LARGEST_SETTINGS)?;
    let config: IndexConfig = serde_json::from_slice(&bytes).ok()?;
    let fixed = match config.dl.split_once(['{', '?']) {
        Some((start, _)) => start.rsplit_once('/')?.0,
        None => &config.dl,
    };
    trusted_folder(index, fixed)
}

/// The sparse index that replaces cargo's own. Stable cargo has no command that prints it.
/// It is empty for a git mirror or a folder, which envc cannot read and must not go around.
fn configured_index(host: &HostEnvironment) -> Result<Option<String>> {
    let home = host.variable("CARGO_HOME").map(PathBuf::from);
    let Some(home) = home.or_else(|| Some(host.home()?.join(".cargo"))) else { return Ok(None) };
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

#[cfg(test)]
mod tests {
    use envc_fixtures::{FakeHost, Server};

    use super::*;

    fn found(host: &FakeHost) -> Result<String> {
        let urls =
            find(&HostEnvironment { variables: host.variables() }, &FetchSettings::default())?;
        Ok(Vec::from_iter(urls.iter().map(Url::as_str)).join(" "))
    }

    #[test]
    fn the_index_is_cargos_own_replacement_or_else_the_default() {
        let host = FakeHost::default();
        assert_eq!(format!("sparse+{}", found(&host).unwrap()), tame_index::CRATES_IO_HTTP_INDEX);
        host.write(
            ".cargo/config.toml",
            "[source.built-in]\nreplace-with = 'ours'\n[registries.ours]\nindex = 'sparse+https://m.example/i/'",
        );
        assert_eq!(found(&host).unwrap(), "https://m.example/i/");
    }

    #[test]
    fn settings_that_envc_cannot_use_never_lead_to_the_public_index() {
        let host = FakeHost::default();
        for (text, why) in [
            (
                "\u{feff}[source.built-in]\r\nreplace-with = 'git'\r\n[source.git]\r\nregistry = 'https://m.example/i.git'",
                "names no source",
            ),
            (
                "[source.built-in]\nreplace-with = 'a'\n[source.a]\ndirectory = 'a'",
                "names no source",
            ),
            ("[source", "not valid TOML"),
        ] {
            host.write(".cargo/config.toml", text);
            assert!(found(&host).unwrap_err().message.contains(why), "{text}");
        }
    }

    #[test]
    fn an_index_adds_only_its_own_server_or_a_named_https_one() {
        let (host, settings) = (FakeHost::default(), FetchSettings::default());
        let server = Server::start(host.home());
        let with_login = server.url.replace("//", "//me:secret@");
        let index = Url::parse(&format!("{with_login}/index/")).unwrap();
        assert_eq!(download_folder(&index, &settings), None);
        for (dl, folder) in [
            (format!("{}/files", server.url), Some(format!("{with_login}/files"))),
            ("https://dl.example/a/x{crate}/{version}".into(), Some("https://dl.example/a".into())),
            ("https://dl.example/a/get?name={crate}".into(), Some("https://dl.example/a".into())),
            ("https://{crate}.example/a".into(), None),
            ("http://dl.example/a".into(), None),
            ("https://127.0.0.1/a".into(), None),
            ("file:///a".into(), None),
        ] {
            host.write("index/config.json", format!(r#"{{"dl": "{dl}"}}"#));
            assert_eq!(download_folder(&index, &settings).map(String::from), folder, "{dl}");
        }
    }
}
