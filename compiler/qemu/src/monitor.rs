//! The monitor. It takes the same words as a container runtime, `run` and `exec`.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_sandbox::{AUDIT_SOCKET, STOP_NOW};
use rustix::fs::{Mode, OFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::session::{self, MAIN, Request};
use crate::tunnel::{PEER, Tunnel};
use crate::{FAILED, Plan, detach, files};

pub const NAME: &str = "envc-monitor";
const FILES_SOCKET: &str = "files.sock";
/// What a task may write outside its workspace and mounts. The host gives only what is used.
const SCRATCH_SIZE: u64 = 64 << 30;
const CONSOLE_LINES: usize = 25;
const LONGEST_CONSOLE_LINE: u64 = 300;

enum Happening {
    Started,
    Exited(io::Result<i32>),
    Signal(i32),
}

pub(crate) fn main() -> i32 {
    let words = Vec::from_iter(std::env::args().skip(1));
    if words.first().is_some_and(|word| word == "exec") {
        let has_terminal = words.get(1).is_some_and(|word| word == "--tty");
        return exec(words.into_iter().skip(2 + usize::from(has_terminal)).collect(), has_terminal)
            .unwrap_or_else(|cause| complain(&format!("the VM does not answer: {cause}")));
    }
    match read_plan() {
        Ok(plan) => run(&plan).unwrap_or_else(|error| {
            let report = serde_json::to_vec(&error).unwrap_or_default();
            fs::write(&plan.report, report).map_or_else(|_| complain(&error.message), |()| FAILED)
        }),
        Err(cause) => complain(&format!("cannot read the VM's plan: {cause}")),
    }
}

fn complain(message: &str) -> i32 {
    _ = writeln!(io::stderr(), "{message}");
    FAILED
}

pub(crate) fn read_plan() -> io::Result<Plan> {
    Ok(serde_json::from_slice(&fs::read("config.json")?)?)
}

fn signals() -> io::Result<Signals> {
    Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH, STOP_NOW])
}

fn exec(arguments: Vec<String>, has_terminal: bool) -> io::Result<i32> {
    let (session, mut signals) = (std::process::id(), signals()?);
    detach(move || signals.forever().for_each(|signal| session::pass_on(session, signal)));
    session::run(session, arguments, has_terminal, || {})
}

fn run(plan: &Plan) -> Result<i32> {
    let mut signals = signals().could_not("catch signals")?;
    let mut vm = Vm::start(plan).could_not("start QEMU")?;
    let (sender, happenings) = channel();
    vm.connect(plan, &sender).could_not("connect to the VM")?;
    detach(move || signals.forever().try_for_each(|signal| sender.send(Happening::Signal(signal))));

    let (mut has_started, limit) = (false, Duration::from_secs(plan.boot_seconds));
    let fault = loop {
        match happenings.recv_timeout(if has_started { Duration::MAX } else { limit }) {
            Ok(Happening::Started) => has_started = true,
            Ok(Happening::Signal(STOP_NOW)) if has_started => session::pass_on(MAIN, SIGKILL),
            Ok(Happening::Signal(signal)) if has_started => session::pass_on(MAIN, signal),
            Ok(Happening::Signal(SIGWINCH)) => {}
            Ok(Happening::Signal(_)) => {
                vm.stop();
                return Err(Error::outside("the task was stopped before it began"));
            }
            Ok(Happening::Exited(Ok(code))) => {
                vm.stop();
                return Ok(code);
            }
            Ok(Happening::Exited(Err(_))) if has_started => {
                break Error::outside("the VM stopped while the task was running")
                    .help("what it wrote to the workspace is safe; if it ran out of memory, raise `memory`");
            }
            Ok(Happening::Exited(Err(_))) => {
                break Error::outside("the VM stopped before it came up")
                    .help("the end of its console is above; `envc doctor` checks this machine");
            }
            Err(_) => {
                break Error::outside(format!("the VM did not come up in {} s", plan.boot_seconds))
                    .help("on a slow or busy machine, set ENVC_BOOT_SECONDS to more");
            }
        }
    };
    Err(fault.details(vm.stop()))
}

struct Vm {
    qemu: Child,
    files: Child,
    line: UnixStream,
    /// The last lines of the console, and of QEMU's and the file server's own messages.
    console: JoinHandle<Vec<String>>,
}

