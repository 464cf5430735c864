//! What `envc run` gives on Kubernetes.

use super::prelude::*;

impl Target {
    pub const POD: Self = Self { name: "The Kubernetes runtime", holds };
}

/// A pod has no limit of its own on processes. One on its disk is an eviction, which would take the
/// work with it. For the rest, a pod is a container on another machine.
fn holds(promise: &Promise) -> Cell {
    if matches!(promise, Processes(_) | Disk(_)) {
        return Refused;
    }
    let remote = (Target::REMOTE.holds)(promise);
    // Nothing shows whether a cluster enforces its NetworkPolicy, so the guest init cuts the network.
    if matches!(promise, ClosedNetwork) { remote.max(HoldsInGuest) } else { remote }
}
