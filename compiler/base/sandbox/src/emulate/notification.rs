//! seccomp notifications, and the memory and files of the process that waits on one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::calls::{FileArguments, Follow};
use crate::filter::Abi;
use crate::watch::tracer::{Tracer, message};

const PAGE: u64 = 4096;
/// Under an engine these threads count against the guest's `processes`.
const MOST_RECEIVERS: usize = 4;
pub(crate) const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(crate) struct Listener {
    descriptor: OwnedFd,
    /// This process's `/proc`, where notifications' thread ids are valid.
    processes: File,
    /// From Linux 6.11, a wait for a call ends when the last process does.
    can_block: bool,
    /// With this, `descriptor` is the socket to it. That must be dropped first.
    tracer: Option<Tracer>,
}

pub(crate) struct PendingCall<'a> {
    listener: &'a Listener,
    notification: libc::seccomp_notif,
}

pub(crate) enum Answer {
    /// The kernel carries out the call.
    Proceed,
    Done,
    Value(i32),
    Fail(Errno),
    /// The call cannot be made to act as it would with real ids. This says what it does.
    Refuse(String),
}

impl Listener {
    pub(crate) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let version = release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0));
        let can_block = version.ge([6_u32, 11]);
        Ok(Self { descriptor, processes: File::open("/proc")?, can_block, tracer: None })
    }

    /// For the process that made the socket `greeting`, because it could not make a listener.
    pub(crate) fn by_tracing(greeting: OwnedFd) -> io::Result<Self> {
        let processes = File::open("/proc")?;
        let (tracer, descriptor) = Tracer::start(greeting)?;
        Ok(Self { descriptor, processes, can_block: true, tracer: Some(tracer) })
    }

    /// From Linux 6.6 the two sides can hand each other the core. That halves the cost for one
    /// caller, but crowds several onto one core.
    pub(super) fn favour_one_caller(&self) {
        const SYNC_WAKE_UP: u64 = 1;
        let listener = self.descriptor.as_raw_fd();
        // SAFETY: this ioctl takes its flags by value.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    }

    /// How many threads should call [`Self::next`].
    pub(crate) fn receivers(&self) -> usize {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        if self.can_block { processors.min(MOST_RECEIVERS) } else { 1 }
    }

    /// `None` once no process uses the filter.
    pub(crate) fn next(&self) -> io::Result<Option<PendingCall<'_>>> {
        if self.tracer.is_some() {
            let received = message::receive(&self.descriptor)?;
            return Ok(received.map(|notification| PendingCall { listener: self, notification }));
        }
        let mut may_have_ended = !self.can_block;
        loop {
            if may_have_ended {
                let mut ready = [PollFd::new(&self.descriptor, PollFlags::IN)];
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
                if ready[0].revents().contains(PollFlags::HUP) {
                    return Ok(None);
                }
            }
            may_have_ended = true;
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            match self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) {
                Ok(_) => return Ok(Some(PendingCall { listener: self, notification })),
                // The caller was interrupted or killed meanwhile.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn control<T>(&self, ioctl: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        // A tracer can only pass calls and responses.
        if self.tracer.is_some() {
            return Err(Errno::NOSYS.into());
        }
        let argument = std::ptr::from_mut(argument);
        // SAFETY: each caller in this module pairs the ioctl with the type that it takes.
        crate::checked(unsafe { libc::ioctl(self.descriptor.as_raw_fd(), ioctl, argument) })
    }
}

