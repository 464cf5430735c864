//! What this machine and its user have set: the store's place and the package sources.

use std::env;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_resolve::Settings;
use envc_schema::settings::UserSettings;
use envc_schema::{Disk, Sources};
use envc_store::Store;

pub(crate) fn open_store() -> Result<Store> {
    let folder = variable("ENVC_STORE")
        .or_else(|| Some(user_folder("XDG_CACHE_HOME", ".cache")?.join("envc")));
    let unplaced =
        || Error::input("there is no home folder to keep the store in").help("set ENVC_STORE");
    Store::open(&folder.ok_or_else(unplaced)?)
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

/// Mistakes are given by line and never quoted, since an address may hold a password.
pub(crate) fn user_settings() -> Result<UserSettings> {
    let Some(folder) = user_folder("XDG_CONFIG_HOME", ".config") else {
        return Ok(UserSettings::default());
    };
    let (path, mut sources) = (folder.join("envc/config.kdl"), Sources::default());
    UserSettings::read(&Disk, &path, &mut sources).map_err(|problems| {
        let describe = |problem: envc_schema::Problem| {
            let line = problem.span.map_or(1, |span| sources.get(span.file).position(span.start).0);
            let text = [Some(problem.message), problem.help]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("; ");
            format!(
                "line {line}: {}",
                if text.contains('@') { "an address is out of place" } else { &text }
            )
        };
        Error::input(format!("{} has mistakes", path.display()))
            .details(problems.into_iter().map(describe))
            .help(r#"it holds lines such as: source apt "https://mirror.example/debian""#)
    })
}

fn user_folder(name: &str, in_home: &str) -> Option<PathBuf> {
    variable(name)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(in_home)))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
