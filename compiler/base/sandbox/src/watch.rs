//! Watches from outside what a guest runs and reads. Each call waits until it has been recorded.
//!
//! The kernel alone decides a call's result. What the watcher cannot see, it records as unseen.
//!
//! The path is read before the kernel reads it, so a guest that races itself on purpose can have
//! one name recorded and another opened. It gains no access by that.

mod locate;
pub(crate) mod runtime;
mod socket;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::channel;

use rustix::io::Errno;

use crate::channel::receive_descriptors;
use crate::emulate::notification::{Answer, Listener, PendingCall};
use crate::emulate::restart_after_signal;
use crate::filter::NOT_FOR_READING;
use locate::{Identity, Lookup};

const MOST_ARGUMENTS: usize = 1024;
const LONGEST_ARGUMENTS: usize = 64 << 10;
/// Stands for the arguments that are left out.
const MORE: &str = "…";

/// Paths are the guest's, with symlinks resolved.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Seen {
    Exec {
        program: PathBuf,
        arguments: Vec<String>,
    },
    Read(PathBuf),
    /// The kernel of a VM or of an engine's container has enforced a limit on the task.
    Refused(crate::limits::Resource),
}

struct Watcher<'a> {
    watched: &'a [PathBuf],
    /// The host's root, if a runtime has the filter too. No guest can have that root.
    runtime_root: Option<Identity>,
    has_unshared: bool,
}

enum Decision {
    Record(Seen),
    Answer(Answer),
}

/// Serves the seccomp listener that is sent over `connection`, until its last process is gone.
/// A call that `record` refuses fails. Only reads below `watched` are recorded.
pub fn watch(
    connection: &UnixStream,
    watched: &[PathBuf],
    record: &dyn Fn(Seen) -> bool,
) -> io::Result<()> {
    let (sender, mut descriptors) = receive_descriptors(connection)?;
    let listener = &Listener::new(descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)?)?;
    let own_root = || Identity::of(&std::fs::File::open("/")?).map_err(io::Error::from);
    let runtime_root = (sender == runtime::NAME.as_bytes()).then(own_root).transpose()?;
    let mut watcher = Watcher { watched, runtime_root, has_unshared: false };
    // A signal can interrupt a call until it is received, so receiving never waits for the log.
    let (to_record, unrecorded) = channel();
    let receive = move || {
        while let Some(call) = listener.next()? {
            match watcher.look_at(&call) {
                Decision::Record(seen) => _ = to_record.send((call, seen)),
                Decision::Answer(answer) => call.reply(answer),
            }
        }
        Ok(())
    };
    std::thread::scope(|threads| {
        let receiver = std::thread::Builder::new().spawn_scoped(threads, receive)?;
        for (call, seen) in unrecorded {
            call.reply(if record(seen) { Answer::Proceed } else { Answer::Fail(Errno::IO) });
        }
        receiver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Watcher<'_> {
    fn look_at(&mut self, call: &PendingCall) -> Decision {
        let root = Lookup::root(call);
        if root.as_ref().is_ok_and(|(_, root)| Some(*root) == self.runtime_root) {
            return Decision::Answer(Answer::Proceed);
        }
        let lookup = |base: Option<usize>, path| Lookup {
            call,
            root,
            base: base.map_or(libc::AT_FDCWD, |position| call.argument(position) as i32),
            path: call.argument(path),
            is_rooted_at_base: false,
        };
        let seen = match call.name() {
            Some("execve") => exec(lookup(None, 0), call.argument(1)),
            Some("execveat") => exec(lookup(Some(0), 1), call.argument(2)),
            Some("open") => self.read(lookup(None, 0)),
            Some("openat") => self.read(lookup(Some(0), 1)),
            Some("openat2") => self.read_as_described(lookup(Some(0), 1), call.argument(2)),
            Some("rt_sigaction") => {
                restart_after_signal(call);
                None
            }
            Some("socketcall") => {
                return Decision::Answer(socket::make(call).unwrap_or_else(Answer::Fail));
            }
            // Without root, the first program makes the one namespace that gives the user an id.
            Some("unshare") if std::mem::replace(&mut self.has_unshared, true) => {
                return Decision::Answer(Answer::Fail(Errno::PERM));
            }
            _ => None,
        };
        seen.map_or(Decision::Answer(Answer::Proceed), Decision::Record)
    }

    fn read(&self, lookup: Lookup) -> Option<Seen> {
        match lookup.file() {
            Ok(file) => file.filter(|file| self.watched.iter().any(|it| file.starts_with(it))),
            Err(unseen) => Some(unseen),
        }
        .map(Seen::Read)
    }

    /// `how` is the address of an `open_how`: flags, mode and rules for the lookup.
    fn read_as_described(&self, lookup: Lookup, how: u64) -> Option<Seen> {
        let word = |index: u64| lookup.call.number(how.wrapping_add(8 * index), 8);
        match (word(0), word(2)) {
            (Ok(flags), _) if flags as u32 & NOT_FOR_READING != 0 => None,
            (Ok(_), Ok(rules)) => self
                .read(Lookup { is_rooted_at_base: rules & libc::RESOLVE_IN_ROOT != 0, ..lookup }),
            _ => Some(Seen::Read(locate::unseen(lookup.call, None))),
        }
    }
}

/// `list` is the address of the arguments.
fn exec(lookup: Lookup, list: u64) -> Option<Seen> {
    let call = lookup.call;
    // A search of PATH tries many names that lead to no file.
    let program = lookup.file().unwrap_or_else(Some)?;
    let mut arguments = Vec::new();
    if list != 0 && read_arguments(call, list, &mut arguments).is_err() {
        arguments.push(MORE.into());
    }
    Some(Seen::Exec { program, arguments })
}

/// Fails if `arguments` does not get them all.
fn read_arguments(call: &PendingCall, list: u64, arguments: &mut Vec<String>) -> Result<(), Errno> {
    let (size, mut room) = (call.abi().pointer_size(), LONGEST_ARGUMENTS);
    for index in 0..MOST_ARGUMENTS {
        let address = call.number(list.wrapping_add((index * size) as u64), size)?;
        if address == 0 {
            return Ok(());
        }
        let argument = call.text(address, room)?;
        arguments.push(String::from_utf8_lossy(&argument).into());
        room = room.checked_sub(argument.len() + 1).ok_or(Errno::TOOBIG)?;
    }
    Err(Errno::TOOBIG)
}
