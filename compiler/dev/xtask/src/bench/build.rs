//! Building the toolchain image, beside mmdebstrap with umoci, and buildah.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::toolchain::Deb;
use super::{
    ROUNDS, SHORT_ROUNDS, Toolchain, container_shell, median, output, race, report, report_size,
    shell, time_and_memory, timed,
};
use crate::{Result, succeed};

const PEER: &str = "mmdebstrap, then umoci";
/// One for each round.
const ADDED: [&str; ROUNDS] = ["tree", "bc", "zip"];

/// apt's own user may not be able to read the mirror.
const BOOTSTRAP: &str = r#"mmdebstrap --quiet --variant=essential --aptopt='APT::Sandbox::User "root"' \
    --include="$PACKAGES" '' rootfs.tar "deb [trusted=yes] copy://$PWD/../mirror ./"
    umoci init --layout oci; umoci new --image oci:peer; umoci raw add-layer --image oci:peer rootfs.tar"#;
const BUILDAH: &str = r#"c=$(b from -q oci:oci:peer)
    b run --isolation chroot -v "$PWD/../mirror:/mirror:ro" $c sh -ec "rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] copy:///mirror ./' > /etc/apt/sources.list; apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $PACKAGES; apt-get clean"
    rm -rf built; b commit -q --rm --disable-compression=false $c oci:built"#;
const PODMAN: &str = r#"podman --root "$PWD/podman" --runtime runc --cgroup-manager cgroupfs run -q --rm \
    --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 oci:oci:peer true"#;
const BUILD: &str = "build --out ../cold/out --offline";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let all = toolchain.repository("added", 0, &format!("image {{ apt {} }}", ADDED.join(" ")))?;
    succeed(&mut toolchain.envc_in(&all, "build"))?;
    let mut downloads = toolchain.packages(&all)?;
    downloads.extend(toolchain.packages(&toolchain.project)?);
    downloads.sort_by(|a, b| a.hash.cmp(&b.hash));
    downloads.dedup_by(|a, b| a.hash == b.hash);
    write_mirror(&downloads, &toolchain.fresh("mirror")?)?;
    let names = toolchain.packages(&toolchain.project)?;
    let names = Vec::from_iter(names.into_iter().map(|deb| deb.name));

    let mut rounds = Vec::new();
    for added in ADDED {
        rounds.push(Round::run(toolchain, &downloads, &names, added)?);
    }
    let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
    let (cold, bootstrap) = (of(|it| it.cold), of(|it| it.bootstrap));
    let work = format!("Cold build of {} packages", names.len());
    report(&work, cold, PEER, bootstrap);
    report(&work, cold, "buildah, on a ready base, once", buildah(toolchain, &names)?);
    println!("| Its memory | {:.0} MB | | | |", of(|it| it.memory));
    let (size, theirs) = (of(|it| it.size), blobs(&toolchain.folder.join("peer/oci")));
    report_size("Its image", size, PEER, theirs.values().sum());
    // The peer starts afresh whatever has changed, so its time with one package fewer favours it.
    let peer = format!("{PEER}, without that package");
    report("The same with one more package", of(|it| it.one_more), &peer, bootstrap);
    let most_new = rounds.iter().map(|it| it.new_size).fold(0.0, f64::max);
    report_size("Its new layers, at most", most_new, "The whole image", size);
    let (peer, theirs) = (format!("{PEER}, then `podman run`"), of(|it| it.bootstrap + it.podman));
    report("From downloads to a task that runs `true`", of(|it| it.task), &peer, theirs);

    let unchanged = || toolchain.time(&toolchain.project, "build --out ../out --offline");
    unchanged()?;
    let layers = toolchain.folder.join("out/toolchain.oci/blobs/sha256");
    let hashing = || timed(|| output(&mut shell("openssl sha256 *", &layers)).map(drop));
    race("Unchanged build", &unchanged, "`openssl sha256` of its layers", &hashing, SHORT_ROUNDS)
}

/// Times are in seconds, and sizes in megabytes.
struct Round {
    cold: f64,
    memory: f64,
    size: f64,
    one_more: f64,
    new_size: f64,
    task: f64,
    bootstrap: f64,
    podman: f64,
}

impl Round {
    fn run(
        toolchain: &Toolchain,
        downloads: &[Deb],
        names: &[String],
        added: &str,
    ) -> Result<Self> {
        let larger = toolchain.repository("added", 0, &format!("image {{ apt {added} }}"))?;
        succeed(&mut toolchain.envc_in(&larger, "lock"))?;
        let project = toolchain.repository("growing", 0, "")?;
        let layout = toolchain.folder.join("cold/out/toolchain.oci");
        toolchain.only_downloads(downloads)?;
        let [cold, memory] = time_and_memory(&toolchain.cold(&project, BUILD))?;
        let first = blobs(&layout);

        for file in ["envc.kdl", "envc.lock"] {
            fs::copy(larger.join(file), project.join(file))?;
        }
        let one_more = timed(|| succeed(&mut toolchain.cold(&project, BUILD)))?;
        let new = blobs(&layout).into_iter().filter(|(name, _)| !first.contains_key(name));
        let (size, new_size) = (first.values().sum(), new.map(|(_, size)| size).sum());

        let bootstrap = peer(toolchain, names)?;
        let podman =
            timed(|| succeed(&mut container_shell(PODMAN, &toolchain.folder.join("peer"))))?;

        toolchain.only_downloads(downloads)?;
        let task = timed(|| succeed(&mut toolchain.cold(&toolchain.project, "run -- true")))?;
        Ok(Self { cold, memory, size, one_more, new_size, task, bootstrap, podman })
    }
}

fn buildah(toolchain: &Toolchain, packages: &[String]) -> Result<f64> {
    let base = toolchain.fresh("base")?;
    succeed(shell(BOOTSTRAP, &base).env("PACKAGES", "apt"))?;
    output(&mut container_shell("b pull -q oci:oci:peer", &base))?;
    timed(|| output(container_shell(BUILDAH, &base).env("PACKAGES", packages.join(" "))).map(drop))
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
