//! Watches from outside what a guest runs and reads. Each call waits until it has been recorded.
//!
//! The kernel alone decides their results. What the watcher cannot see, it records as unseen. It
//! also helps two calls that would fail in a guest: `connect` and `rename`.
//!
//! The path is read before the kernel reads it, so a guest that races itself on purpose can have
//! one name recorded and another opened. It gains no access by that.

pub(crate) mod attach;
mod connect;
pub(crate) mod locate;
mod rename;
pub(crate) mod runtime;
mod socket;
pub(crate) mod tracer;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::channel::receive_descriptors;
use crate::emulate::notification::{Answer, Listener, PendingCall};
use crate::emulate::restart_after_signal;
use crate::filter::{CONNECT, NOT_FOR_READING};
use connect::Outbound;
use locate::{Identity, Lookup, stays_on_mount};
use rename::LowerFolder;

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
    /// A TCP connection to an address that is not the guest's own.
    Connect(SocketAddr),
    /// The kernel of a VM or of an engine's container has enforced a limit on the task.
    Refused(crate::limits::Resource),
}

/// What a watcher is told about its guest.
#[derive(Clone, Default)]
pub struct Watched {
    /// Only reads below these are recorded.
    pub folders: Vec<PathBuf>,
    /// The port of the guest's loopback that its connections are led to.
    pub gateway_port: u16,
    /// A confined guest can change neither its root nor its mounts.
    pub is_confined: bool,
}

struct Watcher<'a> {
    watched: &'a Watched,
    /// The host's root, if a runtime has the filter too. No guest can have that root.
    runtime_root: Option<Identity>,
    /// That of a confined guest, once it has run a program. No watched folder is on its mount.
    guest_root: OnceLock<(OwnedFd, Identity)>,
    has_unshared: AtomicBool,
    start: SystemTime,
}

/// The work for a call that takes too long for the threads that receive them.
enum Work {
    Record(Seen),
    Divert(Outbound),
    Lift(Vec<LowerFolder>),
}

enum Decision {
    Later(Work),
    Answer(Answer),
}

