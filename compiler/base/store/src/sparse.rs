use std::fs::File;
use std::io::{self, Seek, Write};

const BLOCK: usize = 4096;

/// Writes to a part of a file that holds nothing yet, and leaves holes for blocks of zeros.
pub struct Sparse<'a>(pub &'a File);

impl Write for Sparse<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_hole = |block: &[u8]| *block == [0; BLOCK];
        let starts_with_hole = bytes.chunks(BLOCK).next().is_some_and(is_hole);
        let alike = bytes.chunks(BLOCK).take_while(|block| is_hole(block) == starts_with_hole);
        let length = alike.map(<[u8]>::len).sum();
        if !starts_with_hole {
            return self.0.write(&bytes[..length]);
        }
        let end = self.0.seek(io::SeekFrom::Current(length as i64))?;
        if self.0.metadata()?.len() < end {
            self.0.set_len(end)?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
