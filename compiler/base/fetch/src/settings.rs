//! What the machine's user has said about downloads.

use std::collections::BTreeMap;
use std::time::Duration;

use envc_error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::timeouts::DEFAULT_STALL_TIMEOUT;

/// It has no `Debug`, since a source's address may hold a login.
#[derive(Clone, Serialize, Deserialize)]
pub struct FetchSettings {
    pub offline: bool,
    /// The longest wait for any one answer or read.
    pub stall_timeout: Duration,
    /// By kind, such as `npm`. A mistake in them stops only a command that needs a source.
    pub sources: Result<BTreeMap<String, NamedSource>>,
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
        Self { offline: false, stall_timeout: DEFAULT_STALL_TIMEOUT, sources: Ok(BTreeMap::new()) }
    }
}

impl FetchSettings {
    pub fn source(&self, kind: &str) -> Result<Option<&NamedSource>> {
        Ok(self.sources.as_ref().map_err(Error::clone)?.get(kind))
    }
}
