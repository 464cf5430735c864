//! A VM as Firecracker takes it: `firecracker --no-api --config-file firecracker.json`.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_schema::grants::Promise;
use envc_schema::model::{self, Environment};
use envc_store::{Store, check_replaceable};
use serde_json::{Value, json};

use crate::layout::replace;
use crate::{Machine, Output};

const MOST_CPUS: f64 = 32.0;
const DEFAULT_CPUS: f64 = 2.0;
const DEFAULT_MEMORY: u64 = 2 << 30;

/// Writes the configuration and its three files into `folder`, and returns the configuration's path.
pub fn emit_firecracker(
    vm: &Machine,
    environment: &Environment,
    folder: &Path,
    store: &Store,
) -> Result<PathBuf> {
    use Promise::*;
    let (mut cpus, mut memory) = (DEFAULT_CPUS, DEFAULT_MEMORY);
    for promise in environment.grants().promises {
        match promise.value {
            Cpus(count) => cpus = count,
            Memory(bytes) => memory = bytes,
            Isolation(model::Isolation::Vm) => {}
            // It has no network device, and the image has the rest.
            ClosedNetwork | Deny(_) | GuestPrivilege(_) | User(_) | Root | Variable(_)
            | Command(_) => {}
            // `Target::FIRECRACKER` reports these.
            HostPrivilege(_) | Allow(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_)
            | EndExposure(_) | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules
            | Branch(_) | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_)
            | Service(_) | Setup(_) | RecordConnections | RecordCommands | RecordReads
            | Processes(_) | SharedMemory(_) | Disk(_) | Timeout(_) | Confine(_) => {}
        }
    }
    if (cpus != 1.0 && cpus % 2.0 != 0.0) || cpus > MOST_CPUS {
        let message =
            "target-cannot-enforce: Firecracker gives one processor, or an even number up to 32";
        return Err(Error::input(message).help("change `cpus`").about("resources"));
    }
    let output = Output { store, folder: Some(folder), redo: false, in_worker: &|_| Ok(None) };
    let kernel = store.put(&vm.unpacked_kernel(store)?)?;
    let files =
        [(kernel, "vmlinux"), (vm.file("initrd"), "initrd"), (vm.file("rootfs.img"), "rootfs.img")];
    let (files, path) =
        (files.map(|(blob, name)| (blob, folder.join(name))), folder.join("firecracker.json"));
    files.iter().try_for_each(|(blob, path)| output.check_free(*blob, path))?;
    check_replaceable(&path, is_ours)?;
    output.place(&files)?;
    let text = configuration(cpus as u64, memory >> 20);
    let written = replace(&path, format!("{text:#}\n").as_bytes());
    written.could_not(format_args!("write in {}", folder.display())).map(|()| path)
}

/// Whether it is what envc writes for some `resources`.
fn is_ours(file: File) -> io::Result<bool> {
    let Ok(found) = serde_json::from_reader::<_, Value>(BufReader::new(file)) else {
        return Ok(false);
    };
    let machine = &found["machine-config"];
    let sizes = machine["vcpu_count"].as_u64().zip(machine["mem_size_mib"].as_u64());
    Ok(sizes.is_some_and(|(cpus, mebibytes)| found == configuration(cpus, mebibytes)))
}

fn configuration(cpus: u64, mebibytes: u64) -> Value {
    // Its serial port is of the PC's kind on every processor, and it ends at a reboot.
    let arguments = envc_vm::command_line("amd64") + " reboot=k envc_stop=reboot";
    json!({
        "boot-source": { "kernel_image_path": "vmlinux", "initrd_path": "initrd", "boot_args": arguments },
        // With an initramfs, no drive may be marked as the root.
        "drives": [{ "drive_id": "root", "path_on_host": "rootfs.img", "is_root_device": false, "is_read_only": true }],
        "machine-config": { "vcpu_count": cpus, "mem_size_mib": mebibytes },
        "network-interfaces": [],
    })
}
