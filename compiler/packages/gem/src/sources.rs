//! The machine's gem sources. The first stands for RubyGems' default one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use envc_error::Result;
use envc_fetch::FetchSettings;
use envc_packages::mirror::text_of;
use envc_packages::netrc::add_login;
use envc_packages::{HostEnvironment, ask_client_once, find_sources, public_address};
use envc_schema::model::Registry;
use url::Url;

const LIST_SOURCES: &str = "puts Gem.default_sources.first, Gem.sources.to_a";
const GEM_FILES: &[&str] = &[
    "/etc/gemrc",
    "PREFIX/etc/gemrc",
    "~/.gemrc",
    "~/.config/gem/gemrc",
    "$XDG_CONFIG_HOME/gem/gemrc",
    "$GEMRC",
];

pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    let bundler = BundlerSettings::read(host)?;
    let mut sources = find_sources(Registry::Gem, settings, || {
        let printed = ask_client_once(host, "ruby", &["-e", LIST_SOURCES], GEM_FILES, Ok)?
            .unwrap_or_default();
        let mut lines = printed.lines();
        let default = lines.next().and_then(|line| Url::parse(line).ok());
        let is_default = |line: &&str| Url::parse(line).ok() == default;
        let (mut first, others): (Vec<&str>, Vec<&str>) = lines.partition(is_default);
        let mirror = bundler.get("mirror.all");
        if let Some(mirror) = mirror.or_else(|| bundler.about("mirror.", default.as_ref()?)) {
            first = vec![mirror];
        }
        Ok(Some([first, others].concat().join(" ")))
    })?;
    for source in &mut sources {
        if let Some(login) = bundler.about("", source).filter(|_| source.username().is_empty()) {
            // Bundler wants both parts percent-encoded, as they are in an address.
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            _ = source.set_username(user).and(source.set_password(Some(password)));
        }
        add_login(source, host)?;
    }
    Ok(sources)
}

/// The user's settings, by the names of their variables. A project's own are not read.
struct BundlerSettings(BTreeMap<String, String>);

impl BundlerSettings {
    fn read(host: &HostEnvironment) -> Result<Self> {
        let named = |name| host.variable(name).map(PathBuf::from);
        let home = named("BUNDLE_USER_HOME").or_else(|| Some(host.home()?.join(".bundle")));
        let file = named("BUNDLE_USER_CONFIG").or(home.map(|home| home.join("config")));
        let text = file.map(|file| text_of(&file)).transpose()?.unwrap_or_default();
        let written = text.lines().filter_map(|line| line.split_once(": "));
        let written = written.map(|(key, value)| (key, value.trim().trim_matches(['"', '\''])));
        let set = host.variables.iter().filter_map(|(key, value)| key.to_str().zip(value.to_str()));
        let all = written.chain(set).filter(|(key, _)| key.starts_with("BUNDLE_"));
        Ok(Self(all.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let key = key.replace('.', "__").replace('-', "___").to_uppercase();
        self.0.get(&format!("BUNDLE_{key}")).map(String::as_str)
    }

    /// A setting for a source's address, or else for its host.
    fn about(&self, prefix: &str, source: &Url) -> Option<&str> {
        self.get(&format!("{prefix}{}/", public_address(source)))
            .or_else(|| self.get(&format!("{prefix}{}", source.host_str()?)))
    }
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    fn found(host: &FakeHost) -> Result<String> {
        let host = HostEnvironment { variables: host.variables() };
        let urls = find(&host, &FetchSettings::default())?;
        Ok(Vec::from_iter(urls.iter().map(Url::as_str)).join(" "))
    }

    #[test]
    fn the_default_source_or_its_mirror_is_first_and_each_has_its_own_login() {
        let host = FakeHost::default();
        assert!(found(&host).unwrap_err().message.contains("names no source"));
        host.install("ruby", "for it in usual our-own usual; do echo https://$it.example/; done");
        assert_eq!(found(&host).unwrap(), "https://usual.example/ https://our-own.example/");
        host.write(
            ".bundle/config",
            "---\nBUNDLE_MIRROR__HTTPS://USUAL__EXAMPLE/: \"https://near.example/\"\n\
             BUNDLE_OUR___OWN__EXAMPLE: \"me:a%40b\"\n",
        );
        let expected = "https://near.example/ https://me:a%40b@our-own.example/";
        assert_eq!(found(&host).unwrap(), expected);
    }
}
