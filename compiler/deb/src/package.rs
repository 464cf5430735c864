use std::io::{self, Read};

use crate::decompress;

/// The two tar archives in a `.deb`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    Control,
    Data,
}

/// Streams the control archive and then the data archive, decompressed, to `visit`.
pub fn read_members(
    deb: impl Read,
    mut visit: impl FnMut(Member, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut archive = ar::Archive::new(deb);
    for (member, prefix) in [(Member::Control, "control.tar"), (Member::Data, "data.tar")] {
        loop {
            let missing = || io::Error::new(io::ErrorKind::InvalidData, format!("no {prefix}"));
            let entry = archive.next_entry().ok_or_else(missing)??;
            let name = String::from_utf8_lossy(entry.header().identifier()).into_owned();
            if name.starts_with(prefix) {
                visit(member, &mut decompress(&name, entry)?)?;
                break;
            }
        }
    }
    Ok(())
}
