//! Type-checks the small build for the systems that the tests cannot run on.

use std::process::Command;

use crate::programs::{CROSS_RUST, path_with};
use crate::{Result, succeed, workspace};

pub(crate) fn run() -> Result {
    CROSS_RUST.install().map_err(|lack| format!("this needs {lack}"))?;
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace()).env("PATH", path_with([&CROSS_RUST])?);
    cargo.args(["check", "--locked", "--no-default-features", "--target-dir=target/portable"]);
    cargo.args(["--target=aarch64-apple-darwin", "--target=x86_64-pc-windows-msvc"]);
    succeed(cargo.env("RUSTFLAGS", "-Dwarnings").env_remove("RUSTC_WORKSPACE_WRAPPER"))
}
