//! envc as a library.

pub use envc_project::*;
