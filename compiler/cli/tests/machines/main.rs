//! envc on whole machines: a laptop in a VM, a cluster, and an engine on another host.
//!
//! These tests take minutes each, so only `cargo xtask machines` runs them.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a step that fails should fail its test")]

mod cluster;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/docker.rs"]
mod docker;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../harness.rs"]
mod harness;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/image.rs"]
mod image;
mod laptop;
#[allow(dead_code, reason = "the build suite uses the rest")]
#[path = "../build/mirrors.rs"]
mod mirrors;
mod remote_engine;

use std::fs;
use std::path::{Path, PathBuf};

use envc_fixtures::{Authority, Deb, Key, Ran, Release, run};
use envc_store::Digest;
use harness::Project;
use image::Image;
use serde_json::Value;

/// The ordinary user who runs tasks.
const USER: u32 = 60103;

/// Whether it comes true within five minutes.
fn eventually(is_so: impl Fn() -> bool) -> bool {
    (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        is_so()
    })
}
