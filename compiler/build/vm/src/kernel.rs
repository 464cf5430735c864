//! The forms in which loaders take a kernel.

use std::io;

use crate::{fill, invalid, number};

const SECTION_HEADER: usize = 40;

pub fn command_line(architecture: &str) -> String {
    let console = if architecture == "arm64" { "ttyAMA0" } else { "ttyS0" };
    format!("console={console} quiet panic=-1")
}

/// The ELF file in an x86 `bzImage`. An arm64 `Image` is not compressed in the first place.
pub fn uncompressed_kernel(kernel: &[u8]) -> io::Result<Vec<u8>> {
    if kernel.get(0x38..0x3c) == Some(b"ARM\x64") {
        return Ok(kernel.into());
    }
    let payload = || {
        kernel.get(0x202..0x206).filter(|magic| *magic == b"HdrS")?;
        let start = (number(kernel, 0x1f1, 1)? + 1) * 512 + number(kernel, 0x248, 4)?;
        // Its last four bytes are its size.
        let (payload, size) =
            kernel.get(start..)?.get(..number(kernel, 0x24c, 4)?)?.split_last_chunk()?;
        let kind = match payload {
            [0x28, 0xb5, 0x2f, 0xfd, ..] => ".zst",
            [0xfd, b'7', b'z', b'X', b'Z', ..] => ".xz",
            _ => return None,
        };
        Some((kind, payload, u32::from_le_bytes(*size)))
    };
    let (kind, payload, size) = payload().ok_or_else(|| invalid("its format is unknown"))?;
    envc_store::read_start(envc_deb::decompress(kind, payload)?, size.into())
}

/// A unified kernel image: the stub's PE file, with one more section for each part.
pub(crate) fn unified(stub: &[u8], parts: &[(&str, &[u8])]) -> Option<Vec<u8>> {
    let header = number(stub, 0x3c, 4)? + 4;
    let (optional, count) = (header + 20, number(stub, header + 2, 2)?);
    let table = optional + number(stub, header + 16, 2)?;
    let (in_memory, in_file) = (number(stub, optional + 32, 4)?, number(stub, optional + 36, 4)?);
    let room = number(stub, optional + 60, 4)?.min(stub.len());
    if table + (count + parts.len()) * SECTION_HEADER > room || table < optional + 68 {
        return None;
    }
    let (mut image, mut end) = (stub.to_vec(), number(stub, optional + 56, 4)?);
    let word = |number: usize| (number as u32).to_le_bytes();
    for (index, (name, content)) in parts.iter().enumerate() {
        let address = end.checked_next_multiple_of(in_memory)?;
        let start = image.len().checked_next_multiple_of(in_file)?;
        let size = content.len().next_multiple_of(in_file);
        image.resize(start + size, 0);
        fill(&mut image, &[(start, content)]);
        let readable_data = 0x4000_0040;
        let place = [content.len(), address, size, start].map(word);
        fill(
            &mut image[table + (count + index) * SECTION_HEADER..],
            &[(0, name.as_bytes()), (8, place.as_flattened()), (36, &word(readable_data))],
        );
        end = (address + content.len()).next_multiple_of(in_memory);
    }
    let (count, no_checksum) = (((count + parts.len()) as u16).to_le_bytes(), word(0));
    fill(
        &mut image,
        &[(header + 2, &count), (optional + 56, &word(end)), (optional + 64, &no_checksum)],
    );
    Some(image)
}
