//! seccomp notifications, and the memory and files of the process that waits on one.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::calls::{Follow, Place};

const PAGE: u64 = 4096;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(crate) struct Listener {
    descriptor: OwnedFd,
    /// The worker's `/proc`, where notifications' thread ids are valid.
    processes: File,
}

pub(crate) struct Request<'a> {
    listener: &'a Listener,
    notification: libc::seccomp_notif,
}

pub(crate) enum Answer {
    /// The kernel carries out the call.
    Proceed,
    Done,
    Fail(Errno),
    /// The call cannot be made to act as it would with real ids. This says what it does.
    Refuse(String),
}

impl Listener {
    pub(crate) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        // From Linux 6.6 the two sides can hand each other the core, which halves the cost.
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes its flags by value.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Ok(Self { descriptor, processes: File::open("/proc")? })
    }

    /// `None` once no process uses the filter.
    pub(crate) fn next(&self) -> io::Result<Option<Request<'_>>> {
        loop {
            let mut ready = [PollFd::new(&self.descriptor, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            if ready[0].revents().contains(PollFlags::HUP) {
                return Ok(None);
            }
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            match self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) {
                Ok(()) => return Ok(Some(Request { listener: self, notification })),
                // The caller was interrupted or killed meanwhile.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller in this module pairs the request with the type that it takes.
        match unsafe {
            libc::ioctl(self.descriptor.as_raw_fd(), request, std::ptr::from_mut(argument))
        } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl Request<'_> {
    pub(crate) fn call(&self) -> libc::c_long {
        self.notification.data.nr.into()
    }

    pub(crate) fn argument(&self, position: usize) -> u64 {
        self.notification.data.args[position]
    }

    pub(crate) fn thread(&self) -> u32 {
        self.notification.pid
    }

    pub(crate) fn reply(self, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done => (0, 0),
            Answer::Refuse(_) => (-libc::EPERM, 0),
            Answer::Fail(errno) => (-errno.raw_os_error(), 0),
        };
        let mut response =
            libc::seccomp_notif_resp { id: self.notification.id, val: 0, error, flags };
        // This fails only if the caller no longer waits.
        let _ = self.listener.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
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
    pub(super) fn path(&self, place: Place) -> Result<Vec<u8>, Errno> {
        self.text(place.path.map_or(0, |position| self.argument(position)), libc::PATH_MAX as usize)
    }

    /// A C string, cut at about `limit`.
    pub(crate) fn text(&self, mut address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut text = Vec::new();
        while address != 0 && text.len() < limit {
            // The next page may not be mapped.
            let mut piece = [0; 256];
            let piece = &mut piece[..(PAGE - address % PAGE).min(256) as usize];
            self.read(address, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            address = if end.is_some() { 0 } else { address.wrapping_add(piece.len() as u64) };
        }
        Ok(text)
    }

    /// A handle on the file that the call names.
    pub(super) fn open(&self, place: Place) -> Result<OwnedFd, Errno> {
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
        place: Place,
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

    fn base(&self, place: Place) -> Result<OwnedFd, Errno> {
        self.descriptor(
            place.base.map_or(libc::AT_FDCWD, |position| self.argument(position) as i32),
        )
    }

    fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        let path = match number {
            libc::AT_FDCWD => format!("{}/cwd", self.thread()),
            _ => format!("{}/fd/{number}", self.thread()),
        };
        rustix::fs::openat(&self.listener.processes, path, HANDLE, Mode::empty())
    }
}

fn open_below(base: impl std::os::fd::AsFd, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
    let flags = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
    rustix::fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
}
