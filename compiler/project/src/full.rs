//! Locking, building and running, which the small build lacks.

pub(crate) mod agent;
mod approval;
mod build;
mod emit;
mod lock;
mod releases;
pub mod task;

pub use agent::AgentChoice;
pub use approval::{Approval, Approver};
pub use build::{BuildOptions, become_helper_if_asked, collect_garbage};
pub use emit::{EmitOptions, Emitter, label};
pub use envc_image::progress;
pub use envc_pipeline::{ArtifactInfo, ArtifactKind, Location, Verification, guest_files};
pub use envc_store::{Freed, Keep};
pub use envc_targets as targets;
pub use lock::pull;
pub use releases::{LockedImports, lock_imports, publish, sign};
