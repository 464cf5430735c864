//! Stands between the guest and the user's terminal, of which the guest never gets a descriptor.
//!
//! If standard input and output are both terminals, the runtime gets a pseudo-terminal of envc's.
//! Any other terminal becomes a pipe. So does a file, with its bytes unchanged, since crun would
//! give the file itself to the guest's user.

pub(crate) mod filter;
pub(crate) mod terminfo;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use envc_error::{Context, Result};
use envc_sandbox::{Streams, locked};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::OpenptFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};
use signal_hook::consts::SIGWINCH;
use signal_hook::iterator::{Handle, Signals};

use filter::Filter;

/// A terminal answers in order, so nothing of the guest's follows the answer to this.
const STATUS_REQUEST: &[u8] = b"\x1b[5n";
const STATUS_REPLY: &[u8] = b"\x1b[0n";
/// For a terminal that does not answer, and one that does not stop.
const LONGEST_SILENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const LONGEST_SETTLING: Duration = Duration::from_secs(20);
const BACKGROUND_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// More than a pipe can hold. What a process writes after its command has ended is not waited for.
pub(crate) const MOST_LEFT_OVER: usize = 2 << 20;
pub(crate) const CHUNK: usize = 16 << 10;
pub(crate) const PTY_FLAGS: OpenptFlags =
    OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// Whether the guest gets a terminal.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Whether standard error is a terminal on which a line feed does not return to the margin, as
/// while a guest has it.
pub fn is_stderr_raw() -> bool {
    termios::tcgetattr(stderr())
        .is_ok_and(|settings| !settings.output_modes.contains(termios::OutputModes::OPOST))
}

/// `None` unless standard output is a terminal that knows its size.
pub fn terminal_width() -> Option<usize> {
    termios::tcgetwinsize(stdout()).ok().map(|size| size.ws_col.into()).filter(|width| *width > 0)
}

/// Dropping it shows the last output, and leaves the terminal as it was found.
pub(crate) struct Console {
    /// Closing the writer tells the threads that the command has ended.
    ended: (Arc<PipeReader>, Option<PipeWriter>),
    screens: Vec<(BorrowedFd<'static>, JoinHandle<Option<Filter>>)>,
    /// Where typed input goes.
    input: Option<OwnedFd>,
    keyboard: Option<Keyboard>,
}

/// The user's terminal while it is raw.
struct Keyboard {
    settings: Termios,
    resizes: Handle,
    relay: JoinHandle<Replies>,
}

impl Console {
    /// Also gives the streams for the runtime.
    pub(crate) fn open() -> Result<(Self, Streams)> {
        Self::connect().could_not("connect the task to the terminal")
    }

    fn connect() -> io::Result<(Self, Streams)> {
        let (ended, running) = io::pipe()?;
        let ended = (Arc::new(ended), Some(running));
        let mut console = Self { ended, screens: Vec::new(), input: None, keyboard: None };
        let mut streams = Streams::default();
        if is_interactive() {
            let (ours, theirs) = pseudo_terminal()?;
            console.input = Some(ours.try_clone()?);
            let filter = Filter::new(is_same(stdin(), stdout()));
            console.show(ours, stdout(), Some(filter))?;
            (streams.input, streams.output) = (Some(theirs.try_clone()?), Some(theirs));
        } else {
            if !is_channel(stdin())? {
                let (theirs, ours) = pipe()?;
                (console.input, streams.input) = (Some(ours), Some(theirs));
            }
            streams.output = console.pipe_to(stdout())?;
        }
        streams.errors = match &streams.output {
            Some(output) if is_same(stdout(), stderr()) => Some(output.try_clone()?),
            _ => console.pipe_to(stderr())?,
        };
        Ok((console, streams))
    }

    fn pipe_to(&mut self, screen: BorrowedFd<'static>) -> io::Result<Option<OwnedFd>> {
        if is_channel(screen)? {
            return Ok(None);
        }
        let ((ours, theirs), filter) = (pipe()?, screen.is_terminal().then(|| Filter::new(false)));
        self.show(ours, screen, filter).map(|()| Some(theirs))
    }