/// Serves the process that attaches over `connection`, until the last that it started is gone.
/// A call that `record` refuses fails.
pub fn watch(
    connection: &UnixStream,
    watched: &Watched,
    record: &dyn Fn(Seen) -> bool,
) -> io::Result<()> {
    let (sender, mut descriptors) = receive_descriptors(connection)?;
    let sent = descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
    let wants_tracer = FileType::from_raw_mode(rustix::fs::fstat(&sent)?.st_mode).is_socket();
    let listener = &if wants_tracer { Listener::by_tracing(sent) } else { Listener::new(sent) }?;
    let own_root = || Identity::of(&std::fs::File::open("/")?).map_err(io::Error::from);
    let runtime_root = (sender == runtime::NAME.as_bytes()).then(own_root).transpose()?;
    let ((guest_root, has_unshared), start) = (Default::default(), SystemTime::now());
    let watcher = &Watcher { watched, runtime_root, guest_root, has_unshared, start };
    // A signal can interrupt a call until it is received, so receiving never waits for the log.
    let (to_do, pending) = channel();
    let receive = move || {
        while let Some(call) = listener.next()? {
            match watcher.look_at(&call) {
                Decision::Later(work) => _ = to_do.send((call, work)),
                Decision::Answer(answer) => call.reply(answer),
            }
        }
        Ok(())
    };
    std::thread::scope(|threads| {
        let start = |receive| std::thread::Builder::new().spawn_scoped(threads, receive);
        let mut receivers = vec![start(receive.clone())?];
        receivers.extend(std::iter::repeat_n(receive, listener.receivers() - 1).flat_map(start));
        for (call, work) in pending {
            let answer = match work {
                Work::Record(seen) => record(seen).then_some(Answer::Proceed).ok_or(Errno::IO),
                Work::Divert(outbound) if record(Seen::Connect(outbound.address)) => {
                    outbound.divert(watched.gateway_port).map(|()| Answer::Done)
                }
                Work::Divert(_) => Err(Errno::ACCESS),
                // If the folder cannot be lifted, the kernel refuses the call as it would have.
                Work::Lift(folders) => {
                    _ = folders.iter().try_for_each(|folder| folder.lift(&call));
                    Ok(Answer::Proceed)
                }
            };
            call.reply(answer.unwrap_or_else(Answer::Fail));
        }
        let mut ends = receivers.into_iter().map(|receiver| receiver.join());
        ends.try_for_each(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

impl Watcher<'_> {
    fn look_at(&self, call: &PendingCall) -> Decision {
        let name = call.name().unwrap_or_default();
        let is_open = name.starts_with("open");
        // Most calls are a guest's opens, so they do not ask for the caller's root again.
        let known_root = self.guest_root.get().filter(|_| is_open);
        let own_root = known_root.is_none().then(|| Lookup::root(call));
        let root = match &own_root {
            Some(root) => root.as_ref().map_err(|errno| *errno),
            None => known_root.ok_or(Errno::NOENT),
        };
        if root.is_ok_and(|root| self.is_runtime(root)) {
            return Decision::Answer(Answer::Proceed);
        }
        let lookup = |base: Option<usize>, path| Lookup {
            call,
            root,
            skips_root_mount: known_root.is_some(),
            base: base.map_or(libc::AT_FDCWD, |position| call.argument(position) as i32),
            path: call.argument(path),
            is_rooted_at_base: false,
        };
        let work = match name {
            "execve" => exec(lookup(None, 0), call.argument(1)).map(Work::Record),
            "execveat" => exec(lookup(Some(0), 1), call.argument(2)).map(Work::Record),
            "open" => self.read(lookup(None, 0)).map(Work::Record),
            "openat" => self.read(lookup(Some(0), 1)).map(Work::Record),
            "openat2" => {
                self.read_as_described(lookup(Some(0), 1), call.argument(2)).map(Work::Record)
            }
            "rename" => return self.rename(call, [lookup(None, 0)]),
            "renameat2" if call.argument(4) as u32 & libc::RENAME_EXCHANGE != 0 => {
                return self.rename(call, [lookup(Some(0), 1), lookup(Some(2), 3)]);
            }
            "renameat" | "renameat2" => return self.rename(call, [lookup(Some(0), 1)]),
            "connect" => self.connect(call, [0, 1, 2].map(|position| call.argument(position))),
            "socketcall" if call.argument(0) == u64::from(CONNECT) => {
                socket::arguments(call).ok().and_then(|arguments| self.connect(call, arguments))
            }
            "socketcall" => {
                return Decision::Answer(socket::make(call).unwrap_or_else(Answer::Fail));
            }
            "rt_sigaction" => {
                restart_after_signal(call);
                None
            }
            // Without root, the first program makes the one namespace that gives the user an id.
            "unshare" if self.has_unshared.swap(true, Ordering::SeqCst) => {
                return Decision::Answer(Answer::Fail(Errno::PERM));
            }
            _ => None,
        };
        if is_open && known_root.is_some() && work.is_some() {
            // The runtime's own opens were looked up as if they were the guest's.
            if Lookup::root(call).is_ok_and(|root| self.is_runtime(&root)) {
                return Decision::Answer(Answer::Proceed);
            }
        }
        if name.starts_with("execve") && self.watched.is_confined && self.guest_root.get().is_none()
        {
            let root = own_root.and_then(Result::ok).filter(|(root, _)| {
                let mut folders = self.watched.folders.iter();
                !folders.any(|folder| stays_on_mount(root, folder.as_os_str().as_encoded_bytes()))
            });
            _ = root.map(|root| self.guest_root.set(root));
        }
        work.map_or(Decision::Answer(Answer::Proceed), Decision::Later)
    }

    fn is_runtime(&self, (_, root): &(OwnedFd, Identity)) -> bool {
        Some(*root) == self.runtime_root
    }

    fn connect(&self, call: &PendingCall, arguments: [u64; 3]) -> Option<Work> {
        let outbound = Outbound::of(call, arguments)?;
        // An agent that owns its VM can make networks of its own, as Docker does.
        let is_inside_guest = !self.watched.is_confined
            && (socket::shares_our_network(call) != Ok(true) || outbound.has_route());
        (!is_inside_guest).then_some(Work::Divert(outbound))
    }

    fn rename<const N: usize>(&self, call: &PendingCall, moved: [Lookup; N]) -> Decision {
        let mut lower = Vec::new();
        for entry in moved.into_iter().filter_map(|path| path.entry().ok()) {
            if rename::carries_watched(call, &entry, &self.watched.folders) {
                return Decision::Answer(Answer::Fail(Errno::BUSY));
            }
            lower.extend(LowerFolder::at(entry.0, entry.1, self.start));
        }
        if lower.is_empty() {
            return Decision::Answer(Answer::Proceed);
        }
        Decision::Later(Work::Lift(lower))
    }

    fn read(&self, lookup: Lookup) -> Option<Seen> {
        let folders = &self.watched.folders;
        match lookup.file() {
            Ok(file) => file.filter(|file| folders.iter().any(|it| file.starts_with(it))),
            Err(unseen) => Some(unseen),
        }
        .map(Seen::Read)
    }

    /// `how` is the address of an `open_how`: flags, mode and rules for the lookup.
    fn read_as_described(&self, lookup: Lookup, how: u64) -> Option<Seen> {
        let word = |index: u64| lookup.call.number(how.wrapping_add(8 * index), 8);
        match (word(0), word(2)) {
            (Ok(flags), _) if flags as u32 & NOT_FOR_READING != 0 => None,
            (Ok(_), Ok(rules)) if rules & libc::RESOLVE_IN_ROOT != 0 => {
                self.read(Lookup { is_rooted_at_base: true, skips_root_mount: false, ..lookup })
            }
            (Ok(_), Ok(_)) => self.read(lookup),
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
