//! A FAT32 file system that holds one file in `\EFI\BOOT`, which is all that firmware looks for.
//! The `fatfs` crate gives `.` and `..` long names, which fsck rejects.

use crate::fill;

/// A cluster is one sector.
const SECTOR: usize = 512;
const RESERVED: usize = 32;
/// With fewer than 65,525 clusters it would be FAT16.
const SMALLEST: usize = 40 << 20;
const END_OF_CHAIN: u32 = 0x0fff_ffff;
const FOLDER: u8 = 0x10;
const ROOT: usize = 2;

/// `name` is in the 8.3 form, padded to 11 bytes. `start` is the partition's first sector.
pub(crate) fn system_partition(name: &[u8; 11], file: &[u8], id: u32, start: u32) -> Vec<u8> {
    let size = (file.len() + file.len() / 32 + (1 << 20)).next_multiple_of(1 << 20).max(SMALLEST);
    let sectors = size / SECTOR;
    let table_sectors = (sectors * 4).div_ceil(SECTOR);
    let data = RESERVED + 2 * table_sectors;
    let (efi, boot, first) = (ROOT + 1, ROOT + 2, ROOT + 3);
    let end = first + file.len().div_ceil(SECTOR);
    let word = |number: usize| (number as u32).to_le_bytes();

    let mut head = [0; 2 * SECTOR];
    fill(
        &mut head,
        &[
            (0, b"\xeb\x58\x90envc    "),
            (11, &[0, 2, 1, RESERVED as u8, 0, 2]),
            (21, &[0xf8, 0, 0, 32, 0, 64, 0]),
            (28, &start.to_le_bytes()),
            (32, &word(sectors)),
            (36, &word(table_sectors)),
            (44, &[ROOT as u8, 0, 0, 0, 1, 0, 6, 0]),
            (64, &[0x80, 0, 0x29]),
            (67, &id.to_le_bytes()),
            (71, b"NO NAME    FAT32   "),
            (510, b"\x55\xaaRRaA"),
            (SECTOR + 484, b"rrAa"),
            (SECTOR + 488, [word(sectors - data - (end - ROOT)), word(end)].as_flattened()),
            (SECTOR + 510, b"\x55\xaa"),
        ],
    );
    let link = |cluster: usize| match cluster {
        0 => 0x0fff_fff8,
        _ if cluster < first || cluster + 1 == end => END_OF_CHAIN,
        _ => cluster as u32 + 1,
    };
    let table = Vec::from_iter((0..end).flat_map(|cluster| link(cluster).to_le_bytes()));
    let folder = |own, parent, child| {
        [entry(b".          ", FOLDER, own, 0), entry(b"..         ", FOLDER, parent, 0), child]
    };
    let at = |cluster: usize| (data + cluster - ROOT) * SECTOR;

    let mut bytes = vec![0; size];
    fill(
        &mut bytes,
        &[
            (0, &head),
            (6 * SECTOR, &head),
            (RESERVED * SECTOR, &table),
            ((RESERVED + table_sectors) * SECTOR, &table),
            (at(ROOT), &entry(b"EFI        ", FOLDER, efi, 0)),
            (at(efi), folder(efi, 0, entry(b"BOOT       ", FOLDER, boot, 0)).as_flattened()),
            (at(boot), folder(boot, efi, entry(name, 0, first, file.len())).as_flattened()),
            (at(first), file),
        ],
    );
    bytes
}

fn entry(name: &[u8; 11], attributes: u8, cluster: usize, size: usize) -> [u8; 32] {
    let (mut entry, cluster) = ([0; 32], (cluster as u32).to_le_bytes());
    let start_of_2000 = &(20 << 9 | 1 << 5 | 1_u16).to_le_bytes();
    fill(
        &mut entry,
        &[
            (0, name),
            (11, &[attributes]),
            (20, &cluster[2..]),
            (24, start_of_2000),
            (26, &cluster[..2]),
            (28, &(size as u32).to_le_bytes()),
        ],
    );
    entry
}
