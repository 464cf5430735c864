//! The background process that owns a task's terminal.
//!
//! It starts with a socket to the first client as standard input, the pseudo-terminal as standard
//! output, and the user's command line as its arguments.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use envc_sandbox::locked;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, kill_process};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin, stdout};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::screen::Screen;
use super::wire::{Message, Size, Start};
use super::{ENDING, Ending, HELD, SOCKET, Started, Status};
use crate::console::{CHUNK, MOST_LEFT_OVER, PTY_FLAGS, write_all};
use crate::control::at_socket;
use crate::handoff::Fingerprints;
use crate::{FAILED, disk, logins};

pub(super) const NAME: &str = "envc-holder";
/// A client that takes nothing for this long is detached, since the guest is waiting for it.
const LONGEST_STALL: Duration = Duration::from_secs(10);
/// Long enough for a program to see one size before it gets the next.
const REDRAW_PAUSE: Duration = Duration::from_millis(100);
const MOST_OWED: usize = 256;

struct Holder {
    terminal: OwnedFd,
    /// The process that runs the task, and a pipe that closes when it has ended.
    runner: Pid,
    ended: PipeReader,
    state: Mutex<State>,
}

struct State {
    screen: Screen,
    client: Option<Arc<UnixStream>>,
    /// The replies to what the client has been asked since it last sent anything. If it goes away
    /// now, the guest is still waiting for them.
    owed: String,
    /// The task's, once its guest has started.
    folder: Option<PathBuf>,
    secrets: Fingerprints,
}

pub(crate) fn become_holder_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    let Ok(client) = stdin().try_clone_to_owned().map(UnixStream::from) else {
        std::process::exit(FAILED)
    };
    let client = Arc::new(client);
    if let Err(cause) = hold(&client) {
        let text = format!("error: could not hold the task's terminal: {cause}\r\n");
        _ = Message::Bytes(text.into()).send(&client);
        _ = Message::Ended(FAILED).send(&client);
        std::process::exit(FAILED)
    }
    std::process::exit(0)
}

fn hold(client: &Arc<UnixStream>) -> io::Result<()> {
    rustix::process::setsid()?;
    let Message::Start(start) = Message::receive(client)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    client.set_write_timeout(Some(LONGEST_STALL))?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let terminal = stdout().try_clone_to_owned()?;
    rustix::io::ioctl_fionbio(&terminal, true)?;
    // This stays open, so that the terminal never reads as closed.
    let theirs = rustix::pty::ioctl_tiocgptpeer(&terminal, PTY_FLAGS)?;
    rustix::process::ioctl_tiocsctty(&theirs)?;
    let ((news, announcer), (ended, running)) = (io::pipe()?, io::pipe()?);
    dup2_stdout(announcer)?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    envc_sandbox::limits::outlive_login();
    let mut child = run_command(start, &theirs)?;
    // Whoever reads the first client's standard error waits until nobody has it.
    dup2_stdin(&nothing)?;
    dup2_stderr(&nothing)?;

    let screen = Screen::new(Size::of(&terminal));
    let state = State {
        screen,
        client: Some(client.clone()),
        owed: String::new(),
        folder: None,
        secrets: Fingerprints::default(),
    };
    let runner = Pid::from_child(&child);
    let holder = Arc::new(Holder { terminal, runner, ended, state: Mutex::new(state) });
    let waiting = thread::Builder::new().spawn(move || {
        let _running = running;
        child.wait()
    })?;
    thread::Builder::new().spawn(move || {
        // The other two come from the terminal, which sends them to the runner as well.
        for _ in signals.forever().filter(|signal| [SIGHUP, SIGTERM].contains(signal)) {
            _ = kill_process(runner, Signal::TERM);
        }
    })?;
    let (listening, first) = (holder.clone(), client.clone());
    thread::Builder::new().spawn(move || listening.listen_to(&first))?;

    holder.relay(&news, start)?;
    let status = waiting.join().map_err(|_| io::Error::other("the task was lost"))??;
    holder.finish(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(FAILED))
}

fn run_command(start: Start, terminal: &OwnedFd) -> io::Result<Child> {
    let stream = || terminal.try_clone().map(Stdio::from);
    Command::new(std::env::current_exe()?)
        .arg0(HELD)
        .args(std::env::args_os().skip(1))
        .stdin(if start.is_attended { stream()? } else { Stdio::null() })
        .stdout(stream()?)
        .stderr(if start.shows_errors { stream()? } else { Stdio::inherit() })
        .spawn()
}

