//! Where this machine gets its packages, and the variables that send a guest's clients there.

mod cargo;
mod client;
mod downloads;
mod npmrc;
mod python;
mod settings;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::Address;
use envc_schema::model::Registry;
use envc_schema::settings::UserSettings;
use rattler_conda_types::ChannelConfig;
use url::Url;

pub use cargo::{CARGO_SETTINGS, CARGO_VENDOR, CrateFiles, cargo_settings};
use client::{Answer, ask_client};
use envc_host::{HostEnvironment as Machine, command};
pub use npmrc::NpmScopes;
pub use settings::{user_folder, user_settings};

type Variables = Vec<(String, String)>;

/// The machine's sources of one kind, the index first. It may run that ecosystem's client, which
/// is slow. Apt's sources are `envc-apt`'s.
pub fn addresses(kind: Registry) -> Result<Vec<Address>> {
    let urls = sources_on(&Machine::current(), kind, &user_settings()?)?.urls;
    Ok(urls.iter().filter_map(|url| Address::parse(url.as_str())).collect())
}

/// The machine's other Python indexes, which may be private, and then its default one.
pub fn python_indexes() -> Result<Vec<Address>> {
    let Found { urls, extra, .. } =
        sources_on(&Machine::current(), Registry::Python, &user_settings()?)?;
    let address = |url: &Url| Address::parse(url.as_str());
    let extra = extra.iter().filter_map(address).map(Address::private);
    Ok(extra.chain(urls.first().and_then(address)).collect())
}

/// What `allow registry=` opens, and the guest variables that point that ecosystem's clients
/// there. The sources keep their logins; the variables hold none.
///
/// `folders` are where the project may have a .npmrc. What those say only ever closes.
pub fn for_guest(kind: Registry, folders: &[PathBuf]) -> Result<(Vec<Url>, Variables)> {
    for_guest_on(&Machine::current(), kind, &user_settings()?, folders)
}

fn for_guest_on(
    machine: &Machine,
    kind: Registry,
    user: &UserSettings,
    folders: &[PathBuf],
) -> Result<(Vec<Url>, Variables)> {
    let Found { mut urls, variables, extra } = sources_on(machine, kind, user)?;
    if !extra.is_empty() {
        let message = "this machine has several Python indexes, and a guest would look up the \
                       packages of the others in the default one";
        return Err(Error::input(message).help(
            "set ENVC_SOURCE_PYTHON, or `source python` in config.kdl, to the one that guests may use",
        ));
    }
    if kind == Registry::Npm {
        let scopes = NpmScopes::on(machine, folders)?;
        let closed = Vec::from_iter(scopes.away_from(&urls[0]).into_iter().map(String::from));
        urls.iter_mut().for_each(|url| envc_gateway::close_scopes(url, &closed));
    }
    urls.extend(match (kind, &urls[..]) {
        (Registry::Cargo, [index]) => cargo::download_folder(index),
        (Registry::Python, [index]) => downloads::wheel_folder(index),
        _ => None,
    });
    Ok((urls, variables))
}

struct Found {
    /// Never empty.
    urls: Vec<Url>,
    variables: Variables,
    /// Python's other indexes.
    extra: Vec<Url>,
}

fn sources_on(machine: &Machine, kind: Registry, user: &UserSettings) -> Result<Found> {
    let (variable, mut others) = (setting_name(kind), Vec::new());
    let (origin, list) = if let Some(list) = machine.variable(&variable) {
        (variable, list.to_owned())
    } else if let Some(list) = user.sources.get(&kind.to_string()) {
        (format!("`source {kind}` in config.kdl"), list.join(" "))
    } else {
        let Answer { sources, extra } = ask_client(machine, kind)?;
        others = extra;
        let list = sources.or_else(|| library_default(kind));
        (format!("this machine's {kind} client"), list.unwrap_or_default())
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
    let mut extra = Vec::new();
    for text in others {
        let url = parse(kind, &text).ok_or_else(invalid)?;
        let is_same = |other: &Url| {
            other.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/')
        };
        if !urls.iter().chain(&extra).any(is_same) {
            extra.push(url);
        }
    }
    Ok(Found { urls, variables, extra })
}

fn library_default(kind: Registry) -> Option<String> {
    match kind {
        Registry::Cargo => Some(tame_index::CRATES_IO_HTTP_INDEX.into()),
        Registry::Conda => {
            let channels = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
            Some(channels.join("conda-forge").ok()?.into())
        }
        Registry::Apt | Registry::Npm | Registry::Python => None,
    }
}

pub fn setting_name(kind: Registry) -> String {
    format!("ENVC_SOURCE_{}", kind.to_string().to_uppercase())
}

pub fn no_source(kind: Registry) -> Error {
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
            let channels =
                ("CONDA_CHANNELS", urls.iter().map(public).collect::<Vec<_>>().join(","));
            // Or else a later channel could supply a name that an earlier one has.
            let priority = (urls.len() > 1).then(|| ("CONDA_CHANNEL_PRIORITY", "strict".into()));
            [channels].into_iter().chain(priority).collect()
        }
        Registry::Npm => [
            "npm_config_registry",
            "pnpm_config_registry",
            "YARN_NPM_REGISTRY_SERVER",
            "YARN_REGISTRY",
        ]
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