    fn show(
        &mut self,
        source: OwnedFd,
        screen: BorrowedFd<'static>,
        filter: Option<Filter>,
    ) -> io::Result<()> {
        let ended = self.ended.0.clone();
        let relay = move || relay_output(&source, screen, filter, &ended);
        self.screens.push((screen, std::thread::Builder::new().spawn(relay)?));
        Ok(())
    }

    /// From here on, what the user types goes to the guest.
    pub(crate) fn attach(&mut self) -> Result<()> {
        let Some(input) = self.input.take() else { return Ok(()) };
        let ended = self.ended.0.clone();
        let attach = || {
            rustix::io::ioctl_fionbio(&input, true)?;
            if !is_interactive() {
                // Not waited for: a pager may take the line that this is about to read.
                std::thread::Builder::new().spawn(move || relay_input(&input, &ended))?;
                return Ok(None);
            }
            let (mut signals, terminal) = (Signals::new([SIGWINCH])?, input.try_clone()?);
            let (resizes, settings) = (signals.handle(), termios::tcgetattr(stdin())?);
            copy_size(&terminal)?;
            std::thread::Builder::new()
                .spawn(move || signals.forever().try_for_each(|_| copy_size(&terminal)))?;
            let mut raw = settings.clone();
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
            let relay = std::thread::Builder::new().spawn(move || relay_input(&input, &ended))?;
            io::Result::Ok(Some(Keyboard { settings, resizes, relay }))
        };
        self.keyboard = attach().could_not("connect the task to the terminal")?;
        Ok(())
    }
}

/// A terminal that has gone away fails each step here, and needs none of them.
impl Drop for Console {
    fn drop(&mut self) {
        self.ended.1 = None;
        let mut status_requests = None;
        for (screen, relay) in self.screens.drain(..) {
            let Ok(Some(filter)) = relay.join() else { continue };
            _ = write_all(screen, &filter.undoing(), None);
            status_requests = status_requests.or(filter.status_requests());
        }
        let Some(Keyboard { settings, resizes, relay }) = self.keyboard.take() else { return };
        resizes.close();
        if let (Ok(replies), Some(asked)) = (relay.join(), status_requests) {
            _ = discard_replies(replies, asked);
        }
        _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
    }
}

/// envc's end, and the runtime's.
fn pseudo_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = rustix::pty::openpt(PTY_FLAGS)?;
    rustix::pty::unlockpt(&ours)?;
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, PTY_FLAGS)?;
    // Lines are edited and echoed by the guest's own terminal, once it has one.
    let mut settings = termios::tcgetattr(stdin())?;
    settings.local_modes -= LocalModes::ECHO | LocalModes::ICANON;
    termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    copy_size(&ours).map(|()| (ours, theirs))
}

fn copy_size(terminal: &OwnedFd) -> io::Result<()> {
    Ok(termios::tcsetwinsize(terminal, termios::tcgetwinsize(stdout())?)?)
}

/// The guest may be another user, and may open `/dev/stdout` afresh.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::fs::fchmod(&reader, 0o666.into())?;
    Ok((reader.into(), writer.into()))
}

/// A pipe or a socket, which the runtime can have as it is.
fn is_channel(stream: BorrowedFd) -> io::Result<bool> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    Ok(kind.is_fifo() || kind.is_socket())
}

/// `/dev/tty` is a file of its own, but only one terminal tells its session.
pub(crate) fn is_same(one: BorrowedFd, other: BorrowedFd) -> bool {
    let identity = |each| rustix::fs::fstat(each).map(|found| (found.st_dev, found.st_ino));
    identity(one).is_ok_and(|one| Ok(one) == identity(other))
        || [one, other].iter().all(|each| termios::tcgetsid(each).is_ok())
}

