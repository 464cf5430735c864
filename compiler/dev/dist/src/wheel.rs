use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::{ARCHITECTURE, Files, LICENCES, PROGRAM, SUMMARY, VERSION, zipped};

/// Its file name and its bytes. The program is the wheel's one script, and needs no Python.
pub(crate) fn pack(files: &Files) -> io::Result<(String, Vec<u8>)> {
    // A static program suits any C library.
    let platforms = ["manylinux_2_17", "musllinux_1_1"].map(|tag| format!("{tag}_{ARCHITECTURE}"));
    let tags = String::from_iter(platforms.iter().map(|tag| format!("Tag: py3-none-{tag}\n")));
    let wheel = format!("Wheel-Version: 1.0\nGenerator: envc\nRoot-Is-Purelib: false\n{tags}");
    let metadata = format!(
        "Metadata-Version: 2.4\nName: envc\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense-File: LICENSE\n"
    );
    let info = format!("envc-{VERSION}.dist-info");
    let members = [
        (format!("envc-{VERSION}.data/scripts/envc"), &files[PROGRAM][..]),
        (format!("{info}/licenses/LICENSE"), &files[LICENCES]),
        (format!("{info}/METADATA"), metadata.as_bytes()),
        (format!("{info}/WHEEL"), wheel.as_bytes()),
    ];
    let line = |(path, bytes): &(String, &[u8])| {
        let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
        format!("{path},sha256={hash},{}\n", bytes.len())
    };
    let record = String::from_iter(members.iter().map(line)) + &format!("{info}/RECORD,,\n");

    let members = members.into_iter().chain([(format!("{info}/RECORD"), record.as_bytes())]);
    let name = format!("envc-{VERSION}-py3-none-{}.whl", platforms.join("."));
    Ok((name, zipped(members)?))
}
