//! The initramfs: BusyBox, a few modules, and a script that finds the root and starts the command.

use envc_error::Result;
use envc_schema::shell_quoted;
use envc_store::Digest;

use crate::packages::lacking;
use crate::{BootFiles, identifier};

const NEEDED: [&str; 6] =
    ["virtio_pci", "virtio_blk", "virtio_console", "virtiofs", "ext4", "overlay"];
/// ext4 asks for this checksum by name, so no module lists it as a dependency.
const CHECKSUM: &str = "crc32c_generic";
/// Loaded only if the root is on no virtio disk of the PCI bus.
const OTHER_DISKS: [&str; 6] = ["virtio_mmio", "virtio_scsi", "ahci", "ata_piix", "sd_mod", "nvme"];
const FOLDERS: [&str; 8] = ["bin", "changes", "dev", "image", "modules", "proc", "root", "task"];

/// What the VM runs when it is booted on its own.
pub struct Process<'a> {
    pub uid: u32,
    pub gid: u32,
    /// As `NAME=value`.
    pub variables: &'a [String],
    pub command: &'a [String],
    pub folder: &'a str,
}

/// A cpio archive, uncompressed: it is small, and an emulated processor inflates slowly.
pub fn initrd(boot: &BootFiles, process: &Process, seed: Digest) -> Result<Vec<u8>> {
    let (modules, mut order) = (boot.modules()?, Vec::new());
    if let Some(name) = NEEDED.iter().find(|name| !modules.has(name)) {
        return Err(lacking(name));
    }
    [CHECKSUM].iter().chain(&NEEDED).try_for_each(|name| modules.load(name, &mut order))?;
    let usual = order.len();
    OTHER_DISKS.iter().try_for_each(|name| modules.load(name, &mut order))?;
    let names = Vec::from_iter(order.iter().map(|(name, _)| &**name));
    let script = format!(
        "#!/bin/busybox sh\nroot_id={}\nusual_modules={}\nother_modules={}\nstart() {{ {}; }}\n{}",
        identifier(seed, "root"),
        shell_quoted(&names[..usual].join(" ")),
        shell_quoted(&names[usual..].join(" ")),
        start(process),
        include_str!("init.sh")
    );

    let mut archive = Cpio::default();
    FOLDERS.iter().for_each(|name| archive.add(name, 0o040_755, (0, 0), b""));
    archive.add("dev/console", 0o020_600, (5, 1), b"");
    archive.add("bin/busybox", 0o100_755, (0, 0), boot.shell()?);
    archive.add("init", 0o100_755, (0, 0), script.as_bytes());
    for (name, code) in &order {
        archive.add(&format!("modules/{name}.ko"), 0o100_644, (0, 0), code);
    }
    archive.add("TRAILER!!!", 0, (0, 0), b"");
    Ok(archive.bytes)
}

/// The image's own shell finds the program, since BusyBox would prefer its own of that name.
fn start(Process { uid, gid, variables, command, folder }: &Process) -> String {
    let enter = format!("cd {} && exec \"$@\"", shell_quoted(folder));
    let shell = ["/bin/sh".into(), "-c".into(), enter, "sh".into()];
    let words = variables.iter().chain(&shell).chain(*command).map(|word| shell_quoted(word));
    let words = Vec::from_iter(words).join(" ");
    format!("setsid cttyhack nsenter -F -S {uid} -G {gid} -- env -i TERM=vt220 {words}")
}

/// The "newc" format. Inodes count up, and every owner and time is zero.
#[derive(Default)]
struct Cpio {
    bytes: Vec<u8>,
    count: usize,
}

impl Cpio {
    fn add(&mut self, name: &str, mode: usize, (major, minor): (usize, usize), content: &[u8]) {
        self.count += 1;
        let (size, name_size) = (content.len(), name.len() + 1);
        let fields = [self.count, mode, 0, 0, 1, 0, size, 0, 0, major, minor, name_size, 0];
        let header = String::from_iter(fields.map(|field| format!("{field:08x}")));
        for part in [format!("070701{header}{name}\0").as_bytes(), content] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
