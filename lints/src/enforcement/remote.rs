//! What `envc run` gives under an engine that does not share this machine's files.

use super::prelude::*;

impl Target {
    pub const REMOTE: Self = Self { name: "A remote engine", holds };
}

/// The guest has copies. Nothing could keep one in step with a folder that the user also writes.
fn holds(promise: &Promise) -> Cell {
    let is_shared = matches!(promise, Bind(_) | Mount(model::Mount { writable: true, .. }));
    if is_shared { Refused } else { (Target::ENGINE.holds)(promise) }
}
