//! A Debian machine under emulation. Its network leads nowhere, and only ssh from loopback gets in.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::*;

const RECIPE: &str = include_str!("disk.sh");
const LONGEST_BOOT: Duration = Duration::from_secs(600);
const LONGEST_COMMAND: &str = "30m";

pub(super) struct Vm {
    qemu: Child,
    port: u16,
    made: PathBuf,
}

/// The folder of the machine's disk, which is made again when its recipe changes.
fn made() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("laptop-vm");
    if !fs::read_to_string(folder.join("recipe")).is_ok_and(|recipe| recipe == RECIPE) {
        fs::create_dir_all(&folder).unwrap();
        let script = format!("find . -xdev -mindepth 1 -delete\n{RECIPE}");
        run(Command::new("sh").args(["-ec", &script]).current_dir(&folder)).succeeds();
        fs::write(folder.join("recipe"), RECIPE).unwrap();
    }
    folder
}

impl Vm {
    /// What is in `brought` appears at `/mnt`. Nothing that the machine writes outlasts it.
    pub(super) fn boot(brought: &Path) -> Self {
        let made = made();
        let [disk, console] = ["disk", "console"].map(|it| brought.with_extension(it));
        let mut pack = Command::new("mkfs.ext4");
        run(pack.args(["-q", "-d"]).arg(brought).arg(&disk).arg("2G")).succeeds();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let options = format!(
            "-M q35 -accel tcg -m 2048 -nodefaults -display none -no-reboot -kernel kernel \
             -drive file=disk,format=raw,if=none,id=root,snapshot=on -device nvme,drive=root,serial=1 \
             -netdev user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22 \
             -device virtio-net-pci,netdev=ssh,romfile="
        );
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(options.split(' ')).current_dir(&made).stdin(Stdio::null());
        qemu.args(["-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1"]);
        qemu.args(["-drive", &format!("file={},format=raw,if=virtio", disk.display())]);
        qemu.args(["-serial", &format!("file:{}", console.display())]);

        let (mut vm, began) = (Self { qemu: qemu.spawn().unwrap(), port, made }, Instant::now());
        while vm.ssh("root", "true").code != 0 {
            let is_booting =
                vm.qemu.try_wait().unwrap().is_none() && began.elapsed() < LONGEST_BOOT;
            assert!(is_booting, "no ssh:\n{}", fs::read_to_string(&console).unwrap_or_default());
            std::thread::sleep(Duration::from_secs(2));
        }
        vm.ssh("root", "mount -o ro /dev/vda /mnt").succeeds();
        vm
    }

    /// Runs a script in a login of its own.
    #[expect(clippy::print_stdout, reason = "a failure shows where it was")]
    pub(super) fn ssh(&self, user: &str, script: &str) -> Ran {
        let options = format!(
            "{LONGEST_COMMAND} ssh -n -F none -i key -p {} -o BatchMode=yes -o IdentityAgent=none \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error \
             -o ConnectTimeout=60 {user}@127.0.0.1",
            self.port
        );
        let (mut ssh, began) = (Command::new("timeout"), Instant::now());
        let ran = run(ssh
            .args(options.split(' '))
            .arg(format!("set -e\n{script}"))
            .current_dir(&self.made));
        println!("{user}, {:.0?}, exit {}: {script}", began.elapsed(), ran.code);
        ran
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        _ = self.qemu.kill();
        _ = self.qemu.wait();
    }
}
