//! The outside programs that tests and benchmarks run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{succeed, workspace};

/// A program or an absolute path, and the Debian package that has it.
pub(crate) type Program = (&'static str, &'static str);

/// A program that is not to be had from Debian as it should be. It is installed under `target/tools`.
pub(crate) struct Tool {
    pub program: &'static str,
    packages: &'static [&'static str],
    /// The command that installs it, up to the folder and the packages.
    installer: &'static [&'static str],
    /// Where in that folder its programs land.
    programs: &'static [&'static str],
}

pub(crate) const QEMU: Program = ("qemu-system-x86_64", "qemu-system-x86");
pub(crate) const RUNC: Program = ("runc", "runc");
pub(crate) const PODMAN: Program = ("podman", "podman");
pub(crate) const OPENSSL: Program = ("openssl", "openssl");

pub(crate) const CARGO_FUZZ: Tool = Tool {
    program: "cargo-fuzz",
    packages: &["cargo-fuzz"],
    installer: &["cargo", "install", "--locked", "--debug", "--root"],
    programs: &["bin"],
};

pub(crate) const DEVCONTAINER: Tool = Tool {
    program: "devcontainer",
    packages: &["@devcontainers/cli"],
    installer: &["npm", "install", "--silent", "--ignore-scripts", "--prefix"],
    programs: &["node_modules/.bin"],
};

pub(crate) const COMPOSE_LINT: Tool = Tool {
    program: "compose-lint",
    packages: &["compose-lint==0.36.2"],
    installer: &["sh", "-ec", r#"python3 -m venv "$0"; "$0/bin/pip" -q install "$@""#],
    programs: &["bin"],
};

/// Only unpacked, so that no daemon starts on the machine.
pub(crate) const DOCKER: Tool = Tool {
    program: "dockerd",
    packages: &["docker.io", "containerd", "tini"],
    installer: &[
        "sh",
        "-ec",
        r#"mkdir -p "$0"; cd "$0"; apt-get -qq download "$@"; for deb in *.deb; do dpkg-deb -x "$deb" .; done"#,
    ],
    programs: &["usr/sbin", "usr/bin"],
};

pub(crate) const KUBERNETES: Tool =
    Tool::conda("kube-apiserver", &["kubernetes-server", "kubernetes-client", "etcd"]);

/// A whole toolchain, since a standard library fits only the compiler of its own version.
pub(crate) const CROSS_RUST: Tool = Tool::conda(
    "cargo",
    &[
        "rust=1.96",
        "rust-src=1.96",
        "rust-std-aarch64-apple-darwin",
        "rust-std-x86_64-pc-windows-msvc",
    ],
);

impl Tool {
    pub(crate) const fn conda(program: &'static str, packages: &'static [&'static str]) -> Self {
        let installer = &["micromamba", "create", "-qy", "-c", "conda-forge", "--prefix"];
        Self { program, packages, installer, programs: &["bin"] }
    }

    /// Installs it if need be. On failure, says what is lacking.
    pub(crate) fn install(&self) -> Result<(), String> {
        let is_present = || self.folder().join(self.programs[0]).join(self.program).is_file();
        let installer = self.installer[0];
        if !is_present() && is_installed(installer) {
            eprintln!("installing {}", self.program);
            let mut command = Command::new(installer);
            let _ =
                succeed(command.args(&self.installer[1..]).arg(self.folder()).args(self.packages));
        }
        if is_present() || is_installed(self.program) {
            return Ok(());
        }
        Err(format!("{} (or {installer}, to install it)", self.program))
    }

    fn folder(&self) -> PathBuf {
        workspace().join("target/tools").join(self.program)
    }
}

/// `PATH`, led by the folders of `tools`.
pub(crate) fn path_with<'a>(tools: impl IntoIterator<Item = &'a Tool>) -> crate::Result<OsString> {
    let (path, tools) = (std::env::var_os("PATH").unwrap_or_default(), tools.into_iter());
    let folders = tools.flat_map(|tool| tool.programs.iter().map(|part| tool.folder().join(part)));
    Ok(std::env::join_paths(folders.chain(std::env::split_paths(&path)))?)
}

/// Installs what is missing, where apt and root are at hand. Returns what is still missing.
pub(crate) fn install(programs: &[Program]) -> Vec<&'static str> {
    let missing = || programs.iter().filter(|(program, _)| !is_installed(program));
    let packages: Vec<_> = missing().map(|(_, package)| *package).collect();
    if !packages.is_empty() && is_installed("apt-get") && can_be_root() {
        eprintln!("installing {}", packages.join(", "));
        let apt = |arguments: &[&str]| {
            let mut command = as_root("env");
            command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
            succeed(command.args(arguments))
        };
        // One broken source fails the update, but need not stop the install.
        let _ = apt(&["update"]);
        let _ = apt(&[&["install", "--yes", "--no-install-recommends"], &packages[..]].concat());
    }
    missing().map(|(program, _)| *program).collect()
}

pub(crate) fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n")
}

/// Never asks for a password.
fn can_be_root() -> bool {
    as_root("true").stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

fn as_root(program: &str) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["-n", program]);
    sudo
}

pub(crate) fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.any(|folder| folder.join(program).is_file())
}
