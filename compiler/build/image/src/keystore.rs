//! Java's store of trusted certificates, which dates each entry by the clock.

use sha1::{Digest, Sha1};

/// The magic number and version of the JKS format.
const HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
const DEFAULT_PASSWORD: &str = "changeit";

/// The same certificates, sorted and undated. `None` for anything but a JKS file of certificates
/// with the default password.
pub(crate) fn undated(store: &[u8]) -> Option<Vec<u8>> {
    let (body, _) = store.split_last_chunk::<20>().filter(|(body, sum)| checksum(body) == **sum)?;
    let (count, mut rest) = body.strip_prefix(&HEADER)?.split_first_chunk::<4>()?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        rest = rest.strip_prefix(&TRUSTED_CERTIFICATE)?;
        let alias = sized(&mut rest, 2)?;
        let date = rest.split_off(..8).map(|_| [0; 8])?;
        let (kind, certificate) = (sized(&mut rest, 2)?, sized(&mut rest, 4)?);
        entries.push([&TRUSTED_CERTIFICATE, alias, &date, kind, certificate].concat());
    }
    entries.sort();
    let body = [&HEADER, &count[..], &entries.concat()].concat();
    Some([&body[..], &checksum(&body)].concat())
}

/// A field with the `width` bytes that give its length.
fn sized<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest.get(..width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    rest.split_off(..width + length)
}

fn checksum(body: &[u8]) -> [u8; 20] {
    let password: Vec<_> = DEFAULT_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The format prescribes this phrase.
    Sha1::digest([&password, &b"Mighty Aphrodite"[..], body].concat()).into()
}
