//! A VM as Firecracker takes it: `firecracker --no-api --config-file firecracker.json`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::{Store, check_replaceable};
use serde_json::{Value, json};

use crate::layout::replace;
use crate::{Machine, Output};

const MOST_CPUS: f64 = 32.0;
const USUAL_CPUS: f64 = 2.0;
const USUAL_MEMORY: u64 = 2 << 30;

/// Writes the configuration and its three files into `folder`, and returns the configuration's path.
pub fn emit_firecracker(
    vm: &Machine,
    cpus: Option<f64>,
    memory: Option<u64>,
    folder: &Path,
    store: &Store,
) -> Result<PathBuf> {
    let cpus = cpus.unwrap_or(USUAL_CPUS);
    if (cpus != 1.0 && cpus % 2.0 != 0.0) || cpus > MOST_CPUS {
        return Err(Error::input(
            "target-cannot-enforce: Firecracker gives one processor, or an even number up to 32",
        )
        .help("change `cpus`")
        .about("resources"));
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
    let text = configuration(cpus as u64, memory.unwrap_or(USUAL_MEMORY) >> 20);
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
