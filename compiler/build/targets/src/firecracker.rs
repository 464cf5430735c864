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
    let (cpus, mebibytes) = size(cpus, memory)?;
    let output = Output { store, folder: Some(folder), redo: false, in_worker: &|_| Ok(None) };
    let kernel = store.put(&vm.unpacked_kernel(store)?)?;
    let files =
        [(kernel, "vmlinux"), (vm.file("initrd"), "initrd"), (vm.file("rootfs.img"), "rootfs.img")];
    let (files, path) =
        (files.map(|(blob, name)| (blob, folder.join(name))), folder.join("firecracker.json"));
    files.iter().try_for_each(|(blob, path)| output.check_free(*blob, path))?;
    check_replaceable(&path, is_ours)?;
    output.place(&files)?;
    let text = configuration(cpus, mebibytes);
    let written = replace(&path, format!("{text:#}\n").as_bytes());
    written.could_not(format_args!("write in {}", folder.display())).map(|()| path)
}

/// Processors and MiB. Only SMT, which envc leaves off, would need an even count.
fn size(cpus: f64, memory: u64) -> Result<(u64, u64)> {
    let refuse = |gives: &str, help: &str| {
        let message = format!("target-cannot-enforce: Firecracker gives {gives}");
        Err(Error::input(message).help(help).about("resources"))
    };
    if cpus.fract() != 0.0 || !(1.0..=MOST_CPUS).contains(&cpus) {
        return refuse("a whole number of processors from 1 to 32", "change `cpus`");
    }
    match memory >> 20 {
        0 => refuse("at least 1 MiB of memory", "raise `memory`"),
        mebibytes => Ok((cpus as u64, mebibytes)),
    }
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

#[cfg(test)]
#[test]
fn any_whole_count_of_processors_up_to_32_fits() {
    for cpus in [1_u8, 3, 31, 32] {
        assert_eq!(size(cpus.into(), (512 << 20) + 1).unwrap(), (u64::from(cpus), 512));
    }
    for (cpus, memory) in [(0.5, 1 << 30), (2.5, 1 << 30), (33.0, 1 << 30), (2.0, 1000)] {
        assert!(size(cpus, memory).is_err(), "{cpus} {memory}");
    }
}
