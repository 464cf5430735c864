//! What an emitted Firecracker machine gives. It has no network device, and no file of the host.

use super::prelude::*;

impl Target {
    pub const FIRECRACKER: Self = Self { name: "Firecracker", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        Isolation(model::Isolation::Vm) => Holds,
        GuestPrivilege(_) | User(_) | Root | Variable(_) | Command(_) | ClosedNetwork | Deny(_)
        | Cpus(_) | Memory(_) => Holds,
        Renew(_) | EndExposure(_) | Submodules | RecordConnections => NotApplicable,
        HostPrivilege(_) | Service(_) | Setup(_) | Allow(_) | Forward(_) | Publish(_)
        | Credential(_) | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Branch(_)
        | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_) => LeftOut,
        RecordCommands | RecordReads | Processes(_) | SharedMemory(_) | Disk(_) | Timeout(_) => {
            NeedsWaiver
        }
        Confine(_) => Refused,
    }
}
