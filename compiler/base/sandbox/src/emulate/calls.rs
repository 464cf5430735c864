//! The system calls that touch ownership, and where each keeps its arguments.

use libc::c_long;

/// How a call names a file. The numbers are positions of arguments.
#[derive(Clone, Copy)]
pub(crate) struct FileArguments {
    /// A descriptor; the working directory if absent.
    pub(super) base: Option<usize>,
    /// The base itself if absent.
    pub(super) path: Option<usize>,
    pub(super) follow: Follow,
}

#[derive(Clone, Copy)]
pub(super) enum Follow {
    Always,
    Never,
    /// By the `AT_` flags in this argument.
    Flags(usize),
}

/// `Chown` has the user's id at `ids`, and the group's after it. `Move` gives a file another name.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Stat { place: FileArguments, buffer: usize },
    Statx { place: FileArguments },
    Chown { place: FileArguments, ids: usize },
    Open { place: FileArguments, flags: usize },
    Create { place: FileArguments },
    Move,
    SetIds { count: usize },
    SetGroups,
    Sigaction,
}

const DESCRIPTOR: FileArguments =
    FileArguments { base: Some(0), path: None, follow: Follow::Always };

const fn at(base: usize, follow: Follow) -> FileArguments {
    FileArguments { base: Some(base), path: Some(base + 1), follow }
}

#[cfg(target_arch = "x86_64")]
const fn path(path: usize, follow: Follow) -> FileArguments {
    FileArguments { base: None, path: Some(path), follow }
}

pub(crate) fn all_calls() -> impl Iterator<Item = &'static (c_long, Call)> {
    CALLS.iter().chain(LEGACY_CALLS)
}

const CALLS: &[(c_long, Call)] = &[
    (libc::SYS_newfstatat, Call::Stat { place: at(0, Follow::Flags(3)), buffer: 2 }),
    (libc::SYS_fstat, Call::Stat { place: DESCRIPTOR, buffer: 1 }),
    (libc::SYS_statx, Call::Statx { place: at(0, Follow::Flags(2)) }),
    (libc::SYS_fchown, Call::Chown { place: DESCRIPTOR, ids: 1 }),
    (libc::SYS_fchownat, Call::Chown { place: at(0, Follow::Flags(4)), ids: 2 }),
    (libc::SYS_openat, Call::Open { place: at(0, Follow::Always), flags: 2 }),
    (libc::SYS_mkdirat, Call::Create { place: at(0, Follow::Never) }),
    (libc::SYS_mknodat, Call::Create { place: at(0, Follow::Never) }),
    (libc::SYS_symlinkat, Call::Create { place: at(1, Follow::Never) }),
    (libc::SYS_linkat, Call::Move),
    (libc::SYS_renameat2, Call::Move),
    (RENAMEAT, Call::Move),
    (libc::SYS_setuid, Call::SetIds { count: 1 }),
    (libc::SYS_setgid, Call::SetIds { count: 1 }),
    (libc::SYS_setfsuid, Call::SetIds { count: 1 }),
    (libc::SYS_setfsgid, Call::SetIds { count: 1 }),
    (libc::SYS_setreuid, Call::SetIds { count: 2 }),
    (libc::SYS_setregid, Call::SetIds { count: 2 }),
    (libc::SYS_setresuid, Call::SetIds { count: 3 }),
    (libc::SYS_setresgid, Call::SetIds { count: 3 }),
    (libc::SYS_setgroups, Call::SetGroups),
    (libc::SYS_rt_sigaction, Call::Sigaction),
];

/// The older calls, which arm64 does not have.
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, Call)] = &[];
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[(c_long, Call)] = &[
    (libc::SYS_stat, Call::Stat { place: path(0, Follow::Always), buffer: 1 }),
    (libc::SYS_lstat, Call::Stat { place: path(0, Follow::Never), buffer: 1 }),
    (libc::SYS_chown, Call::Chown { place: path(0, Follow::Always), ids: 1 }),
    (libc::SYS_lchown, Call::Chown { place: path(0, Follow::Never), ids: 1 }),
    (libc::SYS_open, Call::Open { place: path(0, Follow::Always), flags: 1 }),
    (libc::SYS_creat, Call::Create { place: path(0, Follow::Never) }),
    (libc::SYS_mkdir, Call::Create { place: path(0, Follow::Never) }),
    (libc::SYS_mknod, Call::Create { place: path(0, Follow::Never) }),
    (libc::SYS_symlink, Call::Create { place: path(1, Follow::Never) }),
    (libc::SYS_link, Call::Move),
    (libc::SYS_rename, Call::Move),
];

const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
