//! The user's own cargo settings. Only these can send a token anywhere.

use std::collections::BTreeSet;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_packages::{HostEnvironment, parse_source, public_address, read_toml};
use toml::Table;
use url::Url;

const VARIABLE_START: &str = "CARGO_REGISTRIES_";

pub(crate) struct UserSettings<'a>(pub &'a HostEnvironment);

impl UserSettings<'_> {
    /// Empty if there is no such file.
    pub(crate) fn file(&self, stem: &str) -> Result<Table> {
        let home = self.0.variable("CARGO_HOME").map(PathBuf::from);
        let Some(home) = home.or_else(|| Some(self.0.home()?.join(".cargo"))) else {
            return Ok(Table::new());
        };
        let names = [stem.to_owned(), format!("{stem}.toml")];
        let found = names.iter().find_map(|name| read_toml(&home.join(name)).transpose());
        Ok(found.transpose()?.unwrap_or_default())
    }

    /// The index of the registry `name`, as it is written.
    pub(crate) fn index(&self, name: &str) -> Result<Option<String>> {
        self.setting(name, "index", &["config"])
    }

    /// The user's names for the registry at `index`.
    pub(crate) fn names_of(&self, index: &Url) -> Result<Vec<String>> {
        let config = self.file("config")?;
        let written = config.get("registries").and_then(|all| all.as_table());
        let mut names = BTreeSet::from_iter(written.into_iter().flat_map(Table::keys).cloned());
        names.extend(self.0.variables.keys().filter_map(|variable| {
            let name = variable.to_str()?.strip_prefix(VARIABLE_START)?.strip_suffix("_INDEX")?;
            Some(name.to_ascii_lowercase())
        }));
        // credentials.toml may have a `-` where a variable must have a `_`.
        names.extend(Vec::from_iter(names.iter().map(|name| name.replace('_', "-"))));
        let mut found = Vec::new();
        for name in names {
            let url = self.index(&name)?.and_then(|text| parse_source(&text));
            found.extend(url.filter(|url| is_same_index(url, index)).map(|_| name));
        }
        Ok(found)
    }

    /// The whole value of the `Authorization` header for `index`.
    pub(crate) fn token(&self, index: &Url) -> Result<Option<String>> {
        for name in self.names_of(index)? {
            let Some(token) = self.setting(&name, "token", &["credentials", "config"])? else {
                continue;
            };
            if !token.trim().bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                return Err(Error::input(format!("the token for `{name}` is not printable ASCII"))
                    .help(format!("run `cargo login --registry {name}` again")));
            }
            return Ok(Some(token.trim().into()));
        }
        Ok(None)
    }

    fn setting(&self, name: &str, key: &str, files: &[&str]) -> Result<Option<String>> {
        if let Some(value) = self.0.variable(&variable(name, key)) {
            return Ok(Some(value.into()));
        }
        for stem in files {
            if let Some(value) = registry_setting(&self.file(stem)?, name, key) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

pub(crate) fn variable(name: &str, key: &str) -> String {
    format!("{VARIABLE_START}{name}_{key}").replace('-', "_").to_ascii_uppercase()
}

pub(crate) fn registry_setting(config: &Table, name: &str, key: &str) -> Option<String> {
    Some(config.get("registries")?.get(name)?.get(key)?.as_str()?.into())
}

pub(crate) fn is_same_index(one: &Url, other: &Url) -> bool {
    public_address(one) == public_address(other)
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    #[test]
    fn a_token_goes_only_to_the_address_that_the_user_gave_its_registry() {
        let mut fake = FakeHost::default();
        fake.write(".cargo/config.toml", "[registries.a]\nindex = 'sparse+https://r.example/a/'");
        fake.write(
            ".cargo/credentials.toml",
            "registry.token = 'public'\n[registries]\na.token = 'for a'\nmy-b.token = 'for b'",
        );
        fake.variables.push(("CARGO_REGISTRIES_MY_B_INDEX", "sparse+https://r.example/b/".into()));
        fake.variables.push(("CARGO_REGISTRIES_UNPLACED_TOKEN", "for nobody".into()));
        let token = |fake: &FakeHost, index: &str| {
            let host = HostEnvironment { variables: fake.variables() };
            UserSettings(&host).token(&Url::parse(index).unwrap()).unwrap()
        };
        assert_eq!(token(&fake, "https://r.example/a").as_deref(), Some("for a"));
        assert_eq!(token(&fake, "https://r.example/b/").as_deref(), Some("for b"));
        for other in ["https://r.example/", "http://r.example/a/", "https://default.example/"] {
            assert_eq!(token(&fake, other), None);
        }
        fake.variables.push(("CARGO_REGISTRIES_A_TOKEN", "newer".into()));
        assert_eq!(token(&fake, "https://r.example/a").as_deref(), Some("newer"));
    }
}
