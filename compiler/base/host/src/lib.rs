//! The host's variables and programs, as a value that a test can replace.
#![cfg(unix)]

pub mod command;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

pub struct HostEnvironment {
    pub variables: BTreeMap<OsString, OsString>,
}

impl HostEnvironment {
    pub fn current() -> Self {
        Self { variables: env::vars_os().collect() }
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str().filter(|value| !value.trim().is_empty())
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.variable("HOME").map(PathBuf::from).or_else(env::home_dir)
    }

    pub fn settings_folder(&self) -> Option<PathBuf> {
        let named = self.variable("XDG_CONFIG_HOME").map(PathBuf::from);
        named.or_else(|| Some(self.home()?.join(".config")))
    }

    pub fn has_program(&self, name: &str) -> bool {
        let path = self.variables.get(OsStr::new("PATH"));
        path.into_iter().flat_map(env::split_paths).any(|folder| folder.join(name).is_file())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables);
        command
    }
}
