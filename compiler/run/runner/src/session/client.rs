//! Connects the user's terminal to a holder. All that it shows, old or new, passes its own filter.

use std::io::{self, IsTerminal, PipeReader};
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anstyle_parse::{Parser, Perform};
use envc_error::{Context, Error, Result};
use envc_sandbox::locked;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, InputModes, OptionalActions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::keys::Keys;
use super::wire::{Message, Size, Start};
use super::{Ending, SOCKET, holder};
use crate::console::filter::Filter;
use crate::console::{
    CHUNK, PTY_FLAGS, Replies, discard_replies, is_interactive, is_same, wait, write_all,
};
use crate::control::at_socket;
use crate::{State, Task};

/// For a guest that reads no input, while more is pasted than the way to it holds.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// Why a client has stopped showing a task.
#[derive(Clone, Copy, PartialEq)]
pub enum Parting {
    /// The run is over, with this exit code.
    Ended(i32),
    /// The user asked for it.
    Detached,
    /// The client got this signal. A terminal that has gone away counts as SIGHUP.
    Signal(i32),
    /// Another terminal has attached.
    Replaced,
    /// The holder was killed, or has given up on a terminal that took no output.
    Lost,
}

/// Runs this process's command line again under a holder, and shows it. Also gives the task's
/// name, if its guest has started. If it `detaches`, it returns as soon as that has happened.
pub fn start(detaches: bool) -> Result<(Parting, Option<String>)> {
    let screen = if detaches { stderr() } else { stdout() };
    let is_in_front = || termios::tcgetpgrp(stdin()) == Ok(rustix::process::getpgrp());
    let is_attended = !detaches || screen.is_terminal() && is_in_front();
    let shows_errors = is_attended && is_same(screen, stderr());
    let run = || {
        let terminal = rustix::pty::openpt(PTY_FLAGS)?;
        rustix::pty::unlockpt(&terminal)?;
        let mut settings =
            if is_attended { termios::tcgetattr(stdin()) } else { termios::tcgetattr(&terminal) }?;
        if !is_attended {
            settings.input_modes |= InputModes::IUTF8;
        }
        termios::tcsetattr(&terminal, OptionalActions::Now, &settings)?;
        Size::of(screen).give_to(&terminal)?;
        let (ours, theirs) = UnixStream::pair()?;
        Message::Start(Start { detaches, is_attended, shows_errors }).send(&ours)?;
        // It is meant to outlive this process, so nobody waits for it.
        let _holder = Command::new(std::env::current_exe()?)
            .arg0(holder::NAME)
            .args(std::env::args_os().skip(1))
            .stdin(OwnedFd::from(theirs))
            .stdout(terminal)
            .spawn()?;
        Client::new(ours, screen, is_attended, detaches).run(&[])
    };
    run().could_not("start the task in the background")
}

/// Shows a task until it ends or is detached, or the last screen of one that ended unseen. `None`
/// if there is neither.
pub fn attach(task: &Task) -> Result<Option<Parting>> {
    if let Ok(holder) = at_socket(&task.folder, SOCKET, UnixStream::connect) {
        if !is_interactive() && task.record.state == State::Running {
            let name = &task.record.name;
            return Err(Error::input(format!("attaching to the task `{name}` needs a terminal"))
                .help(format!("`envc log --follow {name}` works without one")));
        }
        // A holder that is just ending does not answer, and one that is not greeted only ends.
        let greeting = match is_interactive() {
            true => Message::Attach(Size::of(stdout())).send(&holder),
            false => holder.set_read_timeout(Some(LONGEST_STALL)),
        };
        if let Ok(Message::Bytes(picture)) = greeting.and_then(|()| Message::receive(&holder)) {
            let client = Client::new(holder, stdout(), true, false);
            client.has_started.store(true, Ordering::SeqCst);
            let shown = client.run(&picture).could_not("connect the task to the terminal");
            return shown.map(|(parting, _)| Some(parting));
        }
    }
    let Some(Ending { exit, screen: Some(text), .. }) = super::ending(task) else {
        return Ok(None);
    };
    let mut view = View::new(stdout(), false);
    view.show(text.as_bytes()).could_not("show the task's last screen")?;
    view.reset();
    Ok(Some(Parting::Ended(exit)))
}

struct Client {
    holder: UnixStream,
    screen: BorrowedFd<'static>,
    has_keyboard: bool,
    detaches: bool,
    /// Until then there is no task to come back to, and the key is one like any other.
    has_started: AtomicBool,
    turn_to_send: Mutex<()>,
    parting: OnceLock<Parting>,
}

impl Client {
    fn new(
        holder: UnixStream,
        screen: BorrowedFd<'static>,
        has_keyboard: bool,
        detaches: bool,
    ) -> Self {
        let (has_started, turn_to_send, parting) = Default::default();
        Self { holder, screen, has_keyboard, detaches, has_started, turn_to_send, parting }
    }