impl PendingCall<'_> {
    pub(crate) fn call_number(&self) -> libc::c_long {
        self.notification.data.nr.into()
    }

    pub(crate) fn abi(&self) -> Abi {
        if self.notification.data.arch == Abi::Native.id() { Abi::Native } else { Abi::Compat32 }
    }

    pub(crate) fn name(&self) -> Option<&'static str> {
        self.abi().name(self.notification.data.nr.cast_unsigned())
    }

    /// The kernel ignores the upper half of a 32-bit call's registers, whatever is in it.
    pub(crate) fn argument(&self, position: usize) -> u64 {
        self.notification.data.args[position] & u64::MAX >> (64 - 8 * self.abi().pointer_size())
    }

    pub(crate) fn thread(&self) -> u32 {
        self.notification.pid
    }

    pub(crate) fn reply(self, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done => (0, 0, 0),
            Answer::Value(value) => (value.into(), 0, 0),
            Answer::Refuse(_) => (0, -libc::EPERM, 0),
            Answer::Fail(errno) => (0, -errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id: self.notification.id, val, error, flags };
        // This fails only if the caller no longer waits.
        let _ = match self.listener.tracer {
            Some(_) => message::send(&self.listener.descriptor, &response),
            None => self.listener.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response).map(drop),
        };
    }

    /// Adds `file` to the caller's descriptors, and returns its number there.
    pub(crate) fn give(&self, file: &OwnedFd, closes_on_exec: bool) -> Result<i32, Errno> {
        let mut added = libc::seccomp_notif_addfd {
            id: self.notification.id,
            flags: 0,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.listener.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut added).map_err(as_errno)
    }

    /// An integer of `size` bytes in the caller's memory.
    pub(crate) fn number(&self, address: u64, size: usize) -> Result<u64, Errno> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..size]).map(|()| u64::from_le_bytes(bytes))
    }

    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
        // SAFETY: `local` is `bytes`, and the kernel checks `remote`.
        let count = unsafe {
            libc::process_vm_readv(self.thread().cast_signed(), &local, 1, &remote, 1, 0)
        };
        if count == bytes.len().cast_signed() { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        // A caller that stopped waiting may be using that memory for something else.
        self.listener.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.notification.id })?;
        let local =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
        // SAFETY: `local` is `bytes`, which is only read, and the kernel checks `remote`.
        let count = unsafe {
            libc::process_vm_writev(self.thread().cast_signed(), &local, 1, &remote, 1, 0)
        };
        if count == bytes.len().cast_signed() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    /// The path argument, or nothing if the call has none.
    pub(super) fn path(&self, place: FileArguments) -> Result<Vec<u8>, Errno> {
        match place.path.map(|position| self.argument(position)) {
            None | Some(0) => Ok(Vec::new()),
            Some(address) => self.text(address, libc::PATH_MAX as usize),
        }
    }

    /// A C string, cut at about `limit`.
    pub(crate) fn text(&self, mut address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut text = Vec::new();
        while text.len() < limit {
            // The next page may not be mapped.
            let mut piece = [0; 256];
            let piece = &mut piece[..(PAGE - address % PAGE).min(256) as usize];
            self.read(address, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
            address = address.wrapping_add(piece.len() as u64);
        }
        Ok(text)
    }

    /// A handle on the file that the call names.
    pub(super) fn open(&self, place: FileArguments) -> Result<OwnedFd, Errno> {
        let (follows, may_be_empty) = match place.follow {
            Follow::Always => (true, place.path.is_none()),
            Follow::Never => (false, false),
            Follow::Flags(position) => {
                let flags = self.argument(position) as i32;
                (flags & libc::AT_SYMLINK_NOFOLLOW == 0, flags & libc::AT_EMPTY_PATH != 0)
            }
        };
        match self.path(place)? {
            path if path.is_empty() && may_be_empty => self.base(place),
            path => self.open_path(place, &path, follows),
        }
    }

    pub(super) fn open_path(
        &self,
        place: FileArguments,
        path: &[u8],
        follows: bool,
    ) -> Result<OwnedFd, Errno> {
        // `self` in these would be the supervisor.
        let own = [&b"/proc/self/fd/"[..], b"/proc/thread-self/fd/", b"/dev/fd/"];
        if let Some(rest) = own.iter().find_map(|prefix| path.strip_prefix(*prefix)) {
            let (number, below) =
                rest.split_at(rest.iter().position(|c| *c == b'/').unwrap_or(rest.len()));
            let number = str::from_utf8(number).ok().and_then(|text| text.parse().ok());
            let file = self.descriptor(number.ok_or(Errno::NOENT)?)?;
            return match below {
                [] if follows => Ok(file),
                [] => Err(Errno::LOOP),
                _ => open_below(file, &[b".", below].concat(), follows),
            };
        }
        match path.first() {
            Some(b'/') => open_below(rustix::fs::CWD, path, follows),
            _ => open_below(self.base(place)?, path, follows),
        }
    }

    fn base(&self, place: FileArguments) -> Result<OwnedFd, Errno> {
        self.descriptor(place.base.map_or(libc::AT_FDCWD, |at| self.argument(at) as i32))
    }

    /// A handle on what the caller has open, or with `AT_FDCWD` on its working folder.
    pub(crate) fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        if number == libc::AT_FDCWD {
            return self.open_in_proc("cwd", HANDLE);
        }
        match self.open_in_proc(&format!("fd/{number}"), HANDLE) {
            // That folder belongs to the host's root if the caller is not dumpable.
            Err(Errno::ACCESS) => self.duplicate(number),
            opened => opened,
        }
    }

    /// The very file that the caller has open, such as a socket.
    pub(crate) fn duplicate(&self, number: i32) -> Result<OwnedFd, Errno> {
        let open = |id, flags| {
            let id = Pid::from_raw(id).ok_or(Errno::SRCH)?;
            rustix::process::pidfd_open(id, PidfdFlags::from_bits_retain(flags))
        };
        // Before Linux 6.9 only a process's first thread has a pidfd.
        let caller = open(self.thread().cast_signed(), libc::PIDFD_THREAD)
            .or_else(|_| open(self.status("Tgid")?.parse().map_err(|_| Errno::SRCH)?, 0))
            .map_err(|_| Errno::ACCESS)?;
        rustix::process::pidfd_getfd(caller, number, PidfdGetfdFlags::empty())
    }

    /// `name` is in the caller's folder of `/proc`.
    pub(crate) fn open_in_proc(&self, name: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        let path = format!("{}/{name}", self.thread());
        rustix::fs::openat(&self.listener.processes, path, flags, Mode::empty())
    }

    /// A field of the caller's `status`.
    pub(crate) fn status(&self, field: &str) -> Result<String, Errno> {
        let mut bytes = Vec::new();
        let file = self.open_in_proc("status", OFlags::RDONLY | OFlags::CLOEXEC)?;
        File::from(file).read_to_end(&mut bytes).map_err(as_errno)?;
        let text = String::from_utf8_lossy(&bytes);
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(":\t"));
        value.map(Into::into).ok_or(Errno::NODATA)
    }

    /// The path of a file of the caller's, from the root of the mounts that it is among.
    pub(crate) fn name_of(&self, file: &OwnedFd) -> Result<PathBuf, Errno> {
        let link = format!("self/fd/{}", file.as_raw_fd());
        let name = rustix::fs::readlinkat(&self.listener.processes, link, Vec::new())?;
        Ok(OsString::from_vec(name.into_bytes()).into())
    }
}

pub(crate) fn as_errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn open_below(base: impl std::os::fd::AsFd, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
    let flags = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
    rustix::fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
}
