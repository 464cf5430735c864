//! The machine's channels.

use envc_error::Result;
use envc_fetch::{Address, FetchSettings, Fetcher};
use envc_packages::{
    HostEnvironment, addresses, ask_client_once, find_sources, invalid_source, unknown_source,
};
use envc_schema::model::Registry;
use rattler_conda_types::ChannelConfig;
use url::Url;

/// Where conda and mamba look for each of [`FILES`].
const FOLDERS: &[&str] = &[
    "/etc/conda",
    "/var/lib/conda",
    "PREFIX",
    "$CONDA_ROOT",
    "$CONDA_PREFIX",
    "$MAMBA_ROOT_PREFIX",
    "$XDG_CONFIG_HOME/conda",
    "$XDG_CONFIG_HOME/mamba",
    "$XDG_DATA_HOME/mamba",
    "~",
    "~/.conda",
    "~/.mamba",
    "~/.config/conda",
    "~/.config/mamba",
    "~/.local/share/mamba",
    "~/micromamba",
];
const FILES: [&str; 6] = [".condarc", "condarc", "condarc.d", ".mambarc", "mambarc", "mambarc.d"];

pub(crate) fn channels(fetcher: &Fetcher) -> Result<Vec<Address>> {
    Ok(addresses(&find(&HostEnvironment::current(), fetcher.settings())?))
}

pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    let default = || {
        let alias = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
        Some(alias.join("conda-forge").ok()?.into())
    };
    let urls = find_sources(Registry::Conda, settings, || Ok(of_client(host)?.or_else(default)))?;
    // The guest would have to be given a token in `/t/TOKEN/`.
    match urls.iter().any(|url| url.path().contains("/t/")) {
        true => Err(invalid_source(Registry::Conda, "this machine's list of conda channels")),
        false => Ok(urls),
    }
}

fn of_client(host: &HostEnvironment) -> Result<Option<String>> {
    let in_folder = |folder: &&str| FILES.map(|file| format!("{folder}/{file}"));
    let files = Vec::from_iter(FOLDERS.iter().flat_map(in_folder));
    let files = Vec::from_iter(files.iter().map(String::as_str).chain(["$CONDARC", "$MAMBARC"]));
    for program in ["micromamba", "mamba", "conda"] {
        let keep = |info: String| channels_in(&info, program);
        let channels = ask_client_once(host, program, &["info", "--json"], &files, keep)?;
        if channels.as_ref().is_some_and(|list| !list.is_empty()) {
            return Ok(channels);
        }
    }
    Ok(None)
}

/// Each channel is listed once for each platform, which is its last segment.
fn channels_in(info: &str, program: &str) -> Result<String> {
    let info: serde_json::Value = serde_json::from_str(info)
        .map_err(|_| unknown_source(format!("`{program} info --json` printed no JSON")))?;
    let listed = info["channels"].as_array().into_iter().flatten().filter_map(|url| url.as_str());
    let mut channels = Vec::from_iter(
        listed.filter_map(|url| Some(url.trim_end_matches('/').rsplit_once('/')?.0)),
    );
    channels.dedup();
    Ok(channels.join(" "))
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    fn found(host: &FakeHost) -> Result<String> {
        let urls =
            find(&HostEnvironment { variables: host.variables() }, &FetchSettings::default())?;
        Ok(Vec::from_iter(urls.iter().map(Url::as_str)).join(" "))
    }

    #[test]
    fn the_channels_are_the_clients_and_a_broken_client_never_leads_to_the_default() {
        let host = FakeHost::default();
        host.install("micromamba", "exit 127");
        assert!(found(&host).unwrap().ends_with("/conda-forge"));

        let lists = |channels: &str| format!(r#"echo '{{"channels": [{channels}]}}'"#);
        let both = r#""https://c.example/main/linux-64", "https://c.example/main/noarch""#;
        host.install("conda", &lists(both));
        assert_eq!(found(&host).unwrap(), "https://c.example/main");

        let [local, token] =
            [r#""file:///ours/noarch""#, r#""https://c.example/t/a/b/noarch""#].map(lists);
        for script in ["exit 1", "echo '<html>'", &local, &token] {
            host.install("conda", script);
            assert!(found(&host).is_err(), "{script}");
        }
    }
}
