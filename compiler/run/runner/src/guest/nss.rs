//! A read-only certificate database for NSS, which is where Chromium looks for authorities.
//!
//! It is an SQLite file with one table of two rows. That is written here by hand, as
//! <https://www.sqlite.org/fileformat2.html> describes, to keep SQLite's C code out of envc.

use sha1::{Digest, Sha1};

pub(super) const DATABASE: &str = "cert9.db";
const PAGE: usize = 4096;
/// A larger row would need another page.
const LARGEST_ROW: usize = PAGE / 2;

/// Values from PKCS #11, and NSS's additions to it.
const CERTIFICATE: [u8; 4] = 1_u32.to_be_bytes();
const X_509: [u8; 4] = [0; 4];
const TRUST: [u8; 4] = 0xce53_4353_u32.to_be_bytes();
const MAY_ISSUE: [u8; 4] = 0xce53_4352_u32.to_be_bytes();
const MUST_VERIFY: [u8; 4] = 0xce53_4353_u32.to_be_bytes();

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Small(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// A `pkcs11.txt` that adds the database in `folder` to the user's own, which stays writable.
pub(super) fn module_list(folder: &str) -> String {
    let parameters = format!("configdir='sql:{folder}' flags=readOnly,noKeyDB,noModDB");
    format!("library=libsoftokn3.so\nname=envc\nparameters={parameters}\n\n")
}

/// It trusts `certificate`, which is in DER, to sign for servers. `None` if that is malformed.
pub(super) fn database(certificate: &[u8]) -> Option<Vec<u8>> {
    use Value::{Blob, Null, Small, Text};
    let fields = sequence(sequence(certificate)?.first()?)?;
    let [_version, serial, _algorithm, issuer, _validity, subject, ..] = &fields[..] else {
        return None;
    };
    let hash: [u8; 20] = Sha1::digest(certificate).into();
    // Each column is named after an attribute's number. The rows are the certificate and its trust.
    let columns: &[(&str, [Value; 2])] = &[
        ("id", [Small(1), Small(2)]),
        ("a0", [Blob(&CERTIFICATE), Blob(&TRUST)]), // Class
        ("a1", [Blob(&[1]); 2]),                    // Is stored
        ("a2", [Blob(&[0]); 2]),                    // Is private
        ("a3", [Blob(b"envc"); 2]),                 // Label
        ("a11", [Blob(certificate), Null]),
        ("a80", [Blob(&X_509), Null]),
        ("a81", [Blob(issuer); 2]),
        ("a82", [Blob(serial); 2]),
        ("a101", [Blob(subject), Null]),
        ("a102", [Blob(b"envc"), Null]),           // Key id
        ("ace534352", [Null; 2]),                  // Email address
        ("ace536358", [Null, Blob(&MAY_ISSUE)]),   // For servers
        ("ace536359", [Null, Blob(&MUST_VERIFY)]), // For clients
        ("ace53635a", [Null, Blob(&MUST_VERIFY)]), // For code
        ("ace53635b", [Null, Blob(&MUST_VERIFY)]), // For email
        ("ace536360", [Null, Blob(&[0])]),         // May step up
        ("ace5363b4", [Null, Blob(&hash)]),
    ];
    let names = Vec::from_iter(columns.iter().map(|(name, _)| *name)).join(", ");
    let (name, statement) = (Text("nssPublic"), format!("CREATE TABLE nssPublic ({names})"));
    let schema = row(&[Text("table"), name, name, Small(2), Text(&statement)])?;
    let object = |at: usize| row(&Vec::from_iter(columns.iter().map(|(_, values)| values[at])));
    Some([page(&file_header(), &[schema])?, page(&[], &[object(0)?, object(1)?])?].concat())
}

/// The members of a DER sequence, each with its tag and length.
fn sequence(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |all| all.collect_sequence_of(|member| member.read_der())).ok()
}

/// For two pages, text in UTF-8, and no journal.
fn file_header() -> Vec<u8> {
    let mut header = b"SQLite format 3\0".to_vec();
    header.extend((PAGE as u16).to_be_bytes());
    header.extend([1, 1, 0, 64, 32, 32]);
    let words: [u32; 19] = [1, 2, 0, 0, 1, 4, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
    header.extend(words.into_iter().flat_map(u32::to_be_bytes));
    header
}

/// A leaf of a table: `before`, a header, each row's place, and the rows from the end backwards.
fn page(before: &[u8], rows: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (mut places, mut cells) = (Vec::<u8>::new(), Vec::<u8>::new());
    for (number, row) in (1..).zip(rows) {
        cells = [varint(row.len()), varint(number), row.clone(), cells].concat();
        places.extend((PAGE.checked_sub(cells.len())? as u16).to_be_bytes());
    }
    let [count, start] = [rows.len(), PAGE - cells.len()].map(|it| (it as u16).to_be_bytes());
    let head = [before, &[0x0d, 0, 0], &count, &start, &[0], &places].concat();
    let gap = vec![0; PAGE.checked_sub(head.len() + cells.len())?];
    Some([head, gap, cells].concat())
}

/// The type of each value, and then their bytes.
fn row(values: &[Value]) -> Option<Vec<u8>> {
    let (mut types, mut body) = (Vec::<u8>::new(), Vec::<u8>::new());
    for value in values {
        let (kind, bytes): (usize, &[u8]) = match value {
            Value::Null => (0, &[]),
            Value::Small(number) => (1, std::slice::from_ref(number)),
            Value::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
            Value::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
        };
        types.extend(varint(kind));
        body.extend(bytes);
    }
    (body.len() <= LARGEST_ROW).then(|| [varint(types.len() + 1), types, body].concat())
}

/// For a number of up to 14 bits.
fn varint(number: usize) -> Vec<u8> {
    match number {
        ..128 => vec![number as u8],
        _ => vec![0x80 | (number >> 7) as u8, (number & 0x7f) as u8],
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    #[ignore = "needs certutil"]
    fn nss_finds_the_authority_beside_the_users_own_database() {
        let [own, added] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let authority = envc_fixtures::Authority::generate().pem;
        let certificate = envc_image::keystore::certificates(&authority).next().unwrap();
        assert_eq!(database(&certificate[1..]), None);
        fs::write(added.path().join(DATABASE), database(&certificate).unwrap()).unwrap();
        let modules = module_list(added.path().to_str().unwrap());
        fs::write(own.path().join("pkcs11.txt"), modules).unwrap();
        let script = "certutil -N -d sql:. --empty-password && certutil -L -d sql:. -h all";
        let ran = Command::new("sh").args(["-c", script]).current_dir(own.path()).output().unwrap();
        let listed = String::from_utf8(ran.stdout).unwrap();
        assert!(listed.lines().any(|it| it.contains(":envc") && it.contains(" C,,")), "{listed}");
    }
}