impl Holder {
    /// Shows the output until the runner has ended.
    fn relay(self: &Arc<Self>, news: &PipeReader, start: Start) -> io::Result<()> {
        let (mut buffer, mut left_over) = ([0; CHUNK], 0);
        while left_over < MOST_LEFT_OVER {
            let streams = [self.terminal.as_fd(), news.as_fd(), self.ended.as_fd()];
            let mut streams = streams.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut streams, None))?;
            let [_, has_news, has_ended] = streams.map(|it| !it.revents().is_empty());
            let count = match rustix::io::read(&self.terminal, &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => 0,
                count => count?,
            };
            if count > 0 {
                self.show(&buffer[..count]);
            }
            if has_news {
                let mut line = String::new();
                BufReader::new(news).read_line(&mut line)?;
                self.open(serde_json::from_str(&line)?, start)?;
            }
            match (has_ended, count) {
                (true, 0) => break,
                (true, _) => left_over += count,
                (false, _) => {}
            }
        }
        Ok(())
    }

    fn show(&self, output: &[u8]) {
        let mut state = locked(&self.state);
        let (shown, replies) = state.screen.draw(output);
        if state.client.is_none() {
            return self.answer(&replies);
        }
        if state.owed.len() < MOST_OWED {
            state.owed += &replies;
        }
        self.tell(&mut state, Message::Bytes(shown));
    }

    /// A guest that asks and does not read loses its replies, and blocks nothing.
    fn answer(&self, replies: &str) {
        if !replies.is_empty() {
            _ = rustix::io::write(&self.terminal, replies.as_bytes());
        }
    }

    fn tell(&self, state: &mut State, message: Message) {
        if state.client.as_ref().is_some_and(|client| message.send(client).is_err()) {
            self.detach(state);
        }
    }

    fn detach(&self, state: &mut State) {
        let Some(client) = state.client.take() else { return };
        _ = client.shutdown(Shutdown::Both);
        self.answer(&std::mem::take(&mut state.owed));
        // Nobody could attach to answer a question, and there is no work to lose yet.
        if state.folder.is_none() {
            _ = kill_process(self.runner, Signal::HUP);
        }
    }

    /// From here on, other clients can attach.
    fn open(
        self: &Arc<Self>,
        Started { name, folder, secrets }: Started,
        start: Start,
    ) -> io::Result<()> {
        let (listener, holder) = (at_socket(&folder, SOCKET, UnixListener::bind)?, self.clone());
        let mut state = locked(&self.state);
        thread::Builder::new().spawn(move || {
            for client in listener.incoming().map_while(io::Result::ok) {
                let holder = holder.clone();
                _ = thread::Builder::new().spawn(move || holder.greet(&Arc::new(client)));
            }
        })?;
        (state.folder, state.secrets) = (Some(folder), secrets);
        self.tell(&mut state, Message::Started(name));
        if start.detaches {
            self.detach(&mut state);
        }
        Ok(())
    }

    fn greet(&self, client: &Arc<UnixStream>) -> io::Result<()> {
        client.set_write_timeout(Some(LONGEST_STALL))?;
        let request = Message::receive(client)?;
        let mut state = locked(&self.state);
        let Message::Attach(size) = request else {
            let (is_attached, title) = (Some(state.client.is_some()), state.screen.title());
            return Message::Status(Status { is_attached, title }).send(client);
        };
        self.tell(&mut state, Message::Replaced);
        self.detach(&mut state);
        state.client = Some(client.clone());
        state.screen.resize(size);
        let picture = state.screen.picture();
        self.tell(&mut state, Message::Bytes(picture));
        drop(state);

        // The copy lacks some things, such as links, and a program redraws only for a new size.
        if Size::of(&self.terminal) == size {
            _ = Size { columns: size.columns.saturating_sub(1), ..size }.give_to(&self.terminal);
            thread::sleep(REDRAW_PAUSE);
        }
        _ = locked(&self.state).screen.size().give_to(&self.terminal);
        self.listen_to(client);
        Ok(())
    }

    fn listen_to(&self, client: &Arc<UnixStream>) {
        loop {
            let message = Message::receive(client);
            let mut state = locked(&self.state);
            if !state.client.as_ref().is_some_and(|current| Arc::ptr_eq(current, client)) {
                return;
            }
            match message {
                Ok(Message::Bytes(typed)) => {
                    state.owed.clear();
                    // The guest may not read until its output has been taken.
                    drop(state);
                    _ = write_all(self.terminal.as_fd(), &typed, Some(&self.ended));
                }
                Ok(Message::Resize(size)) => {
                    state.screen.resize(size);
                    _ = size.give_to(&self.terminal);
                }
                Ok(Message::Signal(number)) => {
                    _ = Signal::from_named_raw(number).map(|it| kill_process(self.runner, it));
                }
                _ => return self.detach(&mut state),
            }
        }
    }

    /// It keeps the lock to the end, so a client that comes now finds what is written here. An
    /// attached one is told last, since its user's next command may remove or resume the task.
    fn finish(&self, exit: i32) -> ! {
        let state = locked(&self.state);
        if let Some(folder) = &state.folder {
            // What cannot be masked is not stored.
            let secrets = logins::recorded_secrets(folder, &state.secrets).ok();
            let mask = |text: String| Some(secrets.as_ref()?.mask(&text));
            let screen = state.client.is_none().then(|| state.screen.transcript()).and_then(mask);
            let title = state.screen.title().and_then(mask);
            let ending = serde_json::to_vec(&Ending { exit, title, screen });
            // Without it, `attach` shows the outcome that the task's record has.
            _ = ending.map(|ending| envc_store::replace(&folder.join(ENDING), &ending));
            _ = disk::remove(&folder.join(SOCKET));
        }
        _ = state.client.as_ref().map(|client| Message::Ended(exit).send(client));
        std::process::exit(0)
    }
}
