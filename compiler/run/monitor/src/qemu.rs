//! QEMU and its file server, from start to stop.

pub(crate) mod files;
pub(crate) mod machine;
mod reads;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::session::InitMessage;
use crate::{VmPlan, detach, jail};
use files::QUEUE_SIZE;

const FILES_SOCKET: &str = "files.sock";
/// What a task may write outside its workspace and mounts. The host gives only what is used.
const SCRATCH_SIZE: u64 = 64 << 30;
const CONSOLE_LINES: usize = 25;
const LONGEST_CONSOLE_LINE: u64 = 300;

pub(crate) struct Qemu {
    qemu: Child,
    files: Child,
    /// The last lines of the console, and of QEMU's and the file server's own messages.
    console: JoinHandle<Vec<String>>,
}

impl Qemu {
    /// Also returns the line to the guest init. By then this process and QEMU are in their [`jail`].
    pub(crate) fn start(plan: &VmPlan, timeout: Duration) -> io::Result<(Self, UnixStream)> {
        let (console, messages) = io::pipe()?;
        // In process groups of their own, which Ctrl-C does not reach.
        let files = envc_sandbox::helper(files::NAME)
            .stdin(OwnedFd::from(UnixListener::bind(FILES_SOCKET)?))
            .stdout(std::process::Stdio::piped())
            .stderr(messages.try_clone()?)
            .process_group(0)
            .spawn()?;
        jail::prepare()?;

        // It has no name, so it is gone when QEMU is, however that ends.
        let flags = OFlags::TMPFILE | OFlags::RDWR;
        let scratch = File::from(rustix::fs::open(&plan.folder, flags, Mode::RUSR | Mode::WUSR)?);
        envc_vm::write_empty(SCRATCH_SIZE, &scratch)?;
        let ((line, far_end), (control, controlled)) = (UnixStream::pair()?, UnixStream::pair()?);
        let open = |name| File::open(plan.artifact.join(name));
        let (kernel, initrd, root) =
            (File::open(&plan.kernel)?, open("initrd")?, open("rootfs.img")?);
        // By descriptor, since QEMU's options have no safe way to spell every path.
        let passed = [
            kernel.as_fd(),
            initrd.as_fd(),
            root.as_fd(),
            scratch.as_fd(),
            far_end.as_fd(),
            controlled.as_fd(),
        ];
        passed
            .iter()
            .try_for_each(|each| rustix::io::fcntl_setfd(each, rustix::io::FdFlags::empty()))?;
        let [kernel, initrd, root, scratch, ..] =
            passed.map(|each| format!("/proc/self/fd/{}", each.as_raw_fd()));
        let mut command = plan.hardware.command(kernel.as_ref(), initrd.as_ref(), "envc_task=1");
        let (line_fd, control_fd) = (far_end.as_raw_fd(), controlled.as_raw_fd());
        let devices = format!(
            "-drive file={root},format=raw,if=virtio,readonly=on,file.locking=off
            -drive file={scratch},format=raw,if=virtio,cache=unsafe,discard=unmap,file.locking=off
            -chardev socket,id=files,path={FILES_SOCKET}
            -device vhost-user-fs-pci,chardev=files,tag=envc,queue-size={QUEUE_SIZE}
            -chardev socket,id=line,fd={line_fd}
            -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=line
            -chardev socket,id=control,fd={control_fd} -mon chardev=control,mode=control"
        );
        command.args(devices.split_whitespace());
        envc_sandbox::raise_descriptor_limit();
        envc_sandbox::jail::restrict_command(&mut command);
        let qemu =
            command.stdout(messages.try_clone()?).stderr(messages).process_group(0).spawn()?;
        drop(controlled);
        // A QEMU that has ended or hangs is found out by the monitor, which shows its console.
        _ = wait_until_set_up(control, timeout);
        jail::enter()?;
        Ok((Self { qemu, files, console: std::thread::spawn(move || last_lines(console)) }, line))
    }

    /// Passes on the file server's requests. With no file server, the guest would wait for ever.
    pub(crate) fn watch_files(&mut self, lost: impl FnOnce() + Send + 'static) {
        let Some(mut shortages) = self.files.stdout.take() else { return };
        detach(move || {
            while let Ok(1..) = shortages.read(&mut [0; 4096]) {
                _ = InitMessage::ForgetFiles.send().and_then(|mut init| init.read(&mut [0]));
            }
            lost();
        });
    }

    pub(crate) fn stop(mut self) -> Vec<String> {
        for child in [&mut self.qemu, &mut self.files] {
            _ = child.kill().and_then(|()| child.wait());
        }
        self.console.join().unwrap_or_default()
    }
}

/// QEMU answers no command until it has loaded its libraries, modules and firmware.
fn wait_until_set_up(mut control: UnixStream, timeout: Duration) -> io::Result<()> {
    control.set_read_timeout(Some(timeout))?;
    control.write_all(b"{\"execute\": \"qmp_capabilities\"}\n")?;
    // The first line is its greeting.
    BufReader::new(control).lines().take(2).try_for_each(|line| line.map(drop))
}

fn last_lines(console: impl Read) -> Vec<String> {
    let (mut console, mut lines) = (BufReader::new(console), VecDeque::new());
    let mut line = Vec::new();
    while let Ok(1..) = console.by_ref().take(LONGEST_CONSOLE_LINE).read_until(b'\n', &mut line) {
        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end().to_owned();
        // A panic's backtrace would push out the line that says what happened.
        let is_backtrace = ["+0x", "TASK>", ": 0000"].iter().any(|sign| text.contains(sign))
            && !text.contains("Oops");
        if !text.is_empty() && !is_backtrace {
            lines.push_back(text);
            lines.drain(..lines.len().saturating_sub(CONSOLE_LINES));
        }
    }
    lines.into()
}
