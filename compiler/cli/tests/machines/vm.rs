//! A Debian machine under emulation. Its network leads nowhere, and only ssh from loopback gets in.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::*;

const RECIPE: &str = include_str!("vm/disk.sh");
const LONGEST_BOOT: Duration = Duration::from_secs(600);
const LONGEST_COMMAND: &str = "30m";

pub(crate) struct Hardware {
    pub(crate) architecture: &'static str,
    /// The command that starts QEMU and ssh, such as one that enters another network.
    pub(crate) wrapper: Vec<String>,
    /// More options of QEMU's.
    pub(crate) more: &'static str,
}

impl Default for Hardware {
    fn default() -> Self {
        Self { architecture: "amd64", wrapper: Vec::new(), more: "" }
    }
}

pub(crate) struct Vm {
    hardware: Hardware,
    /// Its disks, its console's text and the settings of ssh.
    folder: tempfile::TempDir,
    pub(crate) port: u16,
    qemu: Option<Child>,
}

/// The folder of the machine's disk, which is made again when its recipe changes.
fn made(architecture: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("vm-{architecture}"));
    if !fs::read_to_string(folder.join("recipe")).is_ok_and(|recipe| recipe == RECIPE) {
        fs::create_dir_all(&folder).unwrap();
        let script = format!("find . -xdev -mindepth 1 -delete\n{RECIPE}");
        let mut make = Command::new("sh");
        run(make.args(["-ec", &script, "sh", architecture]).current_dir(&folder)).succeeds();
        fs::write(folder.join("recipe"), RECIPE).unwrap();
    }
    folder
}

impl Vm {
    /// What is in `brought` appears at `/mnt`.
    pub(crate) fn boot(hardware: Hardware, brought: &Path) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (made, folder) = (made(hardware.architecture), tempfile::tempdir().unwrap());
        let mut vm = Self { hardware, folder, port, qemu: None };
        let script = r#"ln -s "$1/kernel" "$1/key" .; chmod -R a+rX "$2"
            qemu-img create -q -f qcow2 -F raw -b "$1/disk" disk; mkfs.ext4 -q -d "$2" brought 4G"#;
        run(vm.program("sh").args(["-ec", script, "sh"]).args([&made, brought])).succeeds();
        let settings = format!(
            "HostName 127.0.0.1\nPort {port}\nIdentityFile {}\nIdentityAgent none\nBatchMode yes
            StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel error\nConnectTimeout 60\n",
            vm.key().display()
        );
        fs::write(vm.ssh_settings(), settings).unwrap();
        vm.switch_on();
        vm
    }

    pub(crate) fn key(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    /// A file for `ssh -F`, with which every name leads to this machine.
    pub(crate) fn ssh_settings(&self) -> PathBuf {
        self.folder.path().join("ssh")
    }

    fn program(&self, name: &str) -> Command {
        let mut words = self.hardware.wrapper.iter().map(String::as_str).chain([name]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn switch_on(&mut self) {
        let (program, board, console) = match self.hardware.architecture {
            "arm64" => ("qemu-system-aarch64", "virt -cpu cortex-a72", "ttyAMA0"),
            _ => ("qemu-system-x86_64", "q35 -cpu Nehalem", "ttyS0"),
        };
        let options = format!(
            "-M {board} -accel tcg -m 4096 -nodefaults -display none -no-reboot -serial file:console
            -kernel kernel -drive file=disk,if=none,id=root -device nvme,drive=root,serial=1
            -drive file=brought,format=raw,if=virtio,readonly=on
            -netdev user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{}-:22
            -device virtio-net-pci,netdev=ssh,mac=52:54:00:12:34:56,romfile= {}",
            self.port, self.hardware.more
        );
        let parameters = format!(
            "root=/dev/nvme0n1 rootwait rw console={console} quiet panic=-1 mitigations=off"
        );
        let mut qemu = self.program(program);
        qemu.args(options.split_whitespace()).args(["-append", &parameters]);
        let (mut qemu, began) = (qemu.spawn().unwrap(), Instant::now());
        while qemu.try_wait().unwrap().is_none()
            && began.elapsed() < LONGEST_BOOT
            && self.ssh("root", "true").code != 0
        {
            std::thread::sleep(Duration::from_secs(2));
        }
        self.qemu = Some(qemu);
        let mounted = self.ssh("root", "mount -o ro /dev/vda /mnt");
        let console = fs::read_to_string(self.folder.path().join("console")).unwrap_or_default();
        assert_eq!(mounted.code, 0, "{}\n{console}", mounted.stderr);
    }

    fn switch_off(&mut self) {
        if let Some(mut qemu) = self.qemu.take() {
            // The guest is not told. SIGKILL could lose writes that the disk has confirmed, whose
            // place in the qcow2 file QEMU has yet to record.
            _ = kill_process(Pid::from_child(&qemu), Signal::TERM);
            _ = qemu.wait();
        }
    }

    /// What its kernel has not written to the disk is lost. Returns once it is up again.
    pub(crate) fn cut_power(&mut self) {
        self.switch_off();
        self.switch_on();
    }

    /// Runs a script in a login of its own.
    #[expect(clippy::print_stdout, reason = "a failure shows where it was")]
    pub(crate) fn ssh(&self, user: &str, script: &str) -> Ran {
        let (mut ssh, began) = (self.program("timeout"), Instant::now());
        ssh.args([LONGEST_COMMAND, "ssh", "-F", "ssh", "-l", user, "laptop"]);
        let ran = run(ssh.arg(format!("set -e\n{script}")));
        println!("{user}, {:.0?}, exit {}: {script}", began.elapsed(), ran.code);
        ran
    }

    /// As the ordinary user, in the repository that [`Vm::make_demo`] made.
    pub(crate) fn in_demo(&self, script: &str) -> Ran {
        // Podman's first container copies the image to change its owners, which emulation makes slow.
        self.ssh("ada", &format!("cd demo; export ENVC_BOOT_SECONDS=900\n{script}"))
    }

    /// A repository with what is in `/mnt/demo`, and a store with what is in `/mnt/store`.
    pub(crate) fn make_demo(&self) {
        let script =
            "git config --global user.name Ada; git config --global user.email ada@envc.example
            mkdir -p .cache; cp -R --preserve=timestamps /mnt/store .cache/envc; cp -R /mnt/demo .
            cd demo; git init -qb main; git add -A; git commit -qm 'Add an environment'";
        self.ssh("ada", script).succeeds();
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.switch_off();
    }
}

impl Project {
    /// A folder for [`Vm::boot`], with this project and its packages. With `image` it has those
    /// layers too, and the VM need not build.
    pub(crate) fn packed(&self, image: Option<&envc_fixtures::Artifact>) -> PathBuf {
        self.output("mkdir -p ../brought; cp -R . ../brought/demo");
        self.lend("../brought/store", 0, image);
        self.path("../brought")
    }
}
