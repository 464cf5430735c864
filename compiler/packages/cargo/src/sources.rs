//! Cargo's index, and where that index says that its crates are.

use envc_error::{Error, Kind, Result};
use envc_fetch::{Address, FetchSettings, Fetcher, Http, set_authorization};
use envc_packages::{
    HostEnvironment, ask_index_once, find_sources, follow_link, parse_source, public_address,
    public_addresses, trusted_folder,
};
use envc_schema::model::Registry;
use tame_index::KrateName;
use tame_index::index::IndexConfig;
use url::Url;

use crate::user::UserSettings;

const SETTINGS: &str = "config.json";
const LARGEST_SETTINGS: u64 = 1 << 20;

fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    find_sources(Registry::Cargo, settings, || {
        let configured = replacement(&UserSettings(host).file("config")?);
        Ok(configured.or(Some(tame_index::CRATES_IO_HTTP_INDEX.into())))
    })
}

/// Where a registry keeps `.crate` files.
pub(crate) struct CrateFiles {
    index: Url,
    config: IndexConfig,
    token: Option<String>,
    /// Whether the user chose the registry, and not only a project.
    is_trusted: bool,
}

impl CrateFiles {
    /// Asks the index `registry`, or else the machine's. As with cargo, a token is sent only to a
    /// registry that wants one.
    pub(crate) fn find(
        registry: Option<&str>,
        host: &HostEnvironment,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        let user = UserSettings(host);
        let (index, is_trusted) = match registry {
            None => (find(host, fetcher.settings())?.remove(0), true),
            Some(text) => {
                let index = parse_source(text)
                    .ok_or_else(|| Error::input("a cargo registry's address is not a URL"))?;
                let is_trusted = !user.names_of(&index)?.is_empty();
                (index, is_trusted)
            }
        };
        if !is_trusted && !fetcher.settings().offline && !is_public(&index) {
            return Err(not_trusted(&index));
        }
        let read = |token: Option<&str>| -> Result<Option<IndexConfig>> {
            let Some(address) = address(&index, token) else { return Ok(None) };
            let address = limited(address, is_trusted);
            let bytes = fetcher.read(&address.join(SETTINGS), LARGEST_SETTINGS)?;
            Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
        };
        let (config, token) = match read(None) {
            Ok(Some(config)) if !config.auth_required => (Some(config), None),
            Err(error) if error.kind == Kind::Offline => return Err(error),
            without => match user.token(&index)? {
                Some(token) => (read(Some(token.as_str()))?, Some(token)),
                None => (without.map_err(|error| with_token_help(error, &index))?, None),
            },
        };
        let config = config.ok_or_else(|| {
            let shown = public_address(&index);
            Error::outside(format!("{shown} is not a sparse index: it has no usable {SETTINGS}"))
                .help(match registry {
                    Some(_) => "check that registry's address",
                    None => "set ENVC_SOURCE_CARGO, or `source cargo` in config.kdl, to one",
                })
        })?;
        Ok(Self { index, config, token, is_trusted })
    }

    pub(crate) fn address(&self, name: &str, version: &str, hash: &str) -> Result<Option<Address>> {
        let text = KrateName::cargo(name).ok().map(|name| self.config.download_url(name, version));
        let url =
            text.and_then(|it| follow_link(&self.index, &it.replace("{sha256-checksum}", hash)));
        let Some(url) = url else { return Ok(None) };
        if !self.is_trusted && !is_public(&url) {
            return Err(not_trusted(&self.index));
        }
        let token = self.token.as_deref().filter(|_| url.origin() == self.index.origin());
        Ok(address(&url, token).map(|found| limited(found, self.is_trusted)))
    }
}

fn limited(address: Address, is_trusted: bool) -> Address {
    if is_trusted { address } else { address.named_by_project() }
}

/// Cargo sends a token as it is, with no `Bearer` in front.
fn address(url: &Url, token: Option<&str>) -> Option<Address> {
    let mut url = url.clone();
    token.into_iter().for_each(|token| set_authorization(&mut url, token));
    Address::parse(url.as_str())
}

