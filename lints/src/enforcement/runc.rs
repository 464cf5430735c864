//! What `envc run` gives under runc and crun.

use super::prelude::*;

impl Target {
    pub const RUNC: Self = Self { name: "runc or crun", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | ClosedNetwork
        | Allow(_) | Deny(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_)
        | EndExposure(_) | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules
        | Branch(_) | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_)
        | RecordConnections | RecordCommands | RecordReads | Cpus(_) | Memory(_) | Processes(_)
        | SharedMemory(_) | Disk(_) | Timeout(_) => Holds,
        GuestPrivilege(_) => NotApplicable,
        Isolation(_) | HostPrivilege(_) | Confine(_) => Refused,
    }
}
