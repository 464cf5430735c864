//! The formats of a VM: root file system, initramfs and disk. Each is a function of its inputs,
//! and none needs a privilege or an external program.

mod disk;
mod ext4;
mod fat;
mod initrd;
mod kernel;
mod modules;
mod packages;
mod qcow2;

use envc_store::Digest;

pub use disk::{Disk, write_disk};
pub use ext4::{read_text, write_empty, write_root};
pub use initrd::{Process, initrd};
pub use kernel::{command_line, uncompressed_kernel};
pub use packages::BootFiles;
pub use qcow2::write_qcow2;

/// Stands in for a random identifier. `purpose` tells those of one seed apart.
fn identifier(seed: Digest, purpose: &str) -> uuid::Uuid {
    let hash = Digest::of(format!("{seed} {purpose}"));
    uuid::Builder::from_random_bytes(std::array::from_fn(|at| hash.bytes()[at])).into_uuid()
}

fn invalid(message: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, message.into())
}

/// Lays fields over `bytes`, each at its offset.
fn fill(bytes: &mut [u8], fields: &[(usize, &[u8])]) {
    for (at, field) in fields {
        bytes[*at..][..field.len()].copy_from_slice(field);
    }
}

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let field = bytes.get(at..)?.get(..width)?;
    Some(field.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}
