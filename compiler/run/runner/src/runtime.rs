//! What starts a guest.

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_sandbox::RUN_FOLDER;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Runc,
    Crun,
    Docker,
    Podman,
    Qemu,
}

impl Runtime {
    pub(crate) const ALL: [Self; 5] =
        [Self::Runc, Self::Crun, Self::Docker, Self::Podman, Self::Qemu];
    /// Those that are tried if none is named, in order.
    pub(crate) const USUAL: [Self; 2] = [Self::Runc, Self::Crun];

    pub fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Qemu => "qemu",
        }
    }

    pub fn program(self) -> Result<PathBuf> {
        let (name, package) = match self {
            Self::Qemu => envc_monitor::program(),
            Self::Docker => ("docker", "docker.io"),
            _ => (self.name(), self.name()),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .chain(["/usr/sbin".into()]);
        folders.map(|folder| folder.join(name)).find(|path| path.is_file()).ok_or_else(|| {
            Error::outside(format!("{name} is not installed"))
                .help(format!("install the package `{package}`"))
        })
    }

    /// The program with its global options, in each way that is worth a try.
    pub(crate) fn commands(self) -> Vec<Vec<String>> {
        let Ok(program) = self.program().map(|path| path.display().to_string()) else {
            return Vec::new();
        };
        let state = format!("--root={RUN_FOLDER}/state");
        match self {
            Self::Runc => vec![vec![program, state, "--rootless=true".into()]],
            Self::Crun => vec![vec![program, state, "--cgroup-manager=disabled".into()]],
            // Its usual runtime, crun, does not start on every machine.
            Self::Podman if Self::Runc.program().is_ok() => {
                vec![vec![program.clone()], vec![program, "--runtime=runc".into()]]
            }
            Self::Docker | Self::Podman | Self::Qemu => vec![vec![program]],
        }
    }
}
