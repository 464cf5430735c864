//! What the gateway takes from the host, in one place so that tests can stand in for it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

type Resolver = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

pub(crate) struct Machine {
    pub variables: BTreeMap<OsString, OsString>,
    pub resolver: Box<Resolver>,
}

impl Machine {
    pub(crate) fn current() -> Self {
        let resolver = |name: &str| Ok((name, 0).to_socket_addrs()?.map(|at| at.ip()).collect());
        Self { variables: env::vars_os().collect(), resolver: Box::new(resolver) }
    }

    /// An empty variable counts as unset.
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str().filter(|value| !value.trim().is_empty())
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.variable("HOME").map(PathBuf::from).or_else(env::home_dir)
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables);
        command
    }
}