impl Vm {
    fn start(plan: &Plan) -> io::Result<Self> {
        let (console, messages) = io::pipe()?;
        // In process groups of their own, which Ctrl-C does not reach.
        let files = envc_sandbox::helper(files::NAME)
            .stdin(OwnedFd::from(UnixListener::bind(FILES_SOCKET)?))
            .stdout(std::process::Stdio::piped())
            .stderr(messages.try_clone()?)
            .process_group(0)
            .spawn()?;

        // It has no name, so it is gone when QEMU is, however that ends.
        let scratch = File::from(rustix::fs::open(
            &plan.folder,
            OFlags::TMPFILE | OFlags::RDWR,
            Mode::RUSR | Mode::WUSR,
        )?);
        envc_vm::write_empty(SCRATCH_SIZE, &scratch)?;
        let (line, far_end) = UnixStream::pair()?;
        let open = |name| File::open(plan.vm.join(name));
        let (kernel, initrd, root) =
            (File::open(&plan.kernel)?, open("initrd")?, open("rootfs.img")?);
        // By descriptor, since QEMU's options have no safe way to spell every path.
        let passed =
            [kernel.as_fd(), initrd.as_fd(), root.as_fd(), scratch.as_fd(), far_end.as_fd()];
        passed
            .iter()
            .try_for_each(|each| rustix::io::fcntl_setfd(each, rustix::io::FdFlags::empty()))?;
        let [kernel, initrd, root, scratch, _] =
            passed.map(|each| format!("/proc/self/fd/{}", each.as_raw_fd()));
        let mut command = plan.hardware.command(kernel.as_ref(), initrd.as_ref(), "envc_task=1");
        for (option, value) in [
            ("-drive", format!("file={root},format=raw,if=virtio,readonly=on,file.locking=off")),
            (
                "-drive",
                format!("file={scratch},format=raw,if=virtio,cache=unsafe,file.locking=off"),
            ),
            ("-chardev", format!("socket,id=files,path={FILES_SOCKET}")),
            (
                "-device",
                format!(
                    "vhost-user-fs-pci,chardev=files,tag=envc,queue-size={}",
                    files::QUEUE_SIZE
                ),
            ),
            ("-chardev", format!("socket,id=line,fd={}", far_end.as_raw_fd())),
            ("-device", "virtio-serial-pci,max_ports=2".into()),
            ("-device", "virtserialport,chardev=line".into()),
        ] {
            command.args([option, &value]);
        }
        envc_sandbox::raise_descriptor_limit();
        envc_sandbox::renounce(None)?;
        let qemu =
            command.stdout(messages.try_clone()?).stderr(messages).process_group(0).spawn()?;
        Ok(Self { qemu, files, line, console: std::thread::spawn(move || last_lines(console)) })
    }

    /// Starts the tunnel, and the task's command through it.
    fn connect(&mut self, plan: &Plan, sender: &Sender<Happening>) -> io::Result<()> {
        let tunnel = Tunnel::new(self.line.try_clone()?, true);
        plan.guest.published.iter().try_for_each(|port| tunnel.forward(*port))?;
        let (requests, inward) = (UnixListener::bind(session::SOCKET)?, tunnel.clone());
        detach(move || requests.incoming().flatten().for_each(|socket| inward.open(PEER, socket)));
        let (line, served) = (self.line.try_clone()?, plan.guest.served.clone());
        let (mut shortages, lost) =
            (self.files.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?, sender.clone());
        detach(move || {
            while let Ok(1..) = shortages.read(&mut [0; 4096]) {
                _ = Request::ForgetFiles.send().and_then(|mut agent| agent.read(&mut [0]));
            }
            // With no file server, the guest would wait for ever.
            lost.send(Happening::Exited(Err(io::ErrorKind::BrokenPipe.into())))
        });
        let ended = sender.clone();
        detach(move || {
            let cause = tunnel.serve(line, served, || UnixStream::connect(AUDIT_SOCKET));
            ended.send(Happening::Exited(Err(cause)))
        });
        let (command, has_terminal, sender) =
            (plan.command.clone(), plan.has_terminal, sender.clone());
        detach(move || {
            let started = || _ = sender.send(Happening::Started);
            sender.send(Happening::Exited(session::run(MAIN, command, has_terminal, started)))
        });
        Ok(())
    }

    fn stop(mut self) -> Vec<String> {
        for child in [&mut self.qemu, &mut self.files] {
            _ = child.kill().and_then(|()| child.wait());
        }
        self.console.join().unwrap_or_default()
    }
}

fn last_lines(console: impl Read) -> Vec<String> {
    let (mut console, mut lines) = (BufReader::new(console), VecDeque::new());
    let mut line = Vec::new();
    while let Ok(1..) = console.by_ref().take(LONGEST_CONSOLE_LINE).read_until(b'\n', &mut line) {
        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end().to_owned();
        // A panic's backtrace would push out the line that says what happened.
        let is_backtrace =
            text.contains("+0x") || text.contains("TASK>") || text.contains(": 0000");
        if !text.is_empty() && !is_backtrace {
            lines.push_back(text);
            lines.drain(..lines.len().saturating_sub(CONSOLE_LINES));
        }
    }
    lines.into()
}
