//! What this machine and its user have set. No other library reads an `ENVC_*` variable.

#[cfg(all(feature = "full", target_os = "linux"))]
mod building;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use envc_schema::{Disk, Files};

use crate::Options;

/// A setting is read when it is first needed, so a wrong one stops only the commands that use it.
pub struct Machine {
    variables: BTreeMap<OsString, OsString>,
}

impl Machine {
    /// With this process's environment variables.
    pub fn current() -> Self {
        Self::with_variables(std::env::vars_os())
    }

    pub fn with_variables(all: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self { variables: all.into_iter().collect() }
    }

    /// Those of a check under this machine's policy and the repository's, today.
    pub fn check_options(&self) -> Options {
        let windows = std::env::var_os("ProgramData").filter(|_| cfg!(windows));
        let usual = windows.map_or("/etc".into(), PathBuf::from).join("envc").join("policy.kdl");
        let named = self.variable("ENVC_POLICY").map(PathBuf::from);
        let mut options = Options::default();
        options.machine_policy = named.or_else(|| Disk.kind(&usual).map(|_| usual));
        let text = |name: &str| Some(self.variable(name)?.to_string_lossy().into_owned());
        options.ci_repository = envc_driver::identity::of_ci(text);
        options
    }

    /// An empty one counts as not set.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(|it| &**it).filter(|value| !value.is_empty())
    }
}
