//! Starts the commands that the host asks for, and carries their streams and signals.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use envc_sandbox::{Entry, Watched};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use super::{GuestRoot, audit, limits};
use crate::frame::{self, Frame, pump};
use crate::session::{ERRORS, EXITED, InitMessage, MAIN, OUTPUT, STARTED, Size};
use crate::tunnel::{PEER, Tunnel};
use crate::{FAILED, GuestPlan, detach, locked};

pub(super) struct Commands {
    guest: GuestPlan,
    root: GuestRoot,
    tunnel: Arc<Tunnel>,
    worktrees: fn(&Path) -> Vec<PathBuf>,
    running: Mutex<HashMap<u32, Running>>,
}

struct Running {
    pid: Pid,
    terminal: Option<OwnedFd>,
    exit: Sender<i32>,
}

/// The guest init's ends of a command's standard streams.
struct Streams {
    input: File,
    outputs: Vec<(u8, File)>,
    terminal: Option<OwnedFd>,
}

impl Commands {
    pub(super) fn new(
        guest: GuestPlan,
        root: GuestRoot,
        tunnel: Arc<Tunnel>,
        worktrees: fn(&Path) -> Vec<PathBuf>,
    ) -> Self {
        Self { guest, root, tunnel, worktrees, running: Mutex::default() }
    }

