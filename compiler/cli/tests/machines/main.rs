//! envc on whole machines: in VMs, on a cluster, and with an engine on another host.
//!
//! These tests take minutes each, so only `cargo xtask machines` runs them.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a step that fails should fail its test")]

mod apparmor;
mod arm64;
mod cluster;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/docker.rs"]
mod docker;
mod engine_vm;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../harness.rs"]
mod harness;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/image.rs"]
mod image;
mod laptop;
#[path = "../listener.rs"]
mod listener;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/mirrors.rs"]
mod mirrors;
mod power;
mod remote_engine;
mod vm;

use std::fs;
use std::path::{Path, PathBuf};

use envc_fixtures::{Authority, Deb, Key, Ran, Release, run};
use envc_store::Digest;
use harness::Project;
use image::Image;
use serde_json::Value;

/// The ordinary user who runs tasks.
const USER: u32 = 60103;

/// Prints the percentage of a processor that a busy loop gets.
const SPINS: &str = "bash -c 'TIMEFORMAT=%P; { time while ((SECONDS < 8)); do :; done; } 2>&1'";

/// Whether it comes true within five minutes.
fn eventually(is_so: impl Fn() -> bool) -> bool {
    let began = std::time::Instant::now();
    while began.elapsed().as_secs() < 300 {
        if is_so() {
            return true;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    false
}