fn relay_output(
    source: &OwnedFd,
    screen: BorrowedFd,
    mut filter: Option<Filter>,
    ended: &PipeReader,
) -> Option<Filter> {
    let (mut buffer, mut left_over) = ([0; CHUNK], 0);
    while left_over < MOST_LEFT_OVER
        && let Ok([true, has_ended]) = wait(source.as_fd(), PollFlags::IN, ended)
    {
        let count = match rustix::io::read(source, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => continue,
            Ok(0) | Err(_) => break,
            Ok(count) => count,
        };
        left_over += if has_ended { count } else { 0 };
        let bytes = &buffer[..count];
        if let Some(filter) = &mut filter {
            let (allowed, _turn) = (filter.pass(bytes), turn_to_write());
            // With the terminal gone, the guest must still not be blocked.
            _ = write_all(screen, &allowed, None);
        } else if write_all(screen, bytes, None).is_err() {
            // The pipe closes, so the guest's next write fails too.
            break;
        }
    }
    filter
}

/// Two streams may lead to one terminal, where halves of two sequences would make a third.
fn turn_to_write() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    locked(&TURN)
}

fn relay_input(guest: &OwnedFd, ended: &PipeReader) -> Replies {
    let (mut replies, mut buffer) = (Replies::default(), [0; CHUNK]);
    while let Ok([_, false]) = wait(stdin(), PollFlags::IN, ended) {
        // A job in the background that read would be stopped, and its guest left unwatched.
        if termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
            _ = poll(&mut [PollFd::new(ended, PollFlags::IN)], Some(&BACKGROUND_PAUSE));
            continue;
        }
        let typed = match rustix::io::read(stdin(), &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => continue,
            Ok(0) | Err(_) => break,
            Ok(count) => &buffer[..count],
        };
        replies.count(typed);
        if write_all(guest.as_fd(), typed, Some(ended)).is_err() {
            break;
        }
    }
    replies
}

/// Reads what the terminal still has to say to the guest, which `asked` for its status that often.
pub(crate) fn discard_replies(mut replies: Replies, asked: usize) -> io::Result<()> {
    // The user may have typed one.
    replies.seen = replies.seen.min(asked);
    write_all(stdout(), STATUS_REQUEST, None)?;
    let (began, mut buffer) = (Instant::now(), [0; CHUNK]);
    let wait = || poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&LONGEST_SILENCE));
    while replies.seen <= asked && began.elapsed() < LONGEST_SETTLING && retry_on_intr(wait)? > 0 {
        match rustix::io::read(stdin(), &mut buffer)? {
            0 => break,
            count => replies.count(&buffer[..count]),
        }
    }
    Ok(termios::tcflush(stdin(), QueueSelector::IFlush)?)
}

/// Counts each [`STATUS_REPLY`] in the input.
#[derive(Default)]
pub(crate) struct Replies {
    seen: usize,
    last: [u8; STATUS_REPLY.len()],
}

impl Replies {
    pub(crate) fn count(&mut self, input: &[u8]) {
        for byte in input {
            self.last.rotate_left(1);
            self.last[STATUS_REPLY.len() - 1] = *byte;
            self.seen += usize::from(self.last == STATUS_REPLY);
        }
    }
}

/// Whether `stream` is ready, and whether the command has ended. One of them is true.
pub(crate) fn wait(
    stream: BorrowedFd,
    event: PollFlags,
    ended: &PipeReader,
) -> io::Result<[bool; 2]> {
    let mut both = [PollFd::new(&stream, event), PollFd::new(ended, PollFlags::IN)];
    retry_on_intr(|| poll(&mut both, None))?;
    Ok(both.map(|each| !each.revents().is_empty()))
}

/// Also to a stream that does not block. It gives up on a full one once the command has `ended`.
pub(crate) fn write_all(
    stream: BorrowedFd,
    mut bytes: &[u8],
    ended: Option<&PipeReader>,
) -> io::Result<()> {
    while !bytes.is_empty() {
        match (retry_on_intr(|| rustix::io::write(stream, bytes)), ended) {
            (Err(Errno::AGAIN), None) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None))?;
            }
            (Err(Errno::AGAIN), Some(ended)) => {
                if wait(stream, PollFlags::OUT, ended)?[1] {
                    return Err(io::ErrorKind::BrokenPipe.into());
                }
            }
            (written, _) => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
