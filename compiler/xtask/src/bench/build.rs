//! Building the toolchain image, beside mmdebstrap and umoci.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{ROUNDS, SHORT_ROUNDS, Toolchain, in_turns, output, report, timed};
use crate::{Result, succeed};

const PEER: &str = "mmdebstrap, then umoci";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let build =
        |flags| timed(|| succeed(&mut toolchain.envc(&format!("build --out ../out {flags}"))));
    let afresh = || {
        _ = fs::remove_dir_all(toolchain.folder.join("peer"));
        timed(|| peer(toolchain))
    };
    let [ours, theirs] = in_turns(ROUNDS, [&|| build("--offline --no-cache"), &afresh])?;
    check_same_packages(toolchain)?;
    report(&format!("Cold build of {} packages", toolchain.packages.len()), ours, PEER, theirs);
    let [unchanged] = in_turns(SHORT_ROUNDS, [&|| build("--offline")])?;
    report("Unchanged build", unchanged, PEER, theirs);
    let [ours, theirs] =
        ["out/toolchain.oci", "peer/oci"].map(|layout| megabytes(toolchain, layout));
    println!(
        "| Compressed image | {ours:.0} MB | {PEER} | {theirs:.0} MB | {:.2} times the size |",
        ours / theirs
    );
    Ok(())
}

fn peer(toolchain: &Toolchain) -> Result {
    let folder = toolchain.folder.join("peer");
    fs::create_dir_all(&folder)?;
    let source = format!("deb [trusted=yes] copy://{}/mirror ./", toolchain.folder.display());
    let include = format!("--include={}", toolchain.packages.join(","));
    // apt's own user may not be able to read the mirror.
    let as_root = r#"--aptopt=APT::Sandbox::User "root""#;
    for line in [
        &[
            "mmdebstrap",
            "--quiet",
            "--variant=essential",
            as_root,
            &include,
            "",
            "rootfs.tar",
            &source,
        ][..],
        &["umoci", "init", "--layout", "oci"],
        &["umoci", "new", "--image", "oci:peer"],
        &["umoci", "raw", "add-layer", "--image", "oci:peer", "rootfs.tar"],
    ] {
        succeed(Command::new(line[0]).args(&line[1..]).current_dir(&folder))?;
    }
    Ok(())
}

fn check_same_packages(toolchain: &Toolchain) -> Result {
    let mut tar = Command::new("tar");
    let status = output(
        tar.args(["-xOf", "peer/rootfs.tar", "./var/lib/dpkg/status"])
            .current_dir(&toolchain.folder),
    )?;
    let installed = status.matches("Status: install ok installed").count();
    if installed != toolchain.packages.len() {
        return Err(format!(
            "the peer installed {installed} packages, and envc {}",
            toolchain.packages.len()
        )
        .into());
    }
    Ok(())
}

fn megabytes(toolchain: &Toolchain, layout: impl AsRef<Path>) -> f64 {
    let blobs = fs::read_dir(toolchain.folder.join(layout).join("blobs/sha256"))
        .into_iter()
        .flatten()
        .flatten();
    blobs.filter_map(|blob| blob.metadata().ok()).map(|found| found.len() as f64 / 1e6).sum()
}
