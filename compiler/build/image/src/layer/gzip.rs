//! gzip whose bytes depend on nothing but the input.
//!
//! The input is cut into blocks of a fixed size, and each is deflated on its own in one call. So
//! neither the thread count nor the sizes of writes can change the result.

use std::io::{self, Write};

use rayon::prelude::*;
use zlib_rs::{Deflate, DeflateFlush};

const BLOCK: usize = 1 << 20;
const LEVEL: i32 = 3;
/// No name, no time, and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

pub(super) struct Gzip<W> {
    out: W,
    waiting: Vec<u8>,
    batch: usize,
    crc: u32,
    length: u32,
}

impl<W: Write> Gzip<W> {
    pub(super) fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        let batch = BLOCK * (2 * rayon::current_num_threads()).min(8);
        Ok(Self { out, waiting: Vec::with_capacity(batch), batch, crc: 0, length: 0 })
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.compress_waiting()?;
        self.out.write_all(
            &[&EMPTY_LAST_BLOCK[..], &self.crc.to_le_bytes(), &self.length.to_le_bytes()].concat(),
        )?;
        Ok(self.out)
    }

    fn compress_waiting(&mut self) -> io::Result<()> {
        self.crc = zlib_rs::crc32::crc32(self.crc, &self.waiting);
        self.length = self.length.wrapping_add(self.waiting.len() as u32);
        for block in self.waiting.par_chunks(BLOCK).map(deflate).collect::<Vec<_>>() {
            self.out.write_all(&block?)?;
        }
        self.waiting.clear();
        Ok(())
    }
}

/// The sync flush ends the block on a byte, so that the next can follow it.
fn deflate(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = vec![0; zlib_rs::compress_bound(block.len()) + 64];
    let mut stream = Deflate::new(LEVEL, false, 15);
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
        let input = sample();
        for (threads, write_size) in [(1, 4093), (8, 4093), (8, 3 * BLOCK + 1), (3, usize::MAX)] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let output = pool.install(|| {
                let mut gzip = Gzip::new(Vec::new()).unwrap();
                input.chunks(write_size).for_each(|chunk| gzip.write_all(chunk).unwrap());
                gzip.finish().unwrap()
            });
            assert_eq!(
                Digest::of(&output).hex(),
                "f6f176d4d067ef350266f5e8d8b6ce8ac2b3d79384b63b5c8f028d1aacea5aa5"
            );
            let mut restored = Vec::new();
            flate2::read::GzDecoder::new(&output[..]).read_to_end(&mut restored).unwrap();
            assert!(restored == input);
        }
    }
}
