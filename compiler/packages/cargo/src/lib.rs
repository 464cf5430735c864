//! `dependencies cargo=`: the crates of a Cargo.lock, placed where cargo finds them offline.

mod lock;
#[cfg(target_os = "linux")]
mod vendor;

pub use lock::{Crate, read};
#[cfg(target_os = "linux")]
pub use vendor::Vendor;
