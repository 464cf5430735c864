//! What emitted Kubernetes Jobs give.

use super::prelude::*;

impl Target {
    pub const KUBERNETES: Self = Self { name: "Kubernetes", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        User(_) | Variable(_) | Command(_) | Service(_) | Setup(_) | ClosedNetwork | Allow(_)
        | Deny(_) | Credential(_) | EndExposure(_) | Clone(_) | Only(_) | Hide(_) | Protect(_)
        | Branch(_) | RecordConnections | Cpus(_) | Memory(_) | SharedMemory(_) | Disk(_)
        | Timeout(_) => Holds,
        GuestPrivilege(_) => NotApplicable,
        Forward(_) | Publish(_) | Renew(_) | Submodules | Collect(_) | Mount(_) | Keep(_)
        | Login(_) | Instructions(_) => LeftOut,
        RecordCommands | RecordReads | Processes(_) => NeedsWaiver,
        Isolation(_) | HostPrivilege(_) | Root | Bind(_) | Confine(_) => Refused,
    }
}
