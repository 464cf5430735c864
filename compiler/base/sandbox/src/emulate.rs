//! File ownership with one mapped id.
//!
//! The kernel refuses to `chown` to an id that is not mapped, so seccomp hands such calls to a
//! supervisor thread. It records the owner, shows it again in `stat`, and passes groups down from
//! setgid folders. What it cannot make the same as with real ids, it refuses.
//!
//! This is not a security boundary: every call it lets through is one that the guest may make.

pub(crate) mod calls;
pub(crate) mod notification;

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use envc_error::{Context, Error, Result};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::UnshareFlags;

use crate::{ID_COUNT, Owner, Owners, checked};
use calls::{Call, FileArguments, all_calls};
use notification::{Answer, Listener, PendingCall};

/// Asks `chown` and the `set…id` calls to leave an id as it is.
const UNCHANGED: u32 = u32::MAX;

pub(crate) struct Supervisor<'a> {
    owners: &'a Owners,
    /// Files about to be made in a setgid folder.
    expected: Vec<Expected>,
}

struct Expected {
    creator: u32,
    folder: OwnedFd,
    name: CString,
    gid: u32,
}

impl<'a> Supervisor<'a> {
    /// Handles calls until the guest's last process exits or a call must be refused.
    /// It takes over the calling thread's root.
    pub(crate) fn run(
        listener: OwnedFd,
        root: &OwnedFd,
        owners: &'a Owners,
        stop_guest: impl Fn(),
    ) -> Result<()> {
        let mut supervisor = Self { owners, expected: Vec::new() };
        let serve = || {
            let listener = Listener::new(listener)?;
            listener.favour_one_caller();
            // With the guest's root, paths and their symlinks mean here what they mean there.
            crate::unshare(UnshareFlags::FS)?;
            rustix::process::fchdir(root)?;
            rustix::process::chroot(".")?;
            while let Some(call) = listener.next()? {
                supervisor.settle(Some(call.thread()))?;
                match supervisor.answer(&call)? {
                    Answer::Refuse(what) => {
                        // Before the call returns, since the script may ignore an error.
                        stop_guest();
                        return Ok(Some(what));
                    }
                    answer => call.reply(answer),
                }
            }
            supervisor.settle(None).map(|()| None)
        };
        let refusal = serve().inspect_err(|_| stop_guest()).could_not("record file ownership");
        let refuse =
            |what| Error::outside(format!("a script {what}, which needs subordinate user ids"));
        refusal
            .and_then(|refusal| refusal.map(refuse).map_or(Ok(()), Err))
            .map_err(|error| error.help(GET_IDS))
    }

    fn answer(&mut self, call: &PendingCall) -> io::Result<Answer> {
        let Some((_, kind)) = all_calls().find(|(number, _)| *number == call.call_number()) else {
            return Ok(Answer::Proceed);
        };
        let id = |at: usize| call.argument(at) as u32;
        match *kind {
            Call::Stat { place, buffer } => self.stat(call, place, |file, owner| {
                call.write(call.argument(buffer), &stat_bytes(file, owner)?)
            }),
            Call::Statx { place } => self.stat(call, place, |file, owner| {
                call.write(call.argument(4), &statx_bytes(file, id(3), owner)?)
            }),
            Call::Chown { place, ids } => self.chown(call, place, id(ids), id(ids + 1)),
            Call::Create { place } => self.create(call, place),
            Call::Open { place, flags } if id(flags) & libc::O_CREAT as u32 != 0 => {
                self.create(call, place)
            }
            Call::Open { place, .. } => {
                let group = call.open(place).ok().and_then(|folder| self.passed_down(&folder));
                let refuse = |_| Answer::Refuse("makes an unnamed file in a setgid folder".into());
                Ok(group.map_or(Answer::Proceed, refuse))
            }
            Call::Move => Ok(Answer::Proceed),
            Call::SetIds { count } => {
                match (0..count).map(id).find(|id| ![0, UNCHANGED].contains(id)) {
                    Some(other) => Ok(Answer::Refuse(format!("switches to user or group {other}"))),
                    None => Ok(Answer::Proceed),
                }
            }
            // Root passes every check whatever its groups are.
            Call::SetGroups => Ok(Answer::Done),
            Call::Sigaction => {
                restart_after_signal(call);
                Ok(Answer::Proceed)
            }
        }
    }

    fn stat(
        &self,
        call: &PendingCall,
        place: FileArguments,
        show: impl Fn(&OwnedFd, Owner) -> io::Result<()>,
    ) -> io::Result<Answer> {
        let Ok(file) = call.open(place) else { return Ok(Answer::Proceed) };
        let owner = rustix::fs::fstat(&file).ok().and_then(|stat| self.owners.recorded(&stat));
        Ok(match owner.map(|owner| show(&file, owner)) {
            Some(Ok(())) => Answer::Done,
            Some(Err(_)) => Answer::Fail(Errno::FAULT),
            None => Answer::Proceed,
        })
    }

