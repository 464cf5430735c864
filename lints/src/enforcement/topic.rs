//! The words for each promise, in findings and in the book's table.

use super::prelude::*;

const REMOVE: &str = "Remove it, or start the environment with `envc run`.";
const WAIVE_RECORDS: &str = "Start the environment with `envc run`, or `waive \
    target-cannot-enforce` with `on=commands` and `on=reads`.";
const USE_VM: &str = "Use `--target vm` or `--target disk`, or `envc run --runtime qemu`.";
const OWN_VM: &str = "Remove it. With `isolation vm`, `user root` or `privileged` gives all of a \
    VM, but no device or namespace of the host.";
const OTHER_USER: &str = "Pod Security's `restricted` level forbids it; choose another `user`.";
const READ_ONCE: &str = "The gateway gets the value once, and stops adding it after `ttl`.";
const INJECT: &str = "Use `inject` in place of `expose`, or `envc run`.";
const READ_ONLY: &str = "Remove `writable`, or use `envc run` with a runtime on this machine.";
const ONLY_WORK: &str = "Only what is committed or left in the workspace comes back.";
const HAND_OFF: &str =
    "give a private clone, and hold its hand-off to `only`, `hide` and `protect`";

/// Promises that are reported together.
#[derive(Clone, Copy, PartialEq)]
pub struct Topic {
    /// What a waiver's `on` names.
    pub name: &'static str,
    /// Completes "the target cannot …".
    pub action: &'static str,
    pub help: &'static str,
}

impl Topic {
    pub fn of(promise: &Promise) -> Self {
        let (name, action, help) = match promise {
            Isolation(_) | GuestPrivilege(_) => {
                ("isolation", "keep `isolation vm`: a container is not a VM", USE_VM)
            }
            HostPrivilege(_) => ("privileges", "grant a privilege on the host", OWN_VM),
            User(_) | Variable(_) | Command(_) => {
                ("process", "run the `command` as the `user`, with its `env`", REMOVE)
            }
            Root => ("root", "run the agent as root", OTHER_USER),
            ClosedNetwork | Allow(_) | Deny(_) => {
                ("network", "let through what `allow` names, and nothing else", REMOVE)
            }
            Forward(_) | Publish(_) => {
                ("forward", "`forward` a service or `publish` a port", REMOVE)
            }
            Credential(_) => ("credential", "`inject` or `expose` a credential", REMOVE),
            Renew(_) => {
                ("renewal", "run a credential's `command` again after its `ttl`", READ_ONCE)
            }
            EndExposure(_) => ("ttl", "end the task at the `ttl` of an exposed credential", INJECT),
            Login(_) => ("login", "keep a `login` between tasks, and off the branch", REMOVE),
            Instructions(_) => ("instructions", "copy in the user's `instructions`", REMOVE),
            Clone(_) | Only(_) | Hide(_) | Protect(_) | Branch(_) => {
                ("workspace", HAND_OFF, REMOVE)
            }
            Bind(_) => {
                ("bind", "bind the workspace", "Use `mode=clone`, or `envc run` on this machine.")
            }
            Submodules => ("submodules", "clone `submodules`", REMOVE),
            Mount(model::Mount { writable: true, .. }) => {
                ("mount", "write to a `mount` of the host", READ_ONLY)
            }
            Mount(_) => ("mount", "`mount` a path of the host", REMOVE),
            Keep(_) | Collect(_) => {
                ("keep", "`keep` or `collect` files beyond the container's life", ONLY_WORK)
            }
            Service(_) | Setup(_) => ("setup", "start a `service` or run `setup`", REMOVE),
            RecordConnections => ("connections", "record connections", REMOVE),
            RecordCommands => ("commands", "record commands", WAIVE_RECORDS),
            RecordReads => ("reads", "record reads", WAIVE_RECORDS),
            Memory(_) | Cpus(_) => ("memory", "limit `memory` and `cpus`", REMOVE),
            Processes(_) => ("processes", "limit `processes`", REMOVE),
            SharedMemory(_) => ("shm", "limit `shm`", REMOVE),
            Disk(_) => ("disk", "limit `disk`", REMOVE),
            Timeout(_) => ("timeout", "end the task at its `timeout`", REMOVE),
            Confine(_) => ("container", "apply another format's container settings", "Remove it."),
        };
        Self { name, action, help }
    }
}
