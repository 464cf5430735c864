//! `envc lock`, `build` and `run`, through the real binary.
//!
//! Tests that are not ignored use only fixture repositories on loopback. `cargo xtask test` also
//! runs the others, which use the machine's Debian mirror and real runtimes. Tests start in the
//! order of their names, so a long one must not be near the end.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a step that fails should fail its test")]

mod additions;
mod artifacts;
mod bases;
mod bootable;
mod cargo;
mod ci;
mod conda;
mod copies;
mod docker;
mod emitted;
mod examples;
mod faults;
mod files;
mod gc;
mod gnupg;
#[path = "../harness.rs"]
mod harness;
mod identity;
mod image;
mod limits;
#[path = "../listener.rs"]
mod listener;
mod locks;
mod machines;
mod mirrored;
mod mirrors;
mod npm;
mod out;
mod packages;
mod peers;
mod platforms;
mod python;
mod recorded;
mod sbom;
mod scripts;
mod sharing;
mod signatures;
mod steps;
mod stored;
mod tasks;
mod trials;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use envc_fixtures::{Authority, Deb, Fault, Key, Ran, Release, Site, Tar, answer, gzip, run};
use envc_store::Digest;
use harness::{ENVC, Project, assert_snapshot, in_workspace};
use image::Image;
use mirrors::{BARE_SYSTEM, SYSTEM, once, shared_store, tool_and_library};
use serde_json::{Value, json};
use sharing::mock::Mock;
use tasks::USER;
use trials::{starts_under, tried};

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Whether it comes true within five minutes.
fn eventually(is_so: impl Fn() -> bool) -> bool {
    (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        is_so()
    })
}
