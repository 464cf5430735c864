use std::io;

use md5::{Digest, Md5};

use crate::{ARCHITECTURE, Files, SUMMARY, TIME, VERSION, tar_gz};

/// Its file name and its bytes.
pub(crate) fn pack(files: &Files) -> io::Result<(String, Vec<u8>)> {
    let architecture = if ARCHITECTURE == "aarch64" { "arm64" } else { "amd64" };
    let kibibytes: usize = files.values().map(|bytes| bytes.len().div_ceil(1024)).sum();
    let control = format!(
        "Package: envc
Version: {VERSION}
Architecture: {architecture}
Maintainer: The envc maintainers <maintainers@envc.example>
Installed-Size: {kibibytes}
Recommends: ca-certificates, git, runc | crun, uidmap
Suggests: dbus-user-session, qemu-system
Section: devel
Priority: optional
Description: {SUMMARY}
 From one reviewed file, envc flags dangerous integrations, builds reproducible
 container and VM images, and runs each task in a disposable environment.
"
    );
    let sum = |(path, bytes)| format!("{}  usr/{path}\n", hex::encode(Md5::digest(bytes)));
    let control = Files::from([
        ("control".into(), control.into()),
        ("md5sums".into(), String::from_iter(files.iter().map(sum)).into()),
        ("postinst".into(), include_bytes!("../files/postinst").into()),
        ("prerm".into(), include_bytes!("../files/prerm").into()),
    ]);

    let mut deb = ar::Builder::new(Vec::new());
    for (name, bytes) in [
        ("debian-binary", b"2.0\n".into()),
        ("control.tar.gz", tar_gz("", &control)?),
        ("data.tar.gz", tar_gz("usr/", files)?),
    ] {
        let mut header = ar::Header::new(name.into(), bytes.len() as u64);
        header.set_mode(0o100644);
        header.set_mtime(TIME);
        deb.append(&header, &bytes[..])?;
    }
    Ok((format!("envc_{VERSION}_{architecture}.deb"), deb.into_inner()?))
}
