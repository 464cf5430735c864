//! The machine's module proxies, and what Go may ask of them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use envc_error::Result;
use envc_fetch::FetchSettings;
use envc_packages::netrc::add_login;
use envc_packages::{
    GuestAccess, HostEnvironment, ask_client_once, find_sources, public_address, unknown_source,
};
use envc_schema::model::Registry;
use url::{Host, Url};

use crate::MIRROR;

const SETTINGS: [&str; 5] = ["GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE"];
const GO_FILES: &[&str] =
    &["$GOENV", "~/.config/go/env", "$XDG_CONFIG_HOME/go/env", "$GOROOT/go.env", "PREFIX/go.env"];

pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    let mut sources = find_sources(Registry::Go, settings, || {
        Ok(go_settings(host)?.get("GOPROXY").map(|list| proxies(list)))
    })?;
    sources.iter_mut().try_for_each(|source| add_login(source, host))?;
    Ok(sources)
}

pub(crate) fn guest_access(
    host: &HostEnvironment,
    settings: &FetchSettings,
) -> Result<GuestAccess> {
    let mut sources = find(host, settings)?;
    // Go never uses the gateway for a loopback address, or for `localhost` in lower case.
    for source in &mut sources {
        if source.scheme() == "http" && source.host() == Some(Host::Ipv4(Ipv4Addr::LOCALHOST)) {
            _ = source.set_host(Some("localhost"));
        }
    }
    let shown = sources.iter().map(|it| public_address(it).replace("//localhost", "//Localhost"));
    let list = format!("file://{},{}", MIRROR.folder, Vec::from_iter(shown).join(","));

    let own = go_settings(host)?;
    let get = |name: &str| own.get(name).cloned().unwrap_or_default();
    let or_private = |name: &str| own.get(name).cloned().unwrap_or_else(|| get("GOPRIVATE"));
    // An empty GOSUMDB is Go's default, where the image turns it off.
    let mut variables = vec![
        ("GOPROXY", list),
        ("GOSUMDB", get("GOSUMDB")),
        ("GONOSUMDB", or_private("GONOSUMDB")),
    ];
    // A private module's name goes to a proxy only if the user named that proxy to envc.
    if settings.source("go")?.is_none() {
        variables.push(("GONOPROXY", or_private("GONOPROXY")));
    }
    Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
}

/// Those of [`SETTINGS`] that are not empty.
fn go_settings(host: &HostEnvironment) -> Result<BTreeMap<String, String>> {
    let arguments = Vec::from_iter(["env", "-json"].into_iter().chain(SETTINGS));
    let Some(printed) = ask_client_once(host, "go", &arguments, GO_FILES, Ok)? else {
        let set = |name: &&str| Some((name.to_string(), host.variable(name)?.to_owned()));
        return Ok(SETTINGS.iter().filter_map(set).collect());
    };
    let mut all: BTreeMap<String, String> = serde_json::from_str(&printed)
        .map_err(|_| unknown_source("`go env -json` did not print JSON".into()))?;
    all.retain(|_, value| !value.is_empty());
    Ok(all)
}

/// Go never reaches an entry after `direct` or `off`.
fn proxies(list: &str) -> String {
    let entries = list.split([',', '|']).map(str::trim).filter(|entry| !entry.is_empty());
    let entries = entries.take_while(|entry| !matches!(*entry, "direct" | "off"));
    let address = |it: &str| if it.contains(":/") { it.into() } else { format!("https://{it}") };
    Vec::<String>::from_iter(entries.map(address)).join(" ")
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    fn access(host: &FakeHost) -> Result<GuestAccess> {
        guest_access(&HostEnvironment { variables: host.variables() }, &FetchSettings::default())
    }

    #[test]
    fn the_guest_gets_the_machines_proxies_after_the_images_and_no_login() {
        let mut host = FakeHost::default();
        assert!(access(&host).err().unwrap().message.contains("names no source"));
        host.variables.push(("GOPROXY", "direct,https://a.example".into()));
        assert!(access(&host).err().unwrap().message.contains("names no source"));

        let printed = r#"{"GOPROXY": "https://me:secret@a.example/go|b.example,direct", "GOPRIVATE": "c.example"}"#;
        host.install("go", &format!("echo '{printed}'"));
        let GuestAccess { sources, variables, .. } = access(&host).unwrap();
        assert_eq!(sources[0].password(), Some("secret"));
        let variables = BTreeMap::from_iter(variables);
        let expected = "file:///opt/envc/go/proxy,https://a.example/go,https://b.example";
        assert_eq!(variables["GOPROXY"], expected);
        assert_eq!(variables["GONOPROXY"], "c.example");
    }
}
