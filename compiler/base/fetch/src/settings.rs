//! What the machine's user has said about downloads.

use std::collections::BTreeMap;
use std::time::Duration;

use envc_error::{Error, Result};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::HostLimits;
use crate::timeouts::DEFAULT_STALL_TIMEOUT;

/// It has no `Debug`, since a source's address may hold a login.
#[derive(Clone, Serialize, Deserialize)]
pub struct FetchSettings {
    pub offline: bool,
    /// The longest wait for any one answer or read.
    pub stall_timeout: Duration,
    /// By kind, such as `npm`. A mistake in them stops only a command that needs a source.
    pub sources: Result<BTreeMap<String, NamedSource>>,
    /// Those of the environment that is being locked or built.
    pub hosts: HostLimits,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NamedSource {
    /// Where it was set, for errors.
    pub setting: String,
    /// With spaces between them.
    pub addresses: String,
}

impl Default for FetchSettings {
    fn default() -> Self {
        let (sources, hosts) = (Ok(BTreeMap::new()), HostLimits::default());
        Self { offline: false, stall_timeout: DEFAULT_STALL_TIMEOUT, sources, hosts }
    }
}

impl FetchSettings {
    /// Whether the user has named a source on that server.
    pub(crate) fn names_server_of(&self, url: &Url) -> bool {
        let named = self.sources.iter().flat_map(BTreeMap::values);
        let texts = named.flat_map(|source| source.addresses.split_whitespace());
        let mut all = texts.filter_map(|it| Url::parse(it.trim_start_matches("sparse+")).ok());
        all.any(|source| source.origin() == url.origin())
    }

    pub fn source(&self, kind: &str) -> Result<Option<&NamedSource>> {
        Ok(self.sources.as_ref().map_err(Error::clone)?.get(kind))
    }
}
