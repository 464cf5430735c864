//! Stands in for a seccomp listener where the kernel refuses one.
//!
//! The *tracer* follows a process and all that it starts with ptrace. It sends each call that the
//! filter stops over a socket, as a listener's notification, and carries out the response. If
//! it ends, the kernel kills all that it traces.
//!
//! It is a process, because any thread's `wait` would take the events of a tracing thread. It is a
//! fork of one with threads, so it allocates nothing.

pub(crate) mod message;
mod ptrace;

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use libc::{seccomp_data, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};

use crate::checked;
use crate::filter::{Abi, MAKE_SOCKET, TRACE_MARK};
use message::{receive, send};
use ptrace::{CONTINUE, LISTEN, SEIZE, SyscallInfo, UNTIL_RETURN, request, skip};

const EVENT_STOP: i32 = 128;
/// The signal of the stop at a call's return.
const RETURNED: i32 = libc::SIGTRAP | 0x80;
/// The number of `socket` for 32-bit x86.
const SOCKET: u64 = 359;
const MOST_REPLACED: usize = 1024;

/// With the stop at `exec`, a late response cannot release a call of a thread that has taken over
/// its leader's id.
const OPTIONS: i32 = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_EXITKILL;
/// No kernel gives a thread an id as high as this.
const THREAD_IDS: usize = 1 << 22;

/// Dropping it waits for the process, which ends when its socket closes.
pub(crate) struct Tracer(Option<Pid>);

impl Tracer {
    /// Traces the process that made `greeting`, and then writes a byte to that. Also returns the
    /// socket for its calls, which ends when the last traced process does.
    pub(crate) fn start(greeting: OwnedFd) -> io::Result<(Self, OwnedFd)> {
        let first = rustix::net::sockopt::socket_peercred(&greeting)?.pid;
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        // Only the pages that are written take memory.
        let mut waiting = vec![0_u32; THREAD_IDS];
        let mut replaced = Vec::with_capacity(MOST_REPLACED);
        // SAFETY: the child makes only system calls, allocates nothing, and ends without unwinding.
        match checked(unsafe { libc::fork() })? {
            0 => {
                let traced = take_over(first, &greeting, &theirs).and_then(|events| {
                    let socket = rustix::stdio::stdin();
                    let (waiting, replaced) = (&mut waiting[..], &mut replaced);
                    Tracing { socket, waiting, replaced, last_call: 0 }.serve(&events)
                });
                // SAFETY: it runs none of the parent's handlers.
                unsafe { libc::_exit(traced.is_err().into()) }
            }
            child => Ok((Self(Pid::from_raw(child)), ours)),
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // In process 1, another thread may have reaped it.
        _ = retry_on_intr(|| rustix::process::waitpid(self.0, WaitOptions::empty()));
    }
}

/// Keeps only `socket`, as standard input. Returns what is readable after a traced thread stops.
fn take_over(first: Pid, greeting: &OwnedFd, socket: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: a set of signals holds only integers, and no handler is installed.
    let child_signal = unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        // What is sent to envc's group, or to all of a container, is not meant for this process.
        libc::sigfillset(&mut signals);
        checked(libc::sigprocmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut()))?;
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        signals
    };
    rustix::stdio::dup2_stdin(socket)?;
    rustix::stdio::dup2_stdout(greeting)?;
    // SAFETY: this process never again uses or drops what owns them.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0) })?;
    // SAFETY: it only reads the set.
    let events = checked(unsafe { libc::signalfd(-1, &child_signal, libc::SFD_NONBLOCK) })?;
    request(SEIZE, first.as_raw_nonzero().get(), 0, OPTIONS as usize)?;
    rustix::io::write(rustix::stdio::stdout(), &[1])?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(events) })
}

struct Tracing<'a> {
    socket: BorrowedFd<'a>,
    /// By thread, the number of the call that it waits in, or 0.
    waiting: &'a mut [u32],
    /// Each thread that is in another call than it made, with the registers to give back.
    replaced: &'a mut Vec<(i32, [u64; 4])>,
    last_call: u32,
}

