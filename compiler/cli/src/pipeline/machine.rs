//! What this machine and its user have set: the store's place and the package sources.

use std::env;
use std::path::PathBuf;

use envc_apt::Settings;
use envc_error::{Error, Result};
use envc_packages::{user_folder, user_settings};
use envc_store::Store;

pub(crate) fn open_store() -> Result<Store> {
    let folder = variable("ENVC_STORE")
        .or_else(|| Some(user_folder("XDG_CACHE_HOME", ".cache")?.join("envc")));
    let unplaced =
        || Error::input("there is no home folder to keep the store in").help("set ENVC_STORE");
    let store = Store::open(&folder.ok_or_else(unplaced)?)?;
    store.sweep();
    Ok(store)
}

pub(crate) fn state_folder() -> Result<PathBuf> {
    let folder = variable("ENVC_STATE")
        .or_else(|| Some(user_folder("XDG_STATE_HOME", ".local/state")?.join("envc")));
    folder.ok_or_else(|| {
        Error::input("there is no home folder to keep tasks in").help("set ENVC_STATE")
    })
}

pub(crate) fn source_settings() -> Result<Settings> {
    let user = user_settings()?;
    let setting = |kind: &str| {
        let name = format!("ENVC_SOURCE_{}", kind.to_uppercase().replace('-', "_"));
        match env::var(&name).ok().filter(|value| !value.trim().is_empty()) {
            Some(value) => Some((name, value)),
            None => {
                Some((format!("`source {kind}` in config.kdl"), user.sources.get(kind)?.join(" ")))
            }
        }
    };
    Ok(Settings {
        mirrors: setting("apt"),
        snapshot: setting("apt-snapshot"),
        apt_folder: "/etc/apt".into(),
    })
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
