//! Compiles for the systems that this machine is not.

use std::process::Command;

use crate::programs::{CROSS_RUST, Program, path_with};
use crate::{Result, succeed, workspace};

const ARM64_LINKER: &str = "aarch64-linux-gnu-gcc";
pub(crate) const ARM64_COMPILER: &[Program] = &[
    (ARM64_LINKER, "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
];

/// Type-checks the small build for macOS and Windows.
pub(crate) fn run() -> Result {
    let mut cargo = cross_cargo("check")?;
    cargo.args(["--target=aarch64-apple-darwin", "--target=x86_64-pc-windows-msvc"]);
    succeed(cargo.arg("--no-default-features").env("RUSTFLAGS", "-Dwarnings"))
}

/// All of envc, static as in a release, and optimised enough to run under emulation.
pub(crate) fn build_for_arm64() -> std::result::Result<(), String> {
    let build = || {
        let mut cargo = cross_cargo("build")?;
        // conda-forge has this target's standard library only as source.
        cargo.env("RUSTC_BOOTSTRAP", "1").arg("-Zbuild-std");
        cargo.args(["--profile=small", "--target=aarch64-unknown-linux-gnu"]);
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM64_LINKER);
        succeed(cargo.env("RUSTFLAGS", "-Ctarget-feature=+crt-static -Dwarnings"))
    };
    build().map_err(|cause| format!("a build for arm64 ({cause})"))
}

fn cross_cargo(verb: &str) -> Result<Command> {
    CROSS_RUST.install().map_err(|lack| format!("this needs {lack}"))?;
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace()).env("PATH", path_with([&CROSS_RUST])?);
    cargo.args([verb, "--locked", "--target-dir=target/portable"]);
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    Ok(cargo)
}
