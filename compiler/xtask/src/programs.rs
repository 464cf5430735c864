//! The outside programs that tests and benchmarks run.

use std::process::{Command, Stdio};

use crate::succeed;

/// A program, and the Debian package that has it.
pub(crate) type Program = (&'static str, &'static str);

/// Installs what is missing, where apt and root are at hand. Returns what is still missing.
pub(crate) fn install(programs: &[Program]) -> Vec<&'static str> {
    let missing = || programs.iter().filter(|(program, _)| !is_installed(program));
    let packages: Vec<_> = missing().map(|(_, package)| *package).collect();
    if !packages.is_empty() && is_installed("apt-get") && can_be_root() {
        eprintln!("installing {}", packages.join(", "));
        let apt = |arguments: &[&str]| {
            let mut command = as_root("env");
            succeed(
                command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments),
            )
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
pub(crate) fn can_be_root() -> bool {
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

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.any(|folder| folder.join(program).is_file())
}
