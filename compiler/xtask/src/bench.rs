//! Times envc beside its peers, in turns, on the same packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::{Result, cargo, programs, succeed, workspace};

const FILES: usize = 1000;
const ROUNDS: usize = 3;
const SHORT_RUNS: usize = 21;

pub(crate) fn run() -> Result {
    let peers = [
        ("mmdebstrap", "mmdebstrap"),
        ("umoci", "umoci"),
        ("dpkg-deb", "dpkg"),
        ("podman", "podman"),
        ("runc", "runc"),
    ];
    if let [missing, ..] = programs::install(&peers)[..] {
        return Err(format!("the benchmark needs {missing}").into());
    }
    succeed(&mut cargo(&["build", "--release", "--locked"]))?;
    let bench = Bench::prepare()?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        ours.push(timed(|| succeed(bench.envc().args(["--offline", "--no-cache"])))?);
        let _ = fs::remove_dir_all(bench.folder.join("peer"));
        theirs.push(timed(|| bench.peer())?);
        eprintln!("round {round}: envc {:.1} s, peer {:.1} s", ours[round - 1], theirs[round - 1]);
    }
    bench.check_same_packages()?;
    let unchanged =
        (0..SHORT_RUNS).map(|_| timed(|| succeed(&mut bench.envc()))).collect::<Result<_>>()?;

    let [task, container] = bench.tasks()?;

    let [ours, theirs, unchanged] = [ours, theirs, unchanged].map(median);
    let [our_size, their_size] =
        ["out/toolchain.oci", "peer/oci"].map(|layout| bench.megabytes(layout));
    println!("{} packages; the peer is mmdebstrap, then umoci\n", bench.packages.len());
    println!("{:<18}{:>10}{:>10}   ratio", "", "envc", "peer");
    println!(
        "{:<18}{ours:>8.1} s{theirs:>8.1} s   {:.2} times as fast",
        "cold build",
        theirs / ours
    );
    println!(
        "{:<18}{unchanged:>8.3} s{theirs:>8.1} s   {:.0} times as fast",
        "unchanged build",
        theirs / unchanged
    );
    println!(
        "{:<18}{our_size:>7.0} MB{their_size:>7.0} MB   {:.2} times the size",
        "compressed image",
        our_size / their_size
    );
    println!("\n`true` in that image; envc with a clone of {FILES} files, and podman with none\n");
    println!(
        "{:<18}{task:>8.3} s{container:>8.3} s   {:.2} times as fast",
        "one task",
        container / task
    );
    Ok(())
}

struct Bench {
    target: PathBuf,
    folder: PathBuf,
    packages: Vec<String>,
}

impl Bench {
    /// Downloads the packages, and makes a mirror on disk of exactly those.
    fn prepare() -> Result<Self> {
        let target =
            workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        let folder = target.canonicalize()?.join("bench");
        let mirror = folder.join("mirror");
        for stale in [&mirror, &folder.join("project")] {
            let _ = fs::remove_dir_all(stale);
            fs::create_dir_all(stale)?;
        }
        fs::copy(workspace().join("examples/toolchain/envc.kdl"), folder.join("project/envc.kdl"))?;
        let mut bench = Self { target, folder, packages: Vec::new() };
        succeed(bench.envc().stderr(Stdio::inherit()))?;

        let lock = fs::read_to_string(bench.folder.join("project/envc.lock"))?;
        let mut index = String::new();
        // Read by hand, so that every `cargo xtask` need not first compile the schema crate.
        for line in lock.lines() {
            let ["    deb ", name, .., hash, ""] = Vec::from_iter(line.split('"'))[..] else {
                continue;
            };
            let file = format!("{name}.deb");
            let size = fs::copy(
                bench.folder.join("store/v1/blobs/sha256").join(hash),
                mirror.join(&file),
            )?;
            index += &output(Command::new("dpkg-deb").arg("--field").arg(mirror.join(&file)))?;
            index += &format!("Filename: {file}\nSize: {size}\nSHA256: {hash}\n\n");
            bench.packages.push(name.into());
        }
        fs::write(mirror.join("Packages"), index)?;
        Ok(bench)
    }

    fn envc(&self) -> Command {
        let mut command = self.command();
        command.args(["build", "--out", "../out"]);
        command
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.target.join("release/envc"));
        command
            .current_dir(self.folder.join("project"))
            .env("ENVC_STORE", self.folder.join("store"));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn peer(&self) -> Result {
        let folder = self.folder.join("peer");
        fs::create_dir_all(&folder)?;
        let source = format!("deb [trusted=yes] copy://{}/mirror ./", self.folder.display());
        let include = format!("--include={}", self.packages.join(","));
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

    /// The median times of `envc run` and of `podman run`, in turns.
    fn tasks(&self) -> Result<[f64; 2]> {
        let project = self.folder.join("project");
        for number in 0..FILES {
            let file = project.join(format!("src/{}/{number}.txt", number % 40));
            fs::create_dir_all(file.parent().unwrap_or(&project))?;
            fs::write(
                file,
                (0..200).map(|line| format!("line {line} of file {number}\n")).collect::<String>(),
            )?;
        }
        let commit = "git init -q && git add . && git -c user.name=Bench -c user.email=bench@envc.example commit -qm files && git gc -q";
        succeed(Command::new("sh").args(["-ec", commit]).current_dir(&project))?;
        succeed(self.envc().args(["--target", "archive"]))?;
        let envc = || {
            succeed(
                self.command()
                    .env("ENVC_STATE", self.folder.join("state"))
                    .args(["run", "--", "true"]),
            )
        };
        let podman = |arguments: &str| {
            let mut podman = Command::new("podman");
            podman.arg("--root").arg(self.folder.join("podman")).args([
                "--runtime",
                "runc",
                "--cgroup-manager",
                "cgroupfs",
            ]);
            succeed(
                podman.args(arguments.split(' ')).current_dir(&self.folder).stdout(Stdio::null()),
            )
        };
        podman("load -q -i out/toolchain.tar")?;
        let run = "run --rm --pull never --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 localhost/envc:toolchain true";
        // The first of each unpacks the image.
        envc().and_then(|()| podman(run))?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..SHORT_RUNS {
            ours.push(timed(envc)?);
            theirs.push(timed(|| podman(run))?);
        }
        podman("rmi --all")?;
        fs::remove_dir_all(self.folder.join("state"))?;
        Ok([ours, theirs].map(median))
    }

    fn check_same_packages(&self) -> Result {
        let mut tar = Command::new("tar");
        let status = output(
            tar.args(["-xOf", "peer/rootfs.tar", "./var/lib/dpkg/status"])
                .current_dir(&self.folder),
        )?;
        let installed = status.matches("Status: install ok installed").count();
        if installed != self.packages.len() {
            return Err(format!(
                "the peer installed {installed} packages, and envc {}",
                self.packages.len()
            )
            .into());
        }
        Ok(())
    }

    fn megabytes(&self, layout: impl AsRef<Path>) -> f64 {
        let blobs = fs::read_dir(self.folder.join(layout).join("blobs/sha256"))
            .into_iter()
            .flatten()
            .flatten();
        blobs.filter_map(|blob| blob.metadata().ok()).map(|found| found.len() as f64 / 1e6).sum()
    }
}

/// Seconds. The disk is flushed first, so that neither side pays for the other's writes.
fn timed(work: impl FnOnce() -> Result) -> Result<f64> {
    succeed(&mut Command::new("sync"))?;
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(command.stderr(Stdio::inherit()).output()?.stdout)?)
}
