//! A GPT disk: an EFI system partition with the kernel, and then the root file system.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use envc_store::{Digest, Sparse};
use gpt::partition::Partition;
use gpt::partition_types::{EFI, LINUX_FS};

use crate::{fat, identifier, invalid, kernel};

const SECTOR: u64 = 512;
/// Partitions start on these, and one at each end of the disk holds a table.
const ALIGNMENT: u64 = 1 << 20;

pub struct Disk<'a> {
    pub architecture: &'a str,
    pub stub: &'a [u8],
    pub kernel: &'a [u8],
    pub initrd: &'a [u8],
    pub command_line: &'a [u8],
    pub root_size: u64,
    pub seed: Digest,
}

/// Writes all but the root file system, and leaves `out` at the place for that.
pub fn write_disk(disk: &Disk, mut out: &File) -> io::Result<()> {
    let command_line = disk.command_line.trim_ascii();
    let parts = [(".cmdline", command_line), (".initrd", disk.initrd), (".linux", disk.kernel)];
    let program = kernel::unified(disk.stub, &parts)
        .ok_or_else(|| invalid("the UEFI stub has no room for a kernel"))?;
    let name = if disk.architecture == "arm64" { b"BOOTAA64EFI" } else { b"BOOTX64 EFI" };
    let serial = identifier(disk.seed, "system file system").as_fields().0;
    let system = fat::system_partition(name, &program, serial, (ALIGNMENT / SECTOR) as u32);
    let root_start = ALIGNMENT + system.len() as u64;
    let size = (root_start + disk.root_size).next_multiple_of(ALIGNMENT) + ALIGNMENT;
    out.set_len(size)?;

    let partition = |name: &str, kind, start: u64, size: u64| Partition {
        part_type_guid: kind,
        part_guid: identifier(disk.seed, name),
        first_lba: start / SECTOR,
        last_lba: (start + size) / SECTOR - 1,
        flags: 0,
        name: name.into(),
    };
    let partitions = [
        (1, partition("boot", EFI, ALIGNMENT, system.len() as u64)),
        (2, partition("root", LINUX_FS, root_start, disk.root_size)),
    ];
    let covered = u32::try_from(size / SECTOR - 1).unwrap_or(u32::MAX);
    let guard = gpt::mbr::ProtectiveMBR::with_lb_size(covered);
    guard.overwrite_lba0(&mut out).map_err(io::Error::other)?;
    let write_tables = || {
        let config = gpt::GptConfig::new().writable(true);
        let mut tables = config.create_from_device(out, Some(identifier(disk.seed, "disk")))?;
        tables.update_partitions(partitions.into())?;
        tables.write()
    };
    write_tables().map_err(io::Error::other)?;
    out.seek(SeekFrom::Start(ALIGNMENT))?;
    Sparse(out).write_all(&system)
}
