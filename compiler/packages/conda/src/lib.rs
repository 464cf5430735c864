//! conda packages: solved into the lock, and installed into /opt/conda.

mod channel;
#[cfg(target_os = "linux")]
mod install;
mod request;
mod scan;
mod solve;

#[cfg(target_os = "linux")]
pub use install::Install;
pub use request::Request;
pub use solve::resolve;
