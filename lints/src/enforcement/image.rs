//! What a container image gives, with nothing around it.

use super::prelude::*;

impl Target {
    pub const IMAGE: Self = Self { name: "an image alone", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        User(_) | Root | Variable(_) | Command(_) => Holds,
        GuestPrivilege(_) | Renew(_) | EndExposure(_) | Submodules => NotApplicable,
        HostPrivilege(_) | Service(_) | Setup(_) | ClosedNetwork | Allow(_) | Deny(_)
        | Forward(_) | Publish(_) | Credential(_) | Clone(_) | Bind(_) | Only(_) | Hide(_)
        | Protect(_) | Branch(_) | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_)
        | RecordConnections | RecordCommands | RecordReads | Cpus(_) | Memory(_) | Processes(_)
        | SharedMemory(_) | Disk(_) | Timeout(_) => LeftOut,
        Isolation(_) | Confine(_) => Refused,
    }
}
