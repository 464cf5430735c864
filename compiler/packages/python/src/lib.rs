//! Python: a project's locked dependencies, and tools from the index. Both come only as wheels,
//! which envc unpacks itself, so no package's code runs in a lock or a build.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux builds images"))]

mod index;
mod project;
mod request;
mod resolve;
#[cfg(target_os = "linux")]
mod stage;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod wheel;

pub use request::Request;
#[cfg(target_os = "linux")]
pub use stage::{Dependencies, InstalledTool};
