//! What an emitted Compose project gives. A devcontainer starts that same project.

use super::prelude::*;

impl Target {
    pub const COMPOSE: Self = Self { name: "Compose", holds };
    pub const DEVCONTAINER: Self = Self { name: "a devcontainer", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | ClosedNetwork
        | Allow(_) | Deny(_) | Credential(_) | Clone(_) | Only(_) | Hide(_) | Protect(_)
        | Branch(_) | Mount(_) | RecordConnections | Cpus(_) | Memory(_) | Processes(_)
        | SharedMemory(_) => Holds,
        GuestPrivilege(_) => NotApplicable,
        Forward(_) | Publish(_) | Renew(_) | Submodules | Collect(_) | Keep(_) | Login(_)
        | Instructions(_) => LeftOut,
        EndExposure(_) | RecordCommands | RecordReads | Disk(_) | Timeout(_) => NeedsWaiver,
        Isolation(_) | HostPrivilege(_) | Bind(_) | Confine(_) => Refused,
    }
}
