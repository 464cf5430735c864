//! gzip whose bytes depend on nothing but the input.
//!
//! The input is cut into blocks of a fixed size, and each is deflated on its own in one call. So
//! neither the thread count nor the sizes of writes can change the result.

use std::io::{self, Write};

use libdeflater::{CompressionLvl, Compressor};
use rayon::prelude::*;
use zlib_rs::crc32::crc32;
use zlib_rs::{Deflate, DeflateFlush};

const BLOCK: usize = 1 << 20;
/// No name, no time, and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

/// It decides digests, so a lock keeps the one that it was made with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deflater {
    /// One gzip member, at level 3.
    Zlib,
    /// A member for each block, at level 1. It is twice as quick, for 2% more bytes.
    Libdeflate,
}

impl Deflater {
    pub(super) fn of(lock_format: u64) -> Self {
        if lock_format == 1 { Self::Zlib } else { Self::Libdeflate }
    }
}

pub(super) struct Gzip<W> {
    deflater: Deflater,
    out: W,
    waiting: Vec<u8>,
    batch: usize,
    crc: u32,
    length: u32,
}

impl<W: Write> Gzip<W> {
    pub(super) fn new(mut out: W, deflater: Deflater) -> io::Result<Self> {
        if deflater == Deflater::Zlib {
            out.write_all(&HEADER)?;
        }
        let batch = BLOCK * (2 * rayon::current_num_threads()).min(8);
        Ok(Self { deflater, out, waiting: Vec::with_capacity(batch), batch, crc: 0, length: 0 })
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.compress_waiting()?;
        if self.deflater == Deflater::Zlib {
            self.out
                .write_all(&[&EMPTY_LAST_BLOCK[..], &trailer(self.crc, self.length)].concat())?;
        }
        Ok(self.out)
    }

    fn compress_waiting(&mut self) -> io::Result<()> {
        let compress = match self.deflater {
            Deflater::Libdeflate => member,
            Deflater::Zlib => {
                self.crc = crc32(self.crc, &self.waiting);
                self.length = self.length.wrapping_add(self.waiting.len() as u32);
                deflate
            }
        };
        for block in self.waiting.par_chunks(BLOCK).map(compress).collect::<Vec<_>>() {
            self.out.write_all(&block?)?;
        }
        self.waiting.clear();
        Ok(())
    }
}

fn trailer(crc: u32, length: u32) -> Vec<u8> {
    [crc, length].map(u32::to_le_bytes).concat()
}

fn member(block: &[u8]) -> io::Result<Vec<u8>> {
    let level = CompressionLvl::new(1).map_err(|_| io::ErrorKind::Unsupported)?;
    let mut compressor = Compressor::new(level);
    let mut out = vec![0; HEADER.len() + compressor.deflate_compress_bound(block.len())];
    let (header, rest) = out.split_at_mut(HEADER.len());
    header.copy_from_slice(&HEADER);
    let size = compressor.deflate_compress(block, rest).map_err(io::Error::other)?;
    out.truncate(HEADER.len() + size);
    out.extend(trailer(crc32(0, block), block.len() as u32));
    Ok(out)
}

/// The sync flush ends the block on a byte, so that the next can follow it.
fn deflate(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = vec![0; zlib_rs::compress_bound(block.len()) + 64];
    let mut stream = Deflate::new(3, false, 15);
    let status = stream.compress(block, &mut out, DeflateFlush::SyncFlush);
    if status.is_err()
        || stream.total_in() != block.len() as u64
        || stream.total_out() == out.len() as u64
    {
        return Err(io::Error::other("the compressor did not finish a block"));
    }
    out.truncate(stream.total_out() as usize);
    Ok(out)
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.batch - self.waiting.len());
        self.waiting.extend(&bytes[..taken]);
        if self.waiting.len() == self.batch {
            self.compress_waiting()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use envc_store::Digest;

    use super::*;

    /// Ten megabytes: words, with a stretch of noise that cannot be compressed.
    fn sample() -> Vec<u8> {
        let (mut state, mut bytes) = (1_u64, Vec::new());
        while bytes.len() < 10_000_000 {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            match bytes.len() / BLOCK {
                3 | 4 => bytes.extend((state >> 32).to_le_bytes().into_iter().take(4)),
                _ => bytes.extend(format!("word{} ", state >> 55).bytes()),
            }
        }
        bytes
    }

    #[test]
    fn threads_and_write_sizes_do_not_change_the_bytes() {
        same_bytes(1, "f6f176d4d067ef350266f5e8d8b6ce8ac2b3d79384b63b5c8f028d1aacea5aa5");
        same_bytes(2, "be220add62e4a138013f98ba12464c5112d979669e89cc49b7f935dc5bbb9cf4");
    }

    fn same_bytes(lock_format: u64, digest: &str) {
        let input = sample();
        for (threads, write_size) in [(1, 4093), (8, 4093), (8, 3 * BLOCK + 1), (3, usize::MAX)] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let output = pool.install(|| {
                let mut gzip = Gzip::new(Vec::new(), Deflater::of(lock_format)).unwrap();
                input.chunks(write_size).for_each(|chunk| gzip.write_all(chunk).unwrap());
                gzip.finish().unwrap()
            });
            assert_eq!(Digest::of(&output).hex(), digest);
            let mut restored = Vec::new();
            flate2::read::MultiGzDecoder::new(&output[..]).read_to_end(&mut restored).unwrap();
            assert!(restored == input);
        }
    }
}
