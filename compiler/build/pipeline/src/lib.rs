//! From a checked definition to its lock, its image and its artifacts, and to and from a registry.
#![cfg(target_os = "linux")]

mod artifacts;
mod base;
mod builder;
mod building;
mod cache;
mod gateways;
mod inputs;
mod lock_file;
mod locking;
mod moves;
mod origin;
mod pull;
mod push;
mod python;
mod request;
mod sources;
mod stages;
mod verify;
pub mod worker;

pub use artifacts::{ArtifactInfo, ArtifactKind, Location, Writer, output_folder};
pub use builder::{ApproveSteps, Builder, Built};
pub use gateways::registries;
pub use locking::{Locked, Locker, Mode};
pub use pull::pull;
pub use push::push_images;
pub use request::placed;
pub use verify::Verification;