    /// A terminal that has gone away fails each step of leaving it as it was, and needs none.
    fn run(&self, picture: &[u8]) -> io::Result<(Parting, Option<String>)> {
        self.holder.set_write_timeout(Some(LONGEST_STALL))?;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH])?;
        let (catching, (ended, running)) = (signals.handle(), io::pipe()?);
        let settings = self.has_keyboard.then(|| termios::tcgetattr(stdin())).transpose()?;
        if let Some(mut raw) = settings.clone() {
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let mut view = View::new(self.screen, !self.detaches && is_same(stdin(), self.screen));
        let (parting, name, replies) = std::thread::scope(|scope| {
            scope.spawn(|| signals.forever().for_each(|signal| self.caught(signal)));
            let typing = self.has_keyboard.then(|| scope.spawn(|| self.relay_input(&ended)));
            let (parting, name) = self.relay_output(&mut view, picture);
            self.leave(parting);
            catching.close();
            drop(running);
            (parting, name, typing.and_then(|typing| typing.join().ok()))
        });
        view.reset();
        if !self.detaches && !matches!(parting, Parting::Ended(_)) {
            // The cursor may be anywhere in what the guest has drawn.
            _ = write_all(self.screen, b"\r\n\x1b[J", None);
        }
        if let (Some(replies), Some(asked)) = (replies, view.filter.status_requests()) {
            _ = discard_replies(replies, asked);
        }
        if let Some(settings) = settings {
            _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
        }
        Ok((parting, name))
    }

    fn relay_output(&self, view: &mut View, picture: &[u8]) -> (Parting, Option<String>) {
        let (mut name, mut message) = (None, Ok(Message::Bytes(picture.into())));
        let parting = loop {
            match message {
                Ok(Message::Bytes(bytes)) => {
                    if view.show(&bytes).is_err() && !self.detaches {
                        self.leave(Parting::Signal(SIGHUP));
                    }
                }
                Ok(Message::Started(task)) => {
                    name = Some(task);
                    self.has_started.store(true, Ordering::SeqCst);
                    if self.detaches {
                        break Parting::Detached;
                    }
                }
                Ok(Message::Ended(code)) => break Parting::Ended(code),
                Ok(Message::Replaced) => break Parting::Replaced,
                _ => break *self.parting.get_or_init(|| Parting::Lost),
            }
            message = Message::receive(&self.holder);
        };
        (parting, name)
    }

    fn relay_input(&self, ended: &PipeReader) -> Replies {
        let (mut replies, mut keys, mut buffer) = (Replies::default(), Keys::default(), [0; CHUNK]);
        while let Ok([_, false]) = wait(stdin(), PollFlags::IN, ended) {
            let typed = match rustix::io::read(stdin(), &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => continue,
                Ok(0) | Err(_) => {
                    self.leave(Parting::Signal(SIGHUP));
                    break;
                }
                Ok(count) => &buffer[..count],
            };
            replies.count(typed);
            let key = keys.find(typed).filter(|_| self.has_started.load(Ordering::SeqCst));
            let for_guest = &typed[..key.unwrap_or(typed.len())];
            if !for_guest.is_empty() {
                self.send(Message::Bytes(for_guest.into()));
            }
            if key.is_some() {
                self.leave(Parting::Detached);
                break;
            }
        }
        replies
    }

    fn caught(&self, signal: i32) {
        match signal {
            SIGWINCH => self.send(Message::Resize(Size::of(self.screen))),
            SIGINT | SIGQUIT => self.send(Message::Signal(signal)),
            _ => self.leave(Parting::Signal(signal)),
        }
    }

    fn send(&self, message: Message) {
        let _turn = locked(&self.turn_to_send);
        if message.send(&self.holder).is_err() {
            self.leave(Parting::Lost);
        }
    }

    /// What the holder has sent already is still shown.
    fn leave(&self, why: Parting) {
        _ = self.parting.set(why);
        _ = self.holder.shutdown(Shutdown::Both);
    }
}

/// A terminal gets what the filter allows, and any other stream only the text.
struct View {
    screen: BorrowedFd<'static>,
    is_terminal: bool,
    filter: Filter,
}

impl View {
    fn new(screen: BorrowedFd<'static>, reads_replies: bool) -> Self {
        Self { screen, is_terminal: screen.is_terminal(), filter: Filter::new(reads_replies) }
    }

    fn show(&mut self, bytes: &[u8]) -> io::Result<()> {
        let allowed = self.filter.pass(bytes);
        if self.is_terminal {
            return write_all(self.screen, &allowed, None);
        }
        let (mut parser, mut text): (Parser, Text) = Default::default();
        allowed.into_iter().for_each(|byte| parser.advance(&mut text, byte));
        write_all(self.screen, text.0.as_bytes(), None)
    }

    fn reset(&self) {
        if self.is_terminal {
            _ = write_all(self.screen, &self.filter.undoing(), None);
        }
    }
}

#[derive(Default)]
struct Text(String);

impl Perform for Text {
    fn print(&mut self, character: char) {
        self.0.push(character);
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, b'\n' | b'\t') {
            self.0.push(byte.into());
        }
    }
}
