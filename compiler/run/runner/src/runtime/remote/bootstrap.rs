//! Gets envc's own program into a container with nothing but the image's shell, and reaches it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_monitor::{CUT_NETWORK, GUEST_INIT, OWN_FOLDER, Program, RELAY, REMOTE};

use super::{Container, Machine};
use crate::runtime::engine::last_lines;

/// For all of the program's files.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const OTHER_PROCESSOR: i32 = 86;
const MOST_OUTPUT: u64 = 1 << 20;

/// The runtime's own program, while it carries the link.
pub(super) struct Client {
    child: Child,
    messages: File,
}

/// It waits for the program, and then becomes the guest init. It gives up if that never comes.
pub(super) fn first_process(
    program: &Program,
    start_timeout: Duration,
    cuts_network: bool,
) -> Vec<String> {
    let tenths = start_timeout.saturating_add(UPLOAD_TIMEOUT).as_secs().min(1 << 24) * 10;
    // Kubernetes would change a `$$` in this.
    let script = format!(
        "trap 'exit 1' TERM; n=0; until [ -e {OWN_FOLDER}/ready ]; do \
         n=$((n + 1)); [ $n -lt {tenths} ] && sleep 0.1 || exit 1; done; exec \"$@\""
    );
    let words = [GUEST_INIT, REMOTE].into_iter().chain(cuts_network.then_some(CUT_NETWORK));
    shell(script)
        .into_iter()
        .chain(program.command(OWN_FOLDER))
        .chain(words.map(Into::into))
        .collect()
}

fn shell(script: String) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), script, "sh".into()]
}

/// Returns the stream to the guest init.
pub(super) fn connect(
    machine: &dyn Machine,
    container: &Container,
    program: &Program,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<(Client, UnixStream)> {
    let (began, processor) = (Instant::now(), std::env::consts::ARCH);
    for (name, path) in &program.files {
        let open = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = open.could_not(format_args!("read {}", path.display()))?;
        // Not every runtime passes on the end of the input, so the size is given.
        let mut words = shell(format!(
            "[ `uname -m` = {processor} ] || {{ uname -m >&2; exit {OTHER_PROCESSOR}; }}; umask 022; \
             mkdir -p {OWN_FOLDER} && head -c {size} >\"$1\" && [ `wc -c <\"$1\"` -eq {size} ] && chmod 755 \"$1\""
        ));
        words.push(format!("{OWN_FOLDER}/{}", name.display()));
        let (mut command, left) =
            (machine.exec(container, &words), UPLOAD_TIMEOUT.saturating_sub(began.elapsed()));
        let sent = run_bounded(&mut command, file.into(), left, is_cancelled);
        let Output { status, stderr, .. } = sent.could_not("copy envc into the container")?;
        let error = match status.code() {
            Some(0) => continue,
            Some(OTHER_PROCESSOR) => {
                Error::outside(format!("the container's processor is not {processor}, as envc's is"))
                    .help("envc runs its own program there, so use a machine of the same architecture")
            }
            _ => Error::outside("could not copy envc into the container")
                .help("the image needs `sh`, `head`, `sleep`, `uname` and `wc`, and a root that can be written"),
        };
        return Err(error.details(last_lines(&stderr)));
    }
    let mut words = shell(format!(": >{OWN_FOLDER}/ready && exec \"$@\""));
    words.extend(program.command(OWN_FOLDER).into_iter().chain([RELAY.into()]));
    let start = || {
        let ((line, far_end), messages) = (UnixStream::pair()?, tempfile::tempfile()?);
        let (mut command, far_end) = (machine.exec(container, &words), OwnedFd::from(far_end));
        command.stdin(far_end.try_clone()?).stdout(far_end).stderr(messages.try_clone()?);
        // In a process group of its own, which Ctrl-C does not reach.
        io::Result::Ok((Client { child: command.process_group(0).spawn()?, messages }, line))
    };
    start().could_not("connect to the container")
}

impl Client {
    pub(super) fn messages(&self) -> Vec<String> {
        last_lines(&start_of(&self.messages).unwrap_or_default())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        kill(&mut self.child);
    }
}

/// As [`Command::output`], for a client whose server may never answer.
pub(crate) fn run_bounded(
    command: &mut Command,
    input: Stdio,
    timeout: Duration,
    is_cancelled: &dyn Fn() -> bool,
) -> io::Result<Output> {
    let (output, errors, began) = (tempfile::tempfile()?, tempfile::tempfile()?, Instant::now());
    command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Output { status, stdout: start_of(&output)?, stderr: start_of(&errors)? });
        }
        if is_cancelled() || began.elapsed() > timeout {
            kill(&mut child);
            let late = format!("there was no answer in {} s", timeout.as_secs());
            return Err(io::Error::other(if is_cancelled() {
                "the task was stopped".into()
            } else {
                late
            }));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// With the `ssh` that it may have started. It must not have been waited for.
fn kill(child: &mut Child) {
    use rustix::process::{Pid, Signal, kill_process_group};
    _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    _ = child.wait();
}

/// It does not move the position, which a running program shares.
fn start_of(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().min(MOST_OUTPUT) as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}
