//! The user's own folders and settings.

use std::env;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_schema::settings::UserSettings;
use envc_schema::{Disk, Sources};

/// Mistakes are given by line and never quoted, since an address may hold a password.
pub fn user_settings() -> Result<UserSettings> {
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

/// The folder that the variable `name` gives, else `in_home`.
pub fn user_folder(name: &str, in_home: &str) -> Option<PathBuf> {
    env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(in_home)))
}
