//! The settings of locking, building and running.

mod cluster;
mod collector;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use envc_error::{Error, Result};
use envc_fetch::{FetchSettings, NamedSource};
use envc_reporter::waiting_for;
use envc_schema::settings::{UserSettings, source_kinds, source_variable};
use envc_schema::{Disk, Problem, Sources};
use envc_store::Store;

use super::Machine;

impl Machine {
    pub(crate) fn open_store(&self) -> Result<Store> {
        let folder = self.folder("ENVC_STORE", "XDG_CACHE_HOME", ".cache", "the store")?;
        let store =
            waiting_for("the store, which `envc gc` may be using", || Store::open(&folder))?;
        waiting_for("the removal of what killed builds left", || store.sweep());
        Ok(store)
    }

    fn folder(&self, name: &str, base: &str, in_home: &str, content: &str) -> Result<PathBuf> {
        let named = self.variable(name).map(PathBuf::from);
        named.or_else(|| Some(self.user_folder(base, in_home)?.join("envc"))).ok_or_else(|| {
            let error = Error::input(format!("there is no home folder to keep {content} in"));
            error.help(format!("set {name}"))
        })
    }

    /// The folder that the variable `name` gives, or else `in_home`.
    fn user_folder(&self, name: &str, in_home: &str) -> Option<PathBuf> {
        let named = self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        named.or_else(|| Some(std::env::home_dir()?.join(in_home)))
    }

    pub(crate) fn fetch_settings(&self) -> Result<FetchSettings> {
        let mut settings = FetchSettings { sources: self.sources(), ..FetchSettings::default() };
        if let Some(text) = self.text("ENVC_STALL_SECONDS") {
            let seconds: NonZeroU16 = text.trim().parse().map_err(|_| {
                Error::input("ENVC_STALL_SECONDS is not a whole number from 1 to 65535")
                    .help("write one, such as 120")
            })?;
            settings.stall_timeout = Duration::from_secs(seconds.get().into());
        }
        Ok(settings)
    }

    /// A variable wins over config.kdl.
    fn sources(&self) -> Result<BTreeMap<String, NamedSource>> {
        let user = self.user_settings()?;
        let named = |kind: &str| {
            let variable = source_variable(kind);
            let (addresses, setting) = match self.text(&variable) {
                Some(addresses) => (addresses.into(), variable),
                None => {
                    (user.sources.get(kind)?.join(" "), format!("`source {kind}` in config.kdl"))
                }
            };
            Some((kind.into(), NamedSource { setting, addresses }))
        };
        Ok(source_kinds().into_iter().filter_map(named).collect())
    }

    fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.variable(name).map(OsStr::to_string_lossy).filter(|text| !text.trim().is_empty())
    }

    /// The user's config.kdl, over the machine's.
    fn user_settings(&self) -> Result<UserSettings> {
        let machine = Self::settings_in("/etc".into())?;
        match self.user_folder("XDG_CONFIG_HOME", ".config") {
            Some(folder) => Ok(Self::settings_in(folder)?.over(machine)),
            None => Ok(machine),
        }
    }

    /// Mistakes are given by line and never quoted, since an address may hold a password.
    fn settings_in(folder: PathBuf) -> Result<UserSettings> {
        let (path, mut sources) = (folder.join("envc/config.kdl"), Sources::default());
        UserSettings::read(&Disk, &path, &mut sources).map_err(|problems| {
            let describe = |Problem { span, message, help, .. }| {
                let line = span.map_or(1, |span| sources.get(span.file).position(span.start).0);
                let text = Vec::from_iter([message].into_iter().chain(help)).join("; ");
                let text = if text.contains('@') { "an address is out of place" } else { &text };
                format!("line {line}: {text}")
            };
            Error::input(format!("{} has mistakes", path.display()))
                .details(problems.into_iter().map(describe))
                .help(r#"it holds lines such as: source apt "https://mirror.example/debian""#)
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
        self.variables.get(OsStr::new("COSIGN_PASSWORD")).map(|it| it.as_encoded_bytes())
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
