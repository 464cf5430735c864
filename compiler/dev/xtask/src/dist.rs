//! Builds envc for this machine's system and architecture, and has `envc-dist` pack it.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};

use crate::{Result, cargo, succeed};

pub(crate) fn run() -> Result {
    let system = match OS {
        "linux" => "unknown-linux-gnu",
        "macos" => "apple-darwin",
        "windows" => "pc-windows-msvc",
        _ => return Err(format!("envc has no package for {OS}; use `cargo install`").into()),
    };
    // Naming the target keeps the flags from build scripts and macros, which cannot be static.
    let target = format!("{ARCH}-{system}");
    let mut build = cargo("build --release --locked --target-dir=target --target");
    build.arg(&target).args((OS != "linux").then_some("--no-default-features"));

    // No path of the builder's may reach the binary, through a panic's message.
    let home = std::env::home_dir().unwrap_or_default();
    let home = std::env::var_os("CARGO_HOME").map_or(home.join(".cargo"), Into::into);
    // macOS has no static C library.
    let linking = if OS == "macos" { "" } else { "-Ctarget-feature=+crt-static\x1f" };
    let flags = format!("{linking}--remap-path-prefix={}=cargo", home.display());
    succeed(build.env("CARGO_ENCODED_RUSTFLAGS", flags))?;

    let program = format!("target/{target}/release/envc{EXE_SUFFIX}");
    succeed(cargo("run --quiet --locked --package=envc-dist").arg(program).arg("target/dist"))
}
