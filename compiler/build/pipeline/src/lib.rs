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
mod places;
mod pull;
mod push;
mod recipes;
mod recording;
mod releases;
mod stages;
mod verify;
pub mod worker;

pub use artifacts::{ArtifactInfo, ArtifactKind, Location, Writer, output_folder};
pub use builder::{ApproveSteps, Builder, Built};
pub use envc_ecosystems::guest_files;
pub use locking::{GuestSources, Locked, Mode};
pub use places::placed;
pub use pull::pull;
pub use push::Pusher;
pub use releases::Releases;
pub use verify::Verification;