impl Tracing<'_> {
    fn serve(&mut self, events: &OwnedFd) -> io::Result<()> {
        let (socket, mut may_have_event) = (self.socket, true);
        loop {
            // An event is taken only if its call can be sent. Otherwise both sides could be
            // waiting to write.
            let room = if may_have_event { PollFlags::OUT } else { PollFlags::empty() };
            let mut ready =
                [PollFd::new(&socket, PollFlags::IN | room), PollFd::new(events, PollFlags::IN)];
            retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            let [of_socket, of_events] = ready.map(|each| each.revents());
            if !of_events.is_empty() {
                _ = rustix::io::read(events, &mut [0_u8; size_of::<libc::signalfd_siginfo>()]);
                may_have_event = true;
            }
            if of_socket.intersects(!PollFlags::OUT) {
                let Some(response) = receive(socket)? else { return Ok(()) };
                self.respond(response)?;
            }
            if of_socket.contains(PollFlags::OUT) {
                let mut status = 0;
                // SAFETY: it writes one integer.
                match unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::WNOHANG) } {
                    // Nothing is left to trace.
                    -1 => return Ok(()),
                    0 => may_have_event = false,
                    thread => unless_killed(self.handle(thread, status))?,
                }
            }
        }
    }

    fn call_of(&mut self, thread: i32) -> io::Result<&mut u32> {
        self.waiting.get_mut(thread as usize).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn handle(&mut self, thread: i32, status: i32) -> io::Result<()> {
        *self.call_of(thread)? = 0;
        let place = self.replaced.iter().position(|(each, _)| *each == thread);
        let replaced = place.map(|place| self.replaced.swap_remove(place).1);
        if !libc::WIFSTOPPED(status) {
            return Ok(());
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_SECCOMP, _) => self.notify(thread),
            // Job control: it stays stopped until SIGCONT.
            (EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
                request(LISTEN, thread, 0, 0)
            }
            (0, RETURNED) => {
                replaced.map_or(Ok(()), |call| ptrace::set_call(thread, call))?;
                request(CONTINUE, thread, 0, 0)
            }
            (0, signal) => request(CONTINUE, thread, 0, signal as usize),
            _ => request(CONTINUE, thread, 0, 0),
        }
    }

    fn notify(&mut self, thread: i32) -> io::Result<()> {
        let SyscallInfo { arch, instruction_pointer, number, args, mark, .. } =
            ptrace::syscall_info(thread)?;
        // The guest's own filter has asked for a tracer, and it has none.
        if mark != TRACE_MARK {
            return fail(thread, libc::ENOSYS);
        }
        if arch == Abi::Compat32.id()
            && Abi::Compat32.name(number as u32) == Some("socketcall")
            && args[0] as u32 == MAKE_SOCKET
        {
            return self.make_socket(thread, [number, args[0], args[1], args[2]]);
        }
        let call = self.last_call.checked_add(1).unwrap_or(1);
        self.last_call = call;
        *self.call_of(thread)? = call;
        let data = seccomp_data { nr: number as i32, arch, instruction_pointer, args };
        let pid = thread.cast_unsigned();
        let id = (u64::from(call) << 32) | u64::from(pid);
        send(self.socket, &seccomp_notif { id, pid, flags: 0, data })
    }

    /// A tracer cannot pass a socket in, as a listener does for `socketcall`. So that becomes a call
    /// of `socket`, with its arguments in registers, which the kernel puts through the filter.
    fn make_socket(&mut self, thread: i32, call: [u64; 4]) -> io::Result<()> {
        let Ok([family, kind, protocol]) = ptrace::three_words(thread, call[2] as u32) else {
            return fail(thread, libc::EFAULT);
        };
        if self.replaced.len() == MOST_REPLACED {
            return fail(thread, libc::ENOBUFS);
        }
        ptrace::set_call(thread, [SOCKET, family, kind, protocol])?;
        self.replaced.push((thread, call));
        request(UNTIL_RETURN, thread, 0, 0)
    }

    fn respond(&mut self, response: seccomp_notif_resp) -> io::Result<()> {
        let (call, thread) = ((response.id >> 32) as u32, response.id as i32);
        let waiting = self.call_of(thread)?;
        if *waiting != call {
            return Ok(());
        }
        *waiting = 0;
        let prepared = match (response.flags, response.error) {
            (0, 0) => skip(thread, response.val),
            (0, error) => skip(thread, error.into()),
            _ => Ok(()),
        };
        unless_killed(prepared.and_then(|()| request(CONTINUE, thread, 0, 0)))
    }
}

fn fail(thread: i32, errno: i32) -> io::Result<()> {
    skip(thread, (-errno).into())?;
    request(CONTINUE, thread, 0, 0)
}

/// A stopped thread can be killed at any time.
fn unless_killed(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        outcome => outcome,
    }
}
