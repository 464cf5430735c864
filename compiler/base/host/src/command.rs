//! Runs a program of the host for what it prints, within limits and without a thread.

use std::io::{ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);
pub const SIZE_LIMIT: u64 = 1 << 20;

/// The error completes "the command …", and holds nothing that it printed.
pub fn output(
    command: &mut Command,
    limit: Duration,
    is_cancelled: impl Fn() -> bool,
) -> Result<Vec<u8>, String> {
    match finish(command, limit, is_cancelled)? {
        (status, printed) if status.success() => Ok(printed),
        (status, _) => Err(format!("failed ({status})")),
    }
}

/// The same, whatever it ends with.
pub fn finish(
    command: &mut Command,
    limit: Duration,
    is_cancelled: impl Fn() -> bool,
) -> Result<(ExitStatus, Vec<u8>), String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    // Its arguments may be a credential's script, so they are not logged.
    tracing::debug!("waiting up to {limit:?} for {}", command.get_program().display());
    let mut child = command.spawn().map_err(|cause| format!("could not start: {cause}"))?;
    watch(&mut child, limit, is_cancelled).inspect_err(|_| {
        _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        _ = child.kill();
        _ = child.wait();
    })
}

/// Waits for the process and not for the pipe's end, which a daemon that it starts may keep open.
fn watch(
    child: &mut Child,
    limit: Duration,
    is_cancelled: impl Fn() -> bool,
) -> Result<(ExitStatus, Vec<u8>), String> {
    let unreadable = |cause| format!("could not be read: {cause}");
    let pipe = child.stdout.take().expect("the output is piped");
    rustix::io::ioctl_fionbio(&pipe, true).map_err(|cause| unreadable(cause.into()))?;
    let (mut pipe, mut printed, start) = (pipe.take(SIZE_LIMIT), Vec::new(), Instant::now());
    loop {
        let status = child.try_wait().map_err(unreadable)?;
        match pipe.read_to_end(&mut printed) {
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(unreadable(cause)),
            _ if pipe.limit() == 0 => return Err("printed too much".into()),
            _ => {}
        }
        if let Some(status) = status {
            return Ok((status, printed));
        }
        if start.elapsed() >= limit || is_cancelled() {
            return Err(format!("did not finish within {} seconds", limit.as_secs()));
        }
        sleep(Duration::from_millis(1));
    }
}
