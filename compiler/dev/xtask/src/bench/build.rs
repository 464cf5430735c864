//! Building the toolchain image, beside mmdebstrap with umoci, and buildah.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use super::toolchain::Deb;
use super::{
    ROUNDS, SHORT_ROUNDS, Toolchain, in_turns, output, peak_memory, race, report, report_size,
    shell, timed,
};
use crate::{Result, succeed};

const PEER: &str = "mmdebstrap, then umoci";
/// One for each round, so that no round finds an earlier one's image.
const ADDED: [&str; ROUNDS] = ["tree", "bc", "zip"];

/// apt's own user may not be able to read the mirror.
const BOOTSTRAP: &str = r#"mmdebstrap --quiet --variant=essential --aptopt='APT::Sandbox::User "root"' \
    --include="$PACKAGES" '' rootfs.tar "deb [trusted=yes] copy://$PWD/../mirror ./"
    umoci init --layout oci; umoci new --image oci:peer; umoci raw add-layer --image oci:peer rootfs.tar"#;
const BUILDAH: &str = r#"b() { buildah --root "$PWD/storage" "$@"; }; c=$(b from -q oci:oci:peer)
    b run --isolation chroot -v "$PWD/../mirror:/mirror:ro" $c sh -ec "rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] copy:///mirror ./' > /etc/apt/sources.list; apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $PACKAGES; apt-get clean"
    rm -rf built; b commit -q --rm --disable-compression=false $c oci:built"#;

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let all = toolchain.repository("added", 0, &format!("image {{ apt {} }}", ADDED.join(" ")))?;
    succeed(&mut toolchain.envc_in(&all, "build"))?;
    write_mirror(&toolchain.packages(&all)?, &toolchain.fresh("mirror")?)?;
    let project = &toolchain.project;
    let names = Vec::from_iter(toolchain.packages(project)?.into_iter().map(|deb| deb.name));
    let base = toolchain.fresh("base")?;
    succeed(shell(BOOTSTRAP, &base).env("PACKAGES", "apt"))?;

    let cold = "build --out ../out --offline --no-cache";
    let (envc, bootstrap) = (|| toolchain.time(project, cold), || peer(toolchain, &names));
    let buildah =
        || timed(|| output(shell(BUILDAH, &base).env("PACKAGES", names.join(" "))).map(drop));
    succeed(shell("buildah --root storage pull -q oci:oci:peer", &base).stdout(Stdio::null()))?;
    let [ours, theirs, on_base] = in_turns(ROUNDS, [&envc, &bootstrap, &buildah])?;
    let work = format!("Cold build of {} packages", names.len());
    report(&work, ours, PEER, theirs);
    report(&work, ours, "buildah, on a ready base", on_base);
    println!("| Its memory | {:.0} MB | | | |", peak_memory(&toolchain.envc(cold))?);
    let first = blobs(&toolchain.folder.join("out/toolchain.oci"));
    let theirs = blobs(&toolchain.folder.join("peer/oci"));
    report_size("Its image", first.values().sum(), PEER, theirs.values().sum());
    let unchanged = || toolchain.time(project, "build --out ../out --offline");
    let layers = toolchain.folder.join("out/toolchain.oci/blobs/sha256");
    let hashing = || timed(|| output(&mut shell("openssl sha256 *", &layers)).map(drop));
    race("Unchanged build", &unchanged, "`openssl sha256` of its layers", &hashing, SHORT_ROUNDS)?;

    let (round, most_new) = (Cell::new(0), Cell::new(0.0_f64));
    let with_one_more = || {
        let project =
            toolchain.repository("added", 0, &format!("image {{ apt {} }}", ADDED[round.get()]))?;
        succeed(&mut toolchain.envc_in(&project, "lock"))?;
        // Only the first image is in the store, whatever earlier runs have built.
        _ = fs::remove_dir_all(toolchain.folder.join("store/v1/records"));
        succeed(&mut toolchain.envc("build --offline"))?;
        let seconds = toolchain.time(&project, "build --out out --offline")?;
        let all = blobs(&project.join("out/toolchain.oci"));
        let new = all.into_iter().filter(|(name, _)| !first.contains_key(name));
        most_new.set(most_new.get().max(new.map(|(_, size)| size).sum()));
        Ok(seconds)
    };
    let again =
        || peer(toolchain, &[&names[..], &[ADDED[round.replace(round.get() + 1)].into()]].concat());
    race("The same with one more package", &with_one_more, PEER, &again, ROUNDS)?;
    report_size("Its new layers, at most", most_new.get(), "The whole image", first.values().sum());
    Ok(())
}

fn write_mirror(packages: &[Deb], folder: &Path) -> Result {
    let mut index = String::new();
    for Deb { name, file, hash } in packages {
        let size = fs::copy(file, folder.join(format!("{name}.deb")))?;
        index += &output(Command::new("dpkg-deb").arg("--field").arg(file))?;
        index += &format!("Filename: {name}.deb\nSize: {size}\nSHA256: {hash}\n\n");
    }
    Ok(fs::write(folder.join("Packages"), index)?)
}

fn peer(toolchain: &Toolchain, packages: &[String]) -> Result<f64> {
    let folder = toolchain.fresh("peer")?;
    let seconds = timed(|| succeed(shell(BOOTSTRAP, &folder).env("PACKAGES", packages.join(","))))?;
    let status = output(&mut shell("tar -xOf rootfs.tar ./var/lib/dpkg/status", &folder))?;
    let (theirs, ours) = (status.matches("Status: install ok installed").count(), packages.len());
    if theirs != ours {
        return Err(format!("the peer installed {theirs} packages, and envc {ours}").into());
    }
    Ok(seconds)
}

/// Each one's size in megabytes.
fn blobs(layout: &Path) -> BTreeMap<OsString, f64> {
    let blobs = fs::read_dir(layout.join("blobs/sha256")).into_iter().flatten().flatten();
    blobs
        .filter_map(|blob| Some((blob.file_name(), blob.metadata().ok()?.len() as f64 / 1e6)))
        .collect()
}