fn is_public(url: &Url) -> bool {
    url.scheme() == "https" && url.host_str().and_then(public_addresses).is_some()
}

pub(crate) fn not_trusted(index: &Url) -> Error {
    let index = public_address(index);
    Error::input(format!("the project's cargo registry {index} is not on the internet with https"))
        .help(format!("if you trust it, {}", how_to_name(&index)))
}

fn with_token_help(mut error: Error, index: &Url) -> Error {
    let help = error.help.take().map(|help| help + "\n").unwrap_or_default();
    error.help(format!(
        "{help}if it needs a token, {}, and run `cargo login --registry NAME` or set \
         CARGO_REGISTRIES_NAME_TOKEN",
        how_to_name(&public_address(index))
    ))
}

fn how_to_name(index: &str) -> String {
    format!(
        "set `registries.NAME.index` in your own ~/.cargo/config.toml, or \
         CARGO_REGISTRIES_NAME_INDEX, to `sparse+{index}/`"
    )
}

/// The machine's index and the folder of its downloads, and whether cargo will want a token for them.
pub(crate) fn for_guest(
    host: &HostEnvironment,
    settings: &FetchSettings,
) -> Result<(Vec<Url>, bool)> {
    let named = find(host, settings)?;
    let (index, config) = for_gateway(&named[0], host, settings)?;
    let mut sources = vec![index.clone()];
    sources.extend(named[1..].iter().filter_map(|url| follow_link(&index, url.as_str())));
    if named.len() == 1 {
        sources.extend(config.as_ref().and_then(|config| download_folder(&index, config)));
    }
    Ok((sources, config.is_some_and(|config| config.auth_required)))
}

/// `index` with the user's token if it needs one, and its settings if it answers.
pub(crate) fn for_gateway(
    index: &Url,
    host: &HostEnvironment,
    settings: &FetchSettings,
) -> Result<(Url, Option<IndexConfig>)> {
    let peek = |token: Option<&str>| -> Option<IndexConfig> {
        let address = address(index, token)?.join(SETTINGS);
        serde_json::from_slice(&Http::new(settings).peek(&address, "*/*", LARGEST_SETTINGS)?).ok()
    };
    // Only an open index's answer is kept. Another is asked each time, with the token of the day.
    let mut config = None;
    let open = ask_index_once(host, index, "cargo", || {
        config = peek(None);
        Ok(config.as_ref().filter(|config| !config.auth_required).map(|config| config.dl.clone()))
    })?;
    if let Some(dl) = open {
        return Ok((index.clone(), Some(IndexConfig { dl, api: None, auth_required: false })));
    }
    let Some(token) = UserSettings(host).token(index)? else { return Ok((index.clone(), config)) };
    let mut url = index.clone();
    set_authorization(&mut url, &token);
    Ok((url, peek(Some(token.as_str()))))
}

fn download_folder(index: &Url, config: &IndexConfig) -> Option<Url> {
    let fixed = match config.dl.split_once(['{', '?']) {
        Some((start, _)) => start.rsplit_once('/')?.0,
        None => &config.dl,
    };
    trusted_folder(index, fixed)
}

/// The sparse index that replaces cargo's own. Stable cargo has no command that prints it.
/// It is empty for a git mirror or a folder, which envc cannot read and must not go around.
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
        let host = FakeHost::default();
        let server = Server::start(host.home());
        let with_login = server.url.replace("//", "//me:secret@");
        let source = format!(
            "source.a.replace-with = 'b'\nsource.b.registry = 'sparse+{with_login}/index/'"
        );
        host.write(".cargo/config.toml", source);
        let environment = HostEnvironment { variables: host.variables() };
        let downloads = || {
            let sources = for_guest(&environment, &FetchSettings::default()).unwrap().0;
            sources.get(1).map(Url::to_string)
        };
        assert_eq!(downloads(), None);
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
            assert_eq!(downloads(), folder, "{dl}");
        }
    }
}
