//! Where this machine gets its packages: what the user told envc, or else the ecosystem's client.
//!
//! A client that is not installed says nothing. One that fails is an error, since its settings may
//! name a private source, whose packages anyone can publish in the public one.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings};
use envc_host::HostEnvironment;
use envc_host::command::{self, TIME_LIMIT};
use envc_schema::model::Registry;
use url::Url;

/// What a version manager's shim exits with when it has no such program.
const NOT_INSTALLED: [i32; 2] = [126, 127];
/// The ecosystems whose clients read `.netrc`.
const READ_NETRC: [&str; 3] = ["conda", "go", "python"];

/// The sources, the index first. There is at least one.
///
/// `of_client` gives the client's own or the default, with spaces between them. It may be slow.
/// Where the ecosystem's client reads `.netrc`, they have their logins from there.
pub fn find_sources(
    registry: Registry,
    settings: &FetchSettings,
    of_client: impl FnOnce() -> Result<Option<String>>,
) -> Result<Vec<Url>> {
    let mut urls = sources_as_written(registry, settings, of_client)?;
    if READ_NETRC.contains(&registry.to_string().as_str()) {
        let host = HostEnvironment::current();
        urls.iter_mut().try_for_each(|url| crate::netrc::add_login(url, &host))?;
    }
    Ok(urls)
}

/// The same without `.netrc`, for a client that has logins which come before those.
pub fn sources_as_written(
    registry: Registry,
    settings: &FetchSettings,
    of_client: impl FnOnce() -> Result<Option<String>>,
) -> Result<Vec<Url>> {
    let (setting, list) = match settings.source(&registry.to_string())? {
        Some(named) => (named.setting.clone(), named.addresses.clone()),
        None => (format!("this machine's {registry} client"), of_client()?.unwrap_or_default()),
    };
    let parse = |text| parse_source(text).ok_or_else(|| invalid_source(registry, &setting));
    let urls = list.split_whitespace().map(parse).collect::<Result<Vec<_>>>()?;
    if urls.is_empty() {
        let error = Error::input(format!("this machine names no source of {registry} packages"));
        return Err(error.help(format!(
            "set {}, or `source {registry}` in config.kdl, to the index's address and then any \
             that it serves files from",
            registry.source_variable()
        )));
    }
    tracing::debug!("{setting} sets the source of {registry} packages");
    Ok(urls)
}

/// A token in a query would have to be given to the guest, so there can be none.
pub fn parse_source(text: &str) -> Option<Url> {
    let url = Url::parse(text.strip_prefix("sparse+").unwrap_or(text)).ok()?;
    (matches!(url.scheme(), "http" | "https") && url.query().is_none()).then_some(url)
}

/// The value is not quoted: it may hold a password.
pub fn invalid_source(registry: Registry, setting: &str) -> Error {
    Error::input(format!("{setting} gives something that is not a source's address")).help(format!(
        "set {} to http or https URLs; a login may stand before the host, and no token elsewhere",
        registry.source_variable()
    ))
}

pub fn addresses(urls: &[Url]) -> Vec<Address> {
    urls.iter().filter_map(|url| Address::parse(url.as_str())).collect()
}

/// With no login and no final `/`.
pub fn public_address(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// Where `link` on `page` leads. The index's login goes only to the index's own server.
pub fn follow_link(page: &Url, link: &str) -> Option<Url> {
    let mut url = page.join(link).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if url.origin() == page.origin() && url.username().is_empty() {
        url.set_username(page.username()).and(url.set_password(page.password())).ok()?;
    }
    Some(url)
}

/// The folder of an index's files, if a guest may be sent there. The gateway lets a source be a
/// private address, so an index may add another host only by a name that a certificate must prove.
pub fn trusted_folder(index: &Url, folder: &str) -> Option<Url> {
    let folder = follow_link(index, Url::parse(folder).ok()?.as_str())?;
    let is_proved = folder.scheme() == "https" && folder.domain().is_some();
    (is_proved || folder.origin() == index.origin()).then_some(folder)
}

/// What a program prints in `/`, where no repository's settings apply. `None` if it is not installed.
pub fn ask_client(
    host: &HostEnvironment,
    program: &str,
    arguments: &[&str],
) -> Result<Option<String>> {
    if !host.has_program(program) {
        return Ok(None);
    }
    let mut command = host.command(program);
    command.args(arguments).current_dir("/").env("COLUMNS", "1000");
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
    Err(unknown_source(format!("`{program} {}` {why}", arguments.join(" "))))
}

/// `None` if there is no such file. Its lines are not quoted: they may hold a password.
pub fn read_toml(path: &Path) -> Result<Option<toml::Table>> {
    let refuse = |why: String| unknown_source(format!("{} {why}", path.display()));
    let bytes = match std::fs::read(path) {
        Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => return Ok(None),
        bytes => bytes.map_err(|error| refuse(format!("cannot be read: {error}")))?,
    };
    let table = envc_schema::decode(&bytes).ok().and_then(|text| text.parse().ok());
    table.map(Some).ok_or_else(|| refuse("is not valid TOML".into()))
}

pub fn unknown_source(why: String) -> Error {
    Error::input(format!("this machine's package source is not known: {why}"))
        .help("fix that, or name the source in an ENVC_SOURCE_ variable or config.kdl")
}
