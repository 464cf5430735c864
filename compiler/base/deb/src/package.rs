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
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let mut archive = ar::Archive::new(deb);
    let mut format = Vec::new();
    if let Some(entry) = archive.next_entry() {
        entry?.take(2).read_to_end(&mut format)?;
    }
    if format != b"2." {
        return Err(invalid("it is not in version 2 of the deb format".into()));
    }
    for (member, prefix) in [(Member::Control, "control.tar"), (Member::Data, "data.tar")] {
        loop {
            let entry = archive.next_entry().ok_or_else(|| invalid(format!("no {prefix}")))??;
            let name = String::from_utf8_lossy(entry.header().identifier()).into_owned();
            if name.starts_with(prefix) {
                visit(member, &mut decompress(&name, entry)?)?;
                break;
            }
            // An underscore marks the members that a reader may pass over.
            if !name.starts_with('_') {
                return Err(invalid(format!("it has {name:?} where {prefix} belongs")));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_read(format: &str, extra: &str) -> bool {
        let mut deb = ar::Builder::new(Vec::new());
        for name in ["debian-binary", "control.tar", extra, "data.tar"] {
            let header = ar::Header::new(name.into(), format.len() as u64);
            deb.append(&header, format.as_bytes()).unwrap();
        }
        read_members(deb.into_inner().unwrap().as_slice(), |_, _| Ok(())).is_ok()
    }

    #[test]
    fn refuses_another_format_and_members_that_must_be_understood() {
        assert!(is_read("2.1\nmore\n", "_signature"));
        assert!(!is_read("3.0\n", "_signature"));
        assert!(!is_read("2.0\n", "unknown"));
    }
}
