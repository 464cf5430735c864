//! Java's store of trusted certificates. Java's own tools date each entry by the clock.

use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use sha1::{Digest, Sha1};

/// The magic number and version of the JKS format.
const HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
const DEFAULT_PASSWORD: &str = "changeit";

/// A store of the certificates in `pem`, which every JDK reads without a password.
pub fn trusting(pem: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let entry = |(number, certificate): (usize, Vec<u8>)| {
        let (alias, date, kind) = (text(&format!("{number:05}")), [0; 8], text("X.509"));
        let length = (certificate.len() as u32).to_be_bytes();
        [&TRUSTED_CERTIFICATE[..], &alias, &date, &kind, &length, &certificate].concat()
    };
    let entries = Vec::from_iter(certificates(pem).enumerate().map(entry));
    let body = [&HEADER[..], &(entries.len() as u32).to_be_bytes(), &entries.concat()].concat();
    [&body[..], &checksum(&body)].concat()
}

/// Each in DER. One that is damaged is left out, so that the rest still count.
pub fn certificates(pem: &str) -> impl Iterator<Item = Vec<u8>> {
    let parts = pem.split_inclusive("-----END CERTIFICATE-----");
    parts.filter_map(|part| Some(CertificateDer::from_pem_slice(part.as_bytes()).ok()?.to_vec()))
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_has_each_certificate_that_is_whole() {
        let pem =
            |text| format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
        let store = trusting(&["b25l", "!", "dHdv"].map(pem).concat());
        assert_eq!(store[8..12], [0, 0, 0, 2]);
        assert!(store[..store.len() - 20].ends_with(b"X.509\0\0\0\x03two"));
        assert_eq!(undated(&store), Some(store.clone()));
    }
}