    /// Waits for every process, as process 1 must.
    pub(super) fn reap(&self) {
        loop {
            let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            if rustix::process::waitid(WaitId::All, ended).is_err() {
                std::thread::sleep(Duration::from_millis(20));
            }
            let mut running = locked(&self.running);
            if let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG)
                && let Some((_, command)) = running.extract_if(|_, each| each.pid == pid).next()
            {
                _ = command
                    .exit
                    .send(envc_sandbox::exit_code(ExitStatus::from_raw(status.as_raw())));
            }
        }
    }

    pub(super) fn answer(&self, host: &UnixStream) -> io::Result<()> {
        match frame::receive(host)? {
            InitMessage::Run { session, arguments, terminal } => {
                self.run(host, session, &arguments, terminal)
            }
            InitMessage::Signal { session, signal } => {
                Signal::from_named_raw(signal)
                    .into_iter()
                    .for_each(|signal| self.signal(session, signal));
                Ok(())
            }
            InitMessage::Resize { session, size } => {
                let running = locked(&self.running);
                let terminal = running.get(&session).and_then(|each| each.terminal.as_ref());
                terminal.map_or(Ok(()), |it| resize(it, size))
            }
            InitMessage::ForgetFiles => {
                self.root.caches.iter().try_for_each(|mut it| it.write_all(b"2"))
            }
        }
    }

    fn signal(&self, session: u32, signal: Signal) {
        let own = locked(&self.running).get(&session).map(|each| each.pid);
        if let Some(leader) = own.filter(|_| session == MAIN && signal == Signal::INT) {
            envc_sandbox::interrupt_session(leader.as_raw_nonzero().get());
            return;
        }
        if session == MAIN && signal != Signal::PIPE && self.guest.is_remote() {
            _ = super::remote::signal_task(self.guest.ids.0, signal);
            return;
        }
        // The group of process 1 stands for every other process.
        let group = if session == MAIN && signal != Signal::PIPE { Some(Pid::INIT) } else { own };
        _ = group.map(|group| rustix::process::kill_process_group(group, signal));
    }

    fn run(
        &self,
        host: &UnixStream,
        session: u32,
        arguments: &[String],
        size: Option<Size>,
    ) -> io::Result<()> {
        let answers = Mutex::new(host);
        let send = |kind, number: i32, bytes: &[u8]| {
            Frame::new(kind, number as u32, bytes).write(*locked(&answers))
        };
        let show_error = |text: String| send(ERRORS, 0, format!("envc: {text}\n").as_bytes());
        // Now, since at a limit there may be no thread to be had for it.
        let (alarm, far_end) = UnixStream::pair()?;
        self.tunnel.open(PEER, far_end);
        let (Streams { mut input, outputs, .. }, exit) = match self.start(session, arguments, size)
        {
            Ok(started) => started,
            Err(cause) => {
                show_error(format!("cannot start the command: {cause}"))?;
                return send(EXITED, FAILED, &[]);
            }
        };
        send(STARTED, 0, &[])?;
        let typed = host.try_clone()?;
        detach(move || pump(&typed, |bytes| input.write_all(bytes)));
        let mut code = std::thread::scope(|threads| {
            for (kind, output) in outputs {
                threads.spawn(move || pump(output, |bytes| send(kind, 0, bytes)));
            }
            if session != MAIN {
                return exit.recv().unwrap_or(FAILED);
            }
            let code = limits::wait(&exit, &self.root.refusals, &alarm);
            self.signal(MAIN, Signal::KILL);
            code
        });
        // The host fetches what a remote one keeps.
        if session == MAIN && !self.guest.is_remote() {
            for path in self.guest.keep.iter().chain(&(self.worktrees)(&self.guest.workspace)) {
                if let Err(cause) = self.root.kept.save(path) {
                    show_error(format!("cannot keep /{}: {cause}", path.display()))?;
                    code = FAILED;
                }
            }
        }
        send(EXITED, code, &[])
    }

    fn start(
        &self,
        session: u32,
        arguments: &[String],
        size: Option<Size>,
    ) -> io::Result<(Streams, Receiver<i32>)> {
        let GuestPlan { ids, is_confined, variables, workspace, watched, .. } = &self.guest;
        let (program, arguments) = arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments);
        command
            .env_clear()
            .envs(variables.iter().filter_map(|line| line.split_once('=')))
            .current_dir(workspace);
        let mut streams = self.connect(&mut command, size)?;

        let ((watcher, calls), (reports, host)) = (UnixStream::pair()?, UnixStream::pair()?);
        self.tunnel.open(PEER, host);
        let (watches_reads, gateway_port) = (!watched.is_empty(), self.guest.direct.connections);
        let watched = Watched { folders: watched.clone(), gateway_port, is_confined: *is_confined };
        detach(move || {
            envc_sandbox::watch(&calls, &watched, &|seen| audit::report(&reports, seen))
        });
        let cgroup = self.root.cgroup.as_ref().map(File::try_clone).transpose()?.map(Into::into);
        let (ids, is_confined, has_terminal) = (*ids, *is_confined, size.is_some());
        let entry = Entry { ids, is_confined, watches_reads, has_terminal, cgroup, watcher };
        entry.apply_to(&mut command);

        // Held, so that the reaper takes no child before it is known, or its failure is.
        let (mut running, (exit, code)) = (locked(&self.running), channel());
        let pid = Pid::from_child(&command.spawn()?);
        running.insert(session, Running { pid, terminal: streams.terminal.take(), exit });
        Ok((streams, code))
    }

    fn connect(&self, command: &mut Command, size: Option<Size>) -> io::Result<Streams> {
        // A program may open `/dev/stdout` afresh, which takes owning it.
        let give = |end: OwnedFd| {
            std::os::unix::fs::fchown(&end, Some(self.guest.ids.0), None).map(|()| end)
        };
        let Some(size) = size else {
            let [(stdin, input), (output, stdout), (errors, stderr)] =
                [io::pipe()?, io::pipe()?, io::pipe()?]
                    .map(|(read, write)| (OwnedFd::from(read), OwnedFd::from(write)));
            command.stdin(give(stdin)?).stdout(give(stdout)?).stderr(give(stderr)?);
            let outputs = vec![(OUTPUT, output.into()), (ERRORS, errors.into())];
            return Ok(Streams { input: input.into(), outputs, terminal: None });
        };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&terminal)?;
        resize(&terminal, size)?;
        let inner = give(rustix::pty::ioctl_tiocgptpeer(&terminal, flags)?)?;
        command.stdin(inner.try_clone()?).stdout(inner.try_clone()?).stderr(inner);
        let outputs = vec![(OUTPUT, terminal.try_clone()?.into())];
        Ok(Streams { input: terminal.try_clone()?.into(), outputs, terminal: Some(terminal) })
    }
}

fn resize(terminal: &OwnedFd, (ws_row, ws_col): Size) -> io::Result<()> {
    let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}