    fn chown(
        &self,
        call: &PendingCall,
        place: FileArguments,
        uid: u32,
        gid: u32,
    ) -> io::Result<Answer> {
        let file = match call.open(place) {
            Ok(file) => file,
            Err(Errno::MFILE) => return Err(Errno::MFILE.into()),
            Err(_) => return Ok(Answer::Proceed),
        };
        if [uid, gid].iter().any(|id| *id >= ID_COUNT && *id != UNCHANGED) {
            return Ok(Answer::Fail(Errno::INVAL));
        }
        let old = self.owners.of(&rustix::fs::fstat(&file)?);
        let choose = |new, old| if new == UNCHANGED { old } else { new };
        let owner = Owner { uid: choose(uid, old.uid), gid: choose(gid, old.gid) };
        match self.owners.set(&file, owner).map_err(|error| Errno::from_io_error(&error)) {
            Ok(()) => Ok(Answer::Done),
            Err(Some(Errno::MFILE) | None) => Err(Errno::MFILE.into()),
            Err(Some(errno)) => Ok(Answer::Fail(errno)),
        }
    }

    fn create(&mut self, call: &PendingCall, place: FileArguments) -> io::Result<Answer> {
        let expect = || {
            let path = call.path(place).ok()?;
            let path = Path::new(OsStr::from_bytes(&path));
            let name = CString::new(path.file_name()?.as_bytes()).ok()?;
            let parent = path.parent()?.join(".");
            let folder = call.open_path(place, parent.as_os_str().as_bytes(), true).ok()?;
            let gid = self.passed_down(&folder)?;
            let is_new = rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).is_err();
            is_new.then_some(Expected { creator: call.thread(), folder, name, gid })
        };
        self.expected.extend(expect());
        Ok(Answer::Proceed)
    }

    /// The group that `folder` gives to new files, where the kernel does not know it.
    fn passed_down(&self, folder: &OwnedFd) -> Option<u32> {
        let stat = rustix::fs::fstat(folder).ok()?;
        let gid = self.owners.recorded(&stat)?.gid;
        (stat.st_mode & libc::S_ISGID != 0 && gid != 0).then_some(gid)
    }

    /// Records the expected files that now exist. Every call that could look at one or move it
    /// comes here first. A file is no longer expected once its creator makes another call.
    fn settle(&mut self, caller: Option<u32>) -> io::Result<()> {
        for expected in std::mem::take(&mut self.expected) {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            match rustix::fs::openat(&expected.folder, &expected.name, flags, Mode::empty()) {
                Ok(file) => self.owners.record(file, Owner { uid: 0, gid: expected.gid })?,
                Err(_) if caller.is_some_and(|c| c != expected.creator) => {
                    self.expected.push(expected)
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

const GET_IDS: &str = "install `newuidmap` (package uidmap), and give your user ranges: `sudo usermod \
    --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`";

/// Before Linux 7.4 a signal can interrupt a call that waits for a listener, which it could not do
/// to a real `stat` or `open`. SIGCHLD comes just as a parent goes on after a fork, and the parent
/// would take that for a missing file. So its handler is made to restart the call.
pub(crate) fn restart_after_signal(call: &PendingCall) {
    // The flags follow the handler's address.
    let address = call.argument(1).wrapping_add(call.abi().pointer_size() as u64);
    if call.argument(1) != 0
        && let Ok(flags) = call.number(address, 4)
    {
        let _ = call.write(address, &(flags as i32 | libc::SA_RESTART).to_le_bytes());
    }
}

fn stat_bytes(file: &OwnedFd, owner: Owner) -> io::Result<[u8; size_of::<libc::stat>()]> {
    let mut bytes = [0; size_of::<libc::stat>()];
    // SAFETY: the kernel writes one `stat`, which is the size of `bytes`.
    checked(unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), bytes.as_mut_ptr()) })?;
    put_owner(&mut bytes[std::mem::offset_of!(libc::stat, st_uid)..], owner);
    Ok(bytes)
}

fn statx_bytes(file: &OwnedFd, mask: u32, owner: Owner) -> io::Result<[u8; 256]> {
    const UID_OFFSET: usize = 20;
    let mut bytes = [0; 256];
    let (file, flags, buffer) = (file.as_raw_fd(), libc::AT_EMPTY_PATH, bytes.as_mut_ptr());
    // SAFETY: the kernel writes one `statx`, which has 256 bytes.
    checked(unsafe { libc::syscall(libc::SYS_statx, file, c"".as_ptr(), flags, mask, buffer) })?;
    put_owner(&mut bytes[UID_OFFSET..], owner);
    Ok(bytes)
}

/// In both structures the group follows the user.
fn put_owner(bytes: &mut [u8], owner: Owner) {
    bytes[..4].copy_from_slice(&owner.uid.to_ne_bytes());
    bytes[4..8].copy_from_slice(&owner.gid.to_ne_bytes());
}
