//! What `envc run` gives under Docker and Podman.

use super::prelude::*;

impl Target {
    pub const ENGINE: Self = Self { name: "Docker or Podman", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | ClosedNetwork
        | Allow(_) | Deny(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_)
        | EndExposure(_) | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules
        | Branch(_) | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_)
        | RecordConnections | Cpus(_) | Memory(_) | Processes(_) | SharedMemory(_) | Disk(_)
        | Timeout(_) => Holds,
        RecordCommands | RecordReads => HoldsInGuest,
        GuestPrivilege(_) => NotApplicable,
        Isolation(_) | HostPrivilege(_) | Confine(_) => Refused,
    }
}
