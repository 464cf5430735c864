//! Times envc beside its peers, in turns, on the same work.

mod build;
mod check;
mod edit;
mod gateway;
mod limits;
mod lock;
mod memory;
mod task;
mod toolchain;
mod vm;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::programs::{self, OPENSSL, PODMAN, Program, QEMU, RUNC};
use crate::{Result, cargo, succeed};
use toolchain::Toolchain;

const ROUNDS: usize = 3;
const SHORT_ROUNDS: usize = 21;
const TIME: Program = ("/usr/bin/time", "time");
const BUILDAH: Program = ("buildah", "buildah");
const PIP: Program = ("pip3", "python3-pip");

struct Group {
    name: &'static str,
    peers: &'static [Program],
    run: fn(&Toolchain) -> Result,
}

const BUILDERS: &[Program] =
    &[("mmdebstrap", "mmdebstrap"), ("umoci", "umoci"), BUILDAH, PODMAN, RUNC, OPENSSL, TIME];

const GROUPS: &[Group] = &[
    Group { name: "check", peers: &[TIME], run: check::run },
    Group { name: "lock", peers: &[("apt-get", "apt")], run: lock::run },
    Group { name: "build", peers: BUILDERS, run: build::run },
    Group { name: "edit", peers: &[BUILDAH, PIP], run: edit::run },
    Group { name: "memory", peers: &[TIME], run: memory::run },
    Group { name: "task", peers: &[PODMAN, RUNC, PIP, ("npm", "npm")], run: task::run },
    Group { name: "gateway", peers: &[RUNC, OPENSSL, TIME], run: gateway::run },
    Group { name: "vm", peers: &[QEMU], run: vm::run },
    Group { name: "limits", peers: &[], run: limits::run },
];

/// Every group, if `names` is empty.
pub(crate) fn run(names: &[&str]) -> Result {
    if let Some(name) = names.iter().find(|name| GROUPS.iter().all(|group| group.name != **name)) {
        let known = Vec::from_iter(GROUPS.iter().map(|group| group.name)).join(", ");
        return Err(format!("there is no benchmark `{name}`; there are {known}").into());
    }
    let groups = || GROUPS.iter().filter(|group| names.is_empty() || names.contains(&group.name));
    let peers = Vec::from_iter(groups().flat_map(|group| group.peers).copied());
    if let [missing, ..] = programs::install(&peers)[..] {
        return Err(format!("the benchmark needs {missing}").into());
    }
    let ready = std::env::var_os("ENVC_BENCH_PROGRAM").filter(|path| !path.is_empty());
    let ready = ready.map(std::fs::canonicalize).transpose();
    let ready = ready.map_err(|cause| format!("ENVC_BENCH_PROGRAM names no program: {cause}"))?;
    if ready.is_none() {
        succeed(&mut cargo("build --release --locked"))?;
    }
    let toolchain = Toolchain::prepare(ready)?;
    println!("| Work | envc | Peer | Its figure | Ratio |\n|---|---|---|---|---|");
    groups().try_for_each(|group| (group.run)(&toolchain))
}

/// Takes one figure.
type Measure<'a> = &'a dyn Fn() -> Result<f64>;

/// Times the two in turns, and prints their row.
fn race(work: &str, ours: Measure, peer: &str, theirs: Measure, rounds: usize) -> Result {
    in_turns(rounds, [ours, theirs]).map(|[ours, theirs]| report(work, ours, peer, theirs))
}

/// A row of times, in seconds.
fn report(work: &str, ours: f64, peer: &str, theirs: f64) {
    let ratio = match ours <= theirs {
        true => format!("{} times as fast", rounded(theirs / ours)),
        false => format!("{} times as long", rounded(ours / theirs)),
    };
    println!("| {work} | {} s | {peer} | {} s | {ratio} |", rounded(ours), rounded(theirs));
}

/// A row of sizes, in megabytes.
fn report_size(work: &str, ours: f64, peer: &str, theirs: f64) {
    let [ratio, ours, theirs] = [ours / theirs, ours, theirs].map(rounded);
    println!("| {work} | {ours} MB | {peer} | {theirs} MB | {ratio} times the size |");
}

fn report_memory(ours: &Command, peer: &str, theirs: &Command) -> Result {
    report_size("Its memory", peak_memory(ours)?, peer, peak_memory(theirs)?);
    Ok(())
}

/// The most that any one of its processes had resident, in megabytes.
fn peak_memory(command: &Command) -> Result<f64> {
    let mut timed = Command::new(TIME.0);
    timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    let output = timed.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    // `check` ends with 1 when it has findings.
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(format!("{command:?} failed: {said}").into());
    }
    let kibibytes: f64 = said.lines().last().unwrap_or_default().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// Seconds and megabytes of one run.
fn time_and_memory(command: &Command) -> Result<[f64; 2]> {
    let mut memory = 0.0;
    let seconds = timed(|| peak_memory(command).map(|peak| memory = peak))?;
    Ok([seconds, memory])
}

/// A shell for buildah and podman, which can leave mounts behind. `b` is buildah with its own storage.
fn container_shell(script: &str, folder: &Path) -> Command {
    let script = format!(r#"b() {{ buildah --root "$PWD/storage" "$@"; }}; {script}"#);
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &script]).current_dir(folder).stdin(Stdio::null());
    command
}

fn shell(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).stdin(Stdio::null());
    command
}

/// To three digits.
fn rounded(number: f64) -> String {
    format!("{number:.0$}", (2.0 - number.log10().floor()).clamp(0.0, 4.0) as usize)
}

/// The median of each one's figure, over rounds in which they take turns.
fn in_turns<const N: usize>(rounds: usize, measures: [Measure; N]) -> Result<[f64; N]> {
    let mut figures = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, all) in measures.iter().zip(&mut figures) {
            all.push(measure()?);
        }
    }
    Ok(figures.map(median))
}

fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

/// Seconds. The disk is flushed first, so that neither side pays for the other's writes.
fn timed(work: impl FnOnce() -> Result) -> Result<f64> {
    succeed(&mut Command::new("sync"))?;
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.stdout(Stdio::piped()).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed: {said}").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
