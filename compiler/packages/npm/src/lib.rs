//! Packages from an npm registry: a project's dependencies, and programs for the image.

#[cfg(target_os = "linux")]
mod dependencies;
#[cfg(target_os = "linux")]
mod lock_file;
mod package;
mod platform;
mod source;
mod tool;

#[cfg(target_os = "linux")]
pub use dependencies::Dependencies;
#[cfg(target_os = "linux")]
pub use tool::install::Tool;
pub use tool::resolve::{lock, wanted};
