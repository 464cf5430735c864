//! One command in the VM, as the host sees it. Each request is a connection to the guest init.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::termios::{self, OptionalActions};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGPIPE, SIGWINCH};

use crate::detach;
use crate::frame::{self, CHUNK, Frame, pump};

/// The monitor passes each connection to this socket on to the guest init. A task that an
/// earlier envc started has it under this name too, so `envc exec` still reaches that.
pub(crate) const SOCKET: &str = "agent.sock";
/// The task's own command. The VM's work ends with it.
pub(crate) const MAIN: u32 = 0;

/// The kinds of frame that answer [`InitMessage::Run`].
pub(crate) const STARTED: u8 = 0;
pub(crate) const OUTPUT: u8 = 1;
pub(crate) const ERRORS: u8 = 2;
/// Its number is the exit code.
pub(crate) const EXITED: u8 = 3;

/// Rows and columns.
pub(crate) type Size = (u16, u16);

#[derive(Serialize, Deserialize)]
pub(crate) enum InitMessage {
    /// The command's standard input follows.
    Run {
        session: u32,
        arguments: Vec<String>,
        terminal: Option<Size>,
    },
    /// For the main session, to every process. SIGINT leaves out the services.
    Signal {
        session: u32,
        signal: i32,
    },
    Resize {
        session: u32,
        size: Size,
    },
    /// The file server is short of descriptors. The connection closes when it is done.
    ForgetFiles,
}

impl InitMessage {
    pub(crate) fn send(&self) -> io::Result<UnixStream> {
        let init = UnixStream::connect(SOCKET)?;
        frame::send(&init, self).map(|()| init)
    }
}

/// Joins this process's standard streams to the command's, and returns its exit code.
pub(crate) fn run(
    session: u32,
    arguments: Vec<String>,
    has_terminal: bool,
    started: impl Fn(),
) -> io::Result<i32> {
    let init = InitMessage::Run { session, arguments, terminal: has_terminal.then(size) }.send()?;
    let (mut input, mut answers) = (Some(init.try_clone()?), io::BufReader::new(init));
    loop {
        let Frame { kind, number, payload } = Frame::read(&mut answers, CHUNK)?;
        let show = |mut out: Box<dyn Write>| out.write_all(&payload).and_then(|()| out.flush());
        let shown = match kind {
            OUTPUT => show(Box::new(io::stdout())),
            ERRORS => show(Box::new(io::stderr())),
            EXITED => return Ok(i32::from(number as u8)),
            _ => {
                let Some(input) = input.take() else { continue };
                started();
                if has_terminal && let Ok(mut settings) = termios::tcgetattr(io::stdin()) {
                    settings.make_raw();
                    termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings)?;
                    pass_on(session, SIGWINCH);
                }
                detach(move || feed(input));
                Ok(())
            }
        };
        if shown.is_err() {
            pass_on(session, SIGPIPE);
        }
    }
}

fn feed(mut init: UnixStream) -> io::Result<()> {
    _ = pump(io::stdin(), |bytes| init.write_all(bytes));
    init.shutdown(Shutdown::Write)
}

pub(crate) fn pass_on(session: u32, signal: i32) {
    _ = match signal {
        SIGWINCH => InitMessage::Resize { session, size: size() }.send(),
        _ => InitMessage::Signal { session, signal }.send(),
    };
}

fn size() -> Size {
    termios::tcgetwinsize(io::stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}
