//! Runs every suite that this machine can, and names the others.

use crate::programs::{self, Program, Tool};
use crate::{Result, cargo, succeed};

/// Tests that plain `cargo test` ignores, because they need more than the toolchain.
struct Suite {
    /// Part of the name of each of its tests.
    filter: &'static str,
    needs_root: bool,
    programs: &'static [Program],
}

const SUITES: &[Suite] = &[
    Suite { filter: "dpkg_agrees", needs_root: false, programs: &[("dpkg", "dpkg")] },
    Suite {
        filter: "gnupg::",
        needs_root: false,
        programs: &[("gpg", "gpg"), ("gpg-agent", "gpg-agent")],
    },
    Suite {
        filter: "pre_commit::",
        needs_root: false,
        programs: &[("pre-commit", "pre-commit"), ("git", "git")],
    },
    Suite { filter: "faults::kills::", needs_root: false, programs: &[("strace", "strace")] },
    Suite { filter: "faults::full_disk::", needs_root: true, programs: &[] },
    Suite {
        filter: "ci::",
        needs_root: false,
        programs: &[("git", "git"), ("curl", "curl"), ("jq", "jq")],
    },
    Suite {
        filter: "packages::",
        needs_root: false,
        programs: &[("dpkg", "dpkg"), ("man", "man-db"), ("pip3", "python3-pip")],
    },
    Suite { filter: "steps::", needs_root: true, programs: &[("newuidmap", "uidmap")] },
    Suite {
        filter: "platforms::emulated",
        needs_root: false,
        programs: &[("qemu-aarch64-static", "qemu-user-static")],
    },
    Suite { filter: "grype_agrees", needs_root: false, programs: &[("sqlite3", "sqlite3")] },
    Suite { filter: "conda_scripts", needs_root: false, programs: &[] },
    Suite { filter: "scripts::", needs_root: false, programs: &[] },
    Suite { filter: "npm::tools::install_scripts", needs_root: false, programs: &[] },
    Suite {
        filter: "npm::agents::the_api",
        needs_root: true,
        programs: &[("runc", "runc"), ("git", "git")],
    },
    Suite {
        filter: "machines::",
        needs_root: true,
        programs: &[
            ("setpriv", "util-linux"),
            ("newuidmap", "uidmap"),
            ("runc", "runc"),
            ("getcap", "libcap2-bin"),
        ],
    },
    Suite {
        filter: "sharing::programs::",
        needs_root: true,
        programs: &[
            ("docker-registry", "docker-registry"),
            ("htpasswd", "apache2-utils"),
            ("skopeo", "skopeo"),
            ("runc", "runc"),
            ("git", "git"),
        ],
    },
    Suite {
        filter: "tasks::",
        needs_root: true,
        programs: &[
            ("runc", "runc"),
            ("crun", "crun"),
            ("git", "git"),
            ("strace", "strace"),
            ("jq", "jq"),
            ("tmux", "tmux"),
            ("script", "bsdutils"),
            ("podman", "podman"),
            ("ip", "iproute2"),
            ("iptables", "iptables"),
            programs::QEMU,
        ],
    },
    Suite {
        filter: "emitted::",
        needs_root: true,
        programs: &[
            ("git", "git"),
            ("curl", "curl"),
            ("ip", "iproute2"),
            ("iptables", "iptables"),
            ("openssl", "openssl"),
            ("docker-registry", "docker-registry"),
            ("skopeo", "skopeo"),
            ("python3", "python3"),
        ],
    },
    Suite {
        filter: "vms::",
        needs_root: true,
        programs: &[
            programs::QEMU,
            ("/usr/share/OVMF/OVMF_CODE_4M.fd", "ovmf"),
            ("qemu-img", "qemu-utils"),
            ("e2fsck", "e2fsprogs"),
            ("fsck.vfat", "dosfstools"),
            ("sgdisk", "gdisk"),
        ],
    },
    Suite {
        filter: "python::guests::",
        needs_root: true,
        programs: &[("runc", "runc"), ("git", "git"), ("pip3", "python3-pip")],
    },
    Suite { filter: "examples::", needs_root: true, programs: &[("runc", "runc"), ("git", "git")] },
    Suite {
        filter: "peers::",
        needs_root: true,
        programs: &[
            ("runc", "runc"),
            ("podman", "podman"),
            ("skopeo", "skopeo"),
            ("umoci", "umoci"),
            ("mmdebstrap", "mmdebstrap"),
        ],
    },
];

/// Tests that need a tool from elsewhere, by part of their names.
const TOOLS: &[(&str, Tool)] = &[
    ("compose_agrees", programs::COMPOSE),
    ("cosign_agrees", programs::COSIGN),
    ("syft_agrees", programs::SYFT),
    ("trivy_agrees", programs::TRIVY),
    ("grype_agrees", programs::GRYPE),
    ("devcontainer_agrees", programs::DEVCONTAINER),
    ("mdbook_agrees", programs::MDBOOK),
    ("actionlint_agrees", programs::ACTIONLINT),
    ("zizmor_agrees", programs::ZIZMOR),
    ("uv_agrees", programs::UV),
    ("tasks::", programs::DOCKER),
    ("emitted::compose", programs::COMPOSE),
    ("emitted::compose", programs::DOCKER),
    ("emitted::compose", programs::DEVCONTAINER),
    ("emitted::kubernetes", programs::KUBERNETES),
];

pub(crate) fn run() -> Result {
    // Installing mostly waits for the network, so the tests are compiled meanwhile.
    let mut compiling = cargo(&["test", "--locked", "--workspace", "--no-run"]).spawn()?;
    programs::install(&SUITES.iter().flat_map(|suite| suite.programs).copied().collect::<Vec<_>>());
    let mut command =
        cargo(&["test", "--locked", "--workspace", "--no-fail-fast", "--", "--include-ignored"]);
    // One more than there are cores, since many tests wait for a disk, a daemon or a download.
    command.arg(format!("--test-threads={}", std::thread::available_parallelism()?.get() + 1));
    let mut not_run = Vec::new();
    for suite in SUITES {
        let mut lacks = programs::install(suite.programs);
        lacks.extend((suite.needs_root && !programs::is_root()).then_some("root"));
        if !lacks.is_empty() {
            command.args(["--skip", suite.filter]);
            not_run.push(format!("not run: `{}`, which needs {}", suite.filter, lacks.join(", ")));
        }
    }
    for (filter, tool) in TOOLS {
        if let Err(lack) = tool.install() {
            command.args(["--skip", filter]);
            not_run.push(format!("not run: `{filter}`, which needs {lack}"));
        }
    }
    command.env("PATH", path()?);
    compiling.wait()?;
    let outcome = succeed(&mut command);
    not_run.iter().for_each(|line| eprintln!("{line}"));
    if !not_run.is_empty() && std::env::var_os("CI").is_some() {
        return Err("in CI every suite must run".into());
    }
    outcome
}

/// `PATH` with the tools that the tests use.
pub(crate) fn path() -> Result<std::ffi::OsString> {
    programs::path_with(TOOLS.iter().map(|(_, tool)| tool))
}
