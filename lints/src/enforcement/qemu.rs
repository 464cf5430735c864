//! What `envc run` gives under QEMU.

use super::prelude::*;

impl Target {
    pub const QEMU: Self = Self { name: "QEMU", holds };
}

fn holds(promise: &Promise) -> Cell {
    match promise {
        Isolation(model::Isolation::Vm) => Holds,
        GuestPrivilege(_) | User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_)
        | ClosedNetwork | Allow(_) | Deny(_) | Forward(_) | Publish(_) | Credential(_)
        | Renew(_) | EndExposure(_) | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_)
        | Submodules | Branch(_) | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_)
        | RecordConnections | Cpus(_) | Memory(_) | Disk(_) | Timeout(_) => Holds,
        // The host's file server records each file before it gives the VM its content.
        RecordReads => Holds,
        RecordCommands | Processes(_) | SharedMemory(_) => HoldsInGuest,
        HostPrivilege(_) | Confine(_) => Refused,
    }
}
