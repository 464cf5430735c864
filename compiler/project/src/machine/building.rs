//! The settings of locking, building and running.

use std::path::PathBuf;
use std::time::Duration;

use envc_apt::Settings;
use envc_error::{Error, Result};
use envc_packages::{user_folder, user_settings};
use envc_store::Store;

use super::Machine;

impl Machine {
    pub(crate) fn open_store(&self) -> Result<Store> {
        let folder = self.folder("ENVC_STORE", "XDG_CACHE_HOME", ".cache", "the store")?;
        let store = Store::open(&folder)?;
        store.sweep();
        Ok(store)
    }

    fn folder(&self, name: &str, base: &str, in_home: &str, content: &str) -> Result<PathBuf> {
        let named = self.variable(name).map(PathBuf::from);
        named.or_else(|| Some(user_folder(base, in_home)?.join("envc"))).ok_or_else(|| {
            let error = Error::input(format!("there is no home folder to keep {content} in"));
            error.help(format!("set {name}"))
        })
    }

    pub(crate) fn source_settings(&self) -> Result<Settings> {
        let user = user_settings()?;
        let setting = |kind: &str| {
            let name = format!("ENVC_SOURCE_{}", kind.to_uppercase().replace('-', "_"));
            match self.variable(&name).and_then(|it| it.to_str()).filter(|it| !it.trim().is_empty())
            {
                Some(value) => Some((name, value.into())),
                None => Some((
                    format!("`source {kind}` in config.kdl"),
                    user.sources.get(kind)?.join(" "),
                )),
            }
        };
        Ok(Settings {
            mirrors: setting("apt"),
            snapshot: setting("apt-snapshot"),
            apt_folder: "/etc/apt".into(),
        })
    }

    pub(crate) fn state_folder(&self) -> Result<PathBuf> {
        self.folder("ENVC_STATE", "XDG_STATE_HOME", ".local/state", "tasks")
    }

    /// How long a VM or an engine's container may take to start.
    pub(crate) fn boot_timeout(&self) -> Result<Duration> {
        let text =
            self.variable("ENVC_BOOT_SECONDS").map_or("120".into(), |it| it.to_string_lossy());
        text.trim().parse().map(Duration::from_secs).map_err(|_| {
            Error::input("ENVC_BOOT_SECONDS is not a whole number").help("write one, such as 300")
        })
    }

    /// Opens an encrypted signing key.
    pub(crate) fn key_password(&self) -> Option<&[u8]> {
        self.variables.get(std::ffi::OsStr::new("COSIGN_PASSWORD")).map(|it| it.as_encoded_bytes())
    }

    /// Those of each script and step of a build.
    pub(crate) fn build_limits(&self) -> Result<envc_sandbox::limits::Limits> {
        let read = |name: &str, parse: fn(&str) -> Result<u64, String>| {
            let name = format!("{}{name}", envc_sandbox::LIMIT_VARIABLE);
            let wrong = |help| Error::input(format!("{name} is not a limit")).help(help);
            self.variable(&name).map(|it| parse(&it.to_string_lossy()).map_err(wrong)).transpose()
        };
        let count = |text: &str| {
            let count = text.parse::<std::num::NonZeroU32>().map(|count| count.get().into());
            count.map_err(|_| "write a whole number above zero, such as 4096".into())
        };
        Ok(envc_sandbox::limits::Limits {
            memory: read("MEMORY", envc_schema::model::parse_size)?,
            processes: read("PROCESSES", count)?,
            disk: read("DISK", envc_schema::model::parse_size)?,
            cpus: None,
        })
    }
}
