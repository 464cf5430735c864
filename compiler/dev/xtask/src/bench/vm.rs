//! What a VM adds to a build, and to a boot.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use super::{ROUNDS, Toolchain, race, timed};
use crate::{Result, programs, succeed};

const SIGN: &str = "is-up";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    succeed(&mut toolchain.envc("build --target vm --out ../out"))?;
    let downloads = toolchain.downloads(&toolchain.project, &["deb", "boot"])?;
    let cold = |target: &str| {
        toolchain.only_downloads(&downloads)?;
        let arguments = format!("build --offline --target {target}");
        timed(|| succeed(&mut toolchain.cold(&toolchain.project, &arguments)))
    };
    let (with, without) = (|| cold("oci,vm"), || cold("oci"));
    race("Cold build of an image and a VM", &with, "The image alone", &without, ROUNDS)?;

    let task =
        || until_it_is_up(&mut toolchain.envc(&format!("run --runtime qemu -- echo {SIGN}")));
    task()?;
    // The peer gets KVM where envc found that it works.
    let has_kvm =
        std::fs::read(toolchain.folder.join("state/v1/kvm")).is_ok_and(|it| it == b"\"Kvm\"");
    let bare = || {
        let mut qemu = Command::new(programs::QEMU.0);
        qemu.args(["-accel", if has_kvm { "kvm" } else { "tcg" }]);
        qemu.args("-M q35 -m 1024 -nodefaults -display none -serial stdio -no-reboot".split(' '));
        qemu.args(["-kernel", "kernel", "-initrd", "initrd", "-append"]);
        // The panic that follows its end could cut the line short.
        let first = format!(r#"rdinit=/bin/busybox -- sh -c "echo {SIGN}; read -t 1""#);
        qemu.arg(format!("console=ttyS0 quiet panic=-1 {first}"));
        qemu.stdin(Stdio::null()).current_dir(toolchain.folder.join("out/toolchain.vm"));
        until_it_is_up(&mut qemu)
    };
    let peer = "Its kernel with only BusyBox";
    race("A task's first command in a VM", &task, peer, &bare, 2 * ROUNDS + 1)
}

/// Seconds until the guest has printed its sign.
fn until_it_is_up(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no output")?).split(b'\n');
    let is_up = lines.any(|line| line.is_ok_and(|line| line.starts_with(SIGN.as_bytes())));
    let seconds = started.elapsed().as_secs_f64();
    lines.for_each(drop);
    child.wait()?;
    is_up.then_some(seconds).ok_or_else(|| format!("{command:?} printed nothing").into())
}
