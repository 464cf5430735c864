//! The seccomp programs for build commands, and for a task's commands in a VM.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{c_long, sock_filter};

use crate::emulate::calls::{CALLS, Call};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// `setxattrat`. It and all later calls are unknown to this filter, so they do not exist.
const FIRST_UNKNOWN: u32 = 463;
const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const SUCCEED: u32 = fail(0);

/// Ways around the other rules, or into the kernel's depths. Callers fall back from these.
const ABSENT: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_openat2,
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];
const FORBIDDEN: &[c_long] = &[libc::SYS_unshare, libc::SYS_setns, libc::SYS_syslog];
/// The tree is thrown away after the build, so waiting for the disk gains nothing.
const SKIPPED: &[c_long] =
    &[libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_sync, libc::SYS_syncfs, SYNC_FILE_RANGE];
const SYNC_FILE_RANGE: c_long = if cfg!(target_arch = "x86_64") { 277 } else { 84 };

/// Returns the listener if ownership is emulated.
pub(crate) fn install(emulated: bool) -> io::Result<Option<OwnedFd>> {
    load_program(&mut for_build(emulated), emulated)
}

/// Returns the listener if it `notifies`. It allocates nothing, and so may follow a fork.
pub(crate) fn load_program(
    code: &mut [sock_filter],
    notifies: bool,
) -> io::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` points at `code`, which outlives the call.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    };
    if !notifies {
        return install(0).map(|_| None);
    }
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a signal can be kept from interrupting a call that is being answered.
    let listener = install(listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| install(listen))?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) }))
}

/// Refuses the ways out of a confinement, and leaves the call's number loaded.
fn confining() -> Vec<sock_filter> {
    let absent = fail(libc::ENOSYS);
    let mut code = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), answer(absent)];
    code.extend([load(0), jump(BPF_JGE, FIRST_UNKNOWN, 0, 1), answer(absent)]);
    for (calls, action) in [(ABSENT, absent), (FORBIDDEN, fail(libc::EPERM))] {
        calls.iter().for_each(|call| add_rule(&mut code, *call, &[answer(action)]));
    }
    add_rule(
        &mut code,
        libc::SYS_clone,
        &when(0, BPF_JSET, libc::CLONE_NEWUSER, fail(libc::EPERM)),
    );
    code
}

/// Has [`crate::watch`] hear of each command, and with `reads` of each file opened for reading.
pub(crate) fn for_task(is_confined: bool, reads: bool) -> Vec<sock_filter> {
    let unconfined = || vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), answer(ALLOW), load(0)];
    let mut code = if is_confined { confining() } else { unconfined() };
    let mut rule = |call, body: &[sock_filter]| add_rule(&mut code, call, body);
    rule(libc::SYS_execve, &[answer(NOTIFY)]);
    rule(libc::SYS_execveat, &[answer(NOTIFY)]);
    rule(libc::SYS_rt_sigaction, &when(0, BPF_JEQ, libc::SIGCHLD, NOTIFY));
    if reads {
        let not_for_reading = (libc::O_WRONLY | libc::O_PATH | libc::O_DIRECTORY) as u32;
        let if_read = |flags: u32| {
            [
                load(16 + 8 * flags),
                jump(BPF_JSET, not_for_reading, 0, 1),
                answer(ALLOW),
                answer(NOTIFY),
            ]
        };
        rule(libc::SYS_openat, &if_read(2));
        #[cfg(target_arch = "x86_64")]
        rule(libc::SYS_open, &if_read(1));
    }
    code.push(answer(ALLOW));
    code
}

fn add_rule(code: &mut Vec<sock_filter>, call: c_long, body: &[sock_filter]) {
    code.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
    code.extend(body);
}

fn for_build(emulated: bool) -> Vec<sock_filter> {
    let mut code = confining();
    let mut rule = |call, body: &[sock_filter]| add_rule(&mut code, call, body);
    SKIPPED.iter().for_each(|call| rule(*call, &[answer(SUCCEED)]));
    // A network namespace does not contain this family.
    rule(libc::SYS_socket, &when(0, BPF_JEQ, libc::AF_VSOCK, fail(libc::EAFNOSUPPORT)));
    // An ACL can be set only where its ids are mapped, so no mode has them. The filter cannot
    // read an attribute's name, but a capability has 20 or 24 bytes and an ACL at least 28.
    for call in [libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr] {
        rule(call, &when(3, BPF_JGE, 25, fail(libc::EOPNOTSUPP)));
    }

    if emulated {
        // The user's own groups cannot be dropped here, so they are hidden.
        rule(libc::SYS_getgroups, &[answer(SUCCEED)]);
        for (number, call) in CALLS {
            match call {
                Call::Open { flags, .. } => {
                    let creates = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
                    rule(*number, &when(*flags as u32, BPF_JSET, creates, NOTIFY));
                }
                Call::Sigaction => rule(*number, &when(0, BPF_JEQ, libc::SIGCHLD, NOTIFY)),
                _ => rule(*number, &[answer(NOTIFY)]),
            }
        }
    }
    code.push(answer(ALLOW));
    code
}

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// Takes `action` if the low half of an argument passes the test, and else allows the call.
fn when(argument: u32, test: u32, value: i32, action: u32) -> [sock_filter; 4] {
    [load(16 + 8 * argument), jump(test, value as u32, 0, 1), answer(action), answer(ALLOW)]
}

/// `offset` is into `seccomp_data`: the call at 0, the architecture at 4, arguments from 16.
fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, skip_if: u8, skip_else: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: skip_if, jf: skip_else, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
