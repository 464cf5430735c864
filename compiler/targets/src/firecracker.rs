//! A VM as Firecracker takes it: `firecracker --no-api --config-file firecracker.json`.

use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::Store;
use serde_json::json;

use crate::layout::{add_blob, replace};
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
    for name in ["initrd", "rootfs.img"] {
        add_blob(vm.file(name), &folder.join(name), &output)?;
    }
    // Its serial port is of the PC's kind on every processor, and it ends at a reboot.
    let arguments = envc_vm::command_line("amd64") + " reboot=k envc_stop=reboot";
    let configuration = json!({
        "boot-source": { "kernel_image_path": "vmlinux", "initrd_path": "initrd", "boot_args": arguments },
        // With an initramfs, no drive may be marked as the root.
        "drives": [{ "drive_id": "root", "path_on_host": "rootfs.img", "is_root_device": false, "is_read_only": true }],
        "machine-config": { "vcpu_count": cpus as u32, "mem_size_mib": memory.unwrap_or(USUAL_MEMORY) >> 20 },
        "network-interfaces": [],
    });
    vm.unpack_kernel(&folder.join("vmlinux"), store)?;
    let path = folder.join("firecracker.json");
    let written = replace(&path, format!("{configuration:#}\n").as_bytes());
    written.could_not(format_args!("write in {}", folder.display())).map(|()| path)
}
