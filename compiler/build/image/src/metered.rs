//! Reads a tar with a limit on its headers. The `tar` crate takes a long name or an extended
//! header of any size into memory.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

use crate::entry::invalid;

const LARGEST_HEADER: u64 = 1 << 20;

pub(crate) struct MeteredTar<R: Read> {
    archive: tar::Archive<Meter<R>>,
    end: Rc<Cell<u64>>,
}

pub(crate) struct Meter<R> {
    inner: R,
    position: u64,
    /// How far it may read before the next entry must be known.
    end: Rc<Cell<u64>>,
}

impl<R: Read> MeteredTar<R> {
    pub(crate) fn new(inner: R) -> Self {
        let end = Rc::new(Cell::new(LARGEST_HEADER));
        Self { archive: tar::Archive::new(Meter { inner, position: 0, end: end.clone() }), end }
    }

    pub(crate) fn entries(
        &mut self,
    ) -> io::Result<impl Iterator<Item = io::Result<tar::Entry<'_, Meter<R>>>>> {
        Ok(metered(self.archive.entries()?, &self.end))
    }

    /// Skips content that is not read.
    pub(crate) fn entries_with_seek(
        &mut self,
    ) -> io::Result<impl Iterator<Item = io::Result<tar::Entry<'_, Meter<R>>>>>
    where
        R: Seek,
    {
        Ok(metered(self.archive.entries_with_seek()?, &self.end))
    }
}

fn metered<'a, R: Read>(
    entries: tar::Entries<'a, R>,
    end: &Cell<u64>,
) -> impl Iterator<Item = io::Result<tar::Entry<'a, R>>> {
    entries.map(|entry| {
        let entry = entry?;
        let is_sparse = entry.header().entry_type().is_gnu_sparse();
        let stored = if is_sparse { entry.header().entry_size()? } else { entry.size() };
        end.set(entry.raw_file_position().saturating_add(stored).saturating_add(LARGEST_HEADER));
        Ok(entry)
    })
}

impl<R: Read> Read for Meter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position > self.end.get() {
            return Err(invalid("an entry has a header of more than 1 MiB".into()));
        }
        let count = self.inner.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for Meter<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to).inspect(|position| self.position = *position)
    }
}
