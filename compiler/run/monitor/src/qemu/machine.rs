//! QEMU, and whether it can use KVM here.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::detach;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
/// With KVM the probe takes well under a second. A broken KVM may hang, and say nothing.
const LONGEST_PROBE: Duration = Duration::from_secs(3);
const PROBE_IS_GOOD_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    Kvm,
    Emulation,
}

#[derive(Serialize, Deserialize)]
pub struct Hardware {
    pub program: PathBuf,
    pub accelerator: Accelerator,
    pub processors: u32,
    pub megabytes: u64,
}

/// The program's name, and the Debian package that has it.
pub fn program() -> (&'static str, &'static str) {
    if IS_ARM {
        ("qemu-system-aarch64", "qemu-system-arm")
    } else {
        ("qemu-system-x86_64", "qemu-system-x86")
    }
}

impl Accelerator {
    /// Boots the kernel of `vm` to find out. The file `memo` keeps the answer for an hour.
    pub fn probe(program: &Path, vm: &Path, memo: &Path) -> Self {
        if File::options().read(true).write(true).open("/dev/kvm").is_err() {
            return Self::Emulation;
        }
        let age = fs::metadata(memo).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        let known = fs::read(memo).ok().filter(|_| age.is_some_and(|age| age < PROBE_IS_GOOD_FOR));
        known.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_else(|| {
            let (program, accelerator) = (program.into(), Self::Kvm);
            let trial = Hardware { program, accelerator, processors: 1, megabytes: 256 };
            let found = if trial.boots(vm).unwrap_or(false) { Self::Kvm } else { Self::Emulation };
            _ = serde_json::to_vec(&found).map(|bytes| fs::write(memo, bytes));
            found
        })
    }
}

impl Hardware {
    /// A machine with no device but a serial console on standard output.
    pub(crate) fn command(&self, kernel: &Path, initrd: &Path, parameters: &str) -> Command {
        // An emulated processor does not speculate, and walks its page tables in software.
        let (accelerator, processor, tuning) = match self.accelerator {
            Accelerator::Kvm => ("kvm", "host", ""),
            Accelerator::Emulation if IS_ARM => ("tcg", "max", "mitigations=off"),
            Accelerator::Emulation => ("tcg", "max,la57=off", "mitigations=off"),
        };
        let kind = if IS_ARM { "virt,gic-version=max" } else { "q35,sata=off,smbus=off" };
        let architecture = if IS_ARM { "arm64" } else { "amd64" };
        let mut command = Command::new(&self.program);
        let Self { processors, megabytes, .. } = self;
        // The memory is shared, since the file server reads and writes it.
        let options = format!(
            "-nodefaults -no-user-config -no-reboot -display none -serial stdio
            -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny
            -accel {accelerator} -cpu {processor} -smp {processors}
            -object memory-backend-memfd,id=ram,size={megabytes}M,share=on
            -m {megabytes} -machine {kind},memory-backend=ram"
        );
        command.args(options.split_whitespace());
        command.arg("-kernel").arg(kernel).arg("-initrd").arg(initrd).stdin(Stdio::null());
        let usual = envc_vm::command_line(architecture);
        command.args(["-append", &format!("{usual} cryptomgr.notests {tuning} {parameters}")]);
        command
    }

    fn boots(&self, vm: &Path) -> io::Result<bool> {
        let parameters = "rdinit=/bin/busybox -- echo envc is up";
        let mut command = self.command(&vm.join("kernel"), &vm.join("initrd"), parameters);
        let mut qemu = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let console = BufReader::new(qemu.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (sender, verdict) = channel();
        detach(move || {
            let mut lines = console.split(b'\n').map_while(Result::ok);
            sender.send(lines.any(|line| line.starts_with(b"envc is up")))
        });
        let is_up = verdict.recv_timeout(LONGEST_PROBE).unwrap_or(false);
        qemu.kill().and_then(|()| qemu.wait()).map(|_| is_up)
    }
}
