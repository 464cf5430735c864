//! The seccomp filters of tasks, bundles, build commands and QEMU. All start from one list of the
//! calls that are allowed.

mod abi;
mod calls;
mod load;
mod profile;
mod program;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use libc::sock_filter;
use serde_json::Value;

use crate::emulate::calls::{Call, all_calls};
pub(crate) use abi::Abi;
pub(crate) use calls::SOCKET_FAMILIES;
use calls::{ALLOWED, FOR_RUNTIMES, FORBIDDEN, NAMESPACES, REFUSED_REQUESTS};
pub(crate) use load::load_program;

/// With any of these flags, opening a file does not let the caller read it.
pub(crate) const NOT_FOR_READING: u32 = (libc::O_WRONLY | libc::O_PATH | libc::O_DIRECTORY) as u32;
const NEW_USERS: u32 = libc::CLONE_NEWUSER as u32;
/// First arguments of `socketcall`.
pub(crate) const MAKE_SOCKET: u32 = 1;
pub(crate) const CONNECT: u32 = 3;
/// Tells the tracer that it was this filter that stopped a call.
pub(crate) const TRACE_MARK: u32 = 0xe7c;
const CHILD_SIGNAL: Test = Test::OneOf(&[libc::SIGCHLD as u32]);
const BOTH_ABIS: &[Abi] = &[Abi::Native, Abi::Compat32];

const ABSENT: Action = Action::Fail(libc::ENOSYS);
const REFUSE: Action = Action::Fail(libc::EPERM);
const SKIP: Action = Action::Fail(0);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Allow,
    /// The call waits for the listener's answer.
    Notify,
    /// The call waits for the tracer, and fails with ENOSYS if there is none.
    Trace,
    Fail(i32),
}

/// Tests the low 32 bits of an argument. The kernel ignores the rest of those tested here.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Test {
    AnyBit(u32),
    AtLeast(u32),
    OneOf(&'static [u32]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Always(Action),
    If { argument: u32, test: Test, then: Action, otherwise: Action },
}

/// Takes an action if an argument passes the test, and else allows the call.
fn when(argument: u32, test: Test, then: Action) -> Rule {
    Rule::If { argument, test, then, otherwise: Action::Allow }
}

/// Allows the call if an argument passes the test, and else takes an action.
fn unless(argument: u32, test: Test, otherwise: Action) -> Rule {
    Rule::If { argument, test, then: Action::Allow, otherwise }
}

struct Filter {
    rules: BTreeMap<&'static str, Rule>,
    otherwise: Action,
}

impl Filter {
    fn open() -> Self {
        Self { rules: BTreeMap::new(), otherwise: Action::Allow }
    }

    /// The list of what is allowed.
    fn confining() -> Self {
        let mut filter = Self { otherwise: ABSENT, ..Self::privileged() };
        ALLOWED.iter().for_each(|names| filter.set(names, Rule::Always(Action::Allow)));
        filter.set(FORBIDDEN, Rule::Always(REFUSE));
        filter.set("ioctl", when(1, Test::OneOf(REFUSED_REQUESTS), REFUSE));
        filter.set("socket socketpair", unless(0, Test::OneOf(SOCKET_FAMILIES), REFUSE));
        // It has the family in memory, where a filter cannot look.
        filter.set("socketcall", Rule::Always(REFUSE));
        filter
    }

    /// Refuses only the calls that a container runtime needs, and a guest must not have.
    fn privileged() -> Self {
        let mut filter = Self::open();
        filter.set(FOR_RUNTIMES, Rule::Always(REFUSE));
        filter.set("clone unshare", when(0, Test::AnyBit(NAMESPACES), REFUSE));
        // Its flags are in memory. Callers fall back to `clone`.
        filter.set("clone3", Rule::Always(ABSENT));
        filter
    }

    /// Notifies [`crate::watch`] of each command, connection and rename, and with `reads` of each
    /// file opened for reading.
    fn watched(is_confined: bool, reads: bool) -> Self {
        let mut filter = if is_confined { Self::confining() } else { Self::open() };
        filter
            .set("execve execveat connect rename renameat renameat2", Rule::Always(Action::Notify));
        if load::signals_interrupt() {
            filter.set("rt_sigaction", when(0, CHILD_SIGNAL, Action::Notify));
        }
        if reads {
            filter.set("open", unless(1, Test::AnyBit(NOT_FOR_READING), Action::Notify));
            filter.set("openat", unless(2, Test::AnyBit(NOT_FOR_READING), Action::Notify));
            filter.set("openat2", Rule::Always(Action::Notify));
        }
        let watched: &[u32] = if is_confined { &[MAKE_SOCKET, CONNECT] } else { &[CONNECT] };
        filter.set("socketcall", when(0, Test::OneOf(watched), Action::Notify));
        filter
    }

    /// Both forms of a filter that is [`Self::watched`].
    fn for_watcher(mut self) -> TaskFilter {
        let for_listener = self.program(BOTH_ABIS);
        // No signal interrupts a call that waits for a tracer.
        self.set("rt_sigaction", Rule::Always(Action::Allow));
        // A child of `CLONE_UNTRACED` must not get a tracer that lets its calls through.
        self.set("ptrace", Rule::Always(REFUSE));
        // If the machine's listener closed, the guest could make one, which outranks a tracer.
        let listens = Test::AnyBit(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
        self.set("seccomp", when(1, listens, Action::Fail(libc::EBUSY)));
        let actions = self.rules.values_mut().flat_map(|rule| match rule {
            Rule::Always(action) => [Some(action), None],
            Rule::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
        });
        actions.flatten().filter(|it| **it == Action::Notify).for_each(|it| *it = Action::Trace);
        TaskFilter { for_listener, for_tracer: self.program(BOTH_ABIS) }
    }

    fn set(&mut self, names: &'static str, rule: Rule) {
        self.rules.extend(names.split_ascii_whitespace().map(|name| (name, rule)));
    }
}

/// A task gets the first of these, or the second if the kernel refuses a listener.
pub(crate) struct TaskFilter {
    pub(crate) for_listener: Vec<sock_filter>,
    pub(crate) for_tracer: Vec<sock_filter>,
}

/// For a task's command that envc starts itself, in a VM or under an engine.
pub(crate) fn for_task(is_confined: bool, reads: bool) -> TaskFilter {
    Filter::watched(is_confined, reads).for_watcher()
}

/// For runc or crun, whose guest inherits it. It lets through what [`runtime_profile`] refuses.
///
/// A runtime would take far longer to compile the whole list, would drop the names that its
/// libseccomp does not know, and could not ask for calls that signals do not interrupt.
pub(crate) fn for_runtime(reads: bool) -> TaskFilter {
    before_runtime(reads).for_watcher()
}

fn before_runtime(reads: bool) -> Filter {
    let mut filter = Filter::watched(true, reads);
    for name in Filter::privileged().rules.into_keys() {
        filter.set(name, Rule::Always(Action::Allow));
    }
    filter.set("unshare", when(0, Test::AnyBit(NEW_USERS), Action::Notify));
    filter
}

/// What a task's runtime must add to the filter that it inherits. If the first program
/// `maps_its_user`, the watcher lets it make that one user namespace.
pub fn runtime_profile(maps_its_user: bool) -> Value {
    let mut filter = Filter::privileged();
    if maps_its_user {
        filter.set("unshare", when(0, Test::AnyBit(NAMESPACES & !NEW_USERS), REFUSE));
    }
    let mut profile = filter.profile();
    // Otherwise the runtime's filter would kill for a call that envc's answers with ENOSYS.
    if let (true, Some(abis)) =
        (cfg!(target_arch = "x86_64"), profile["architectures"].as_array_mut())
    {
        abis.push("SCMP_ARCH_X32".into());
    }
    profile
}

/// The whole filter, for a runtime that envc does not start.
pub fn bundle_profile() -> Value {
    Filter::confining().profile()
}

/// Keeps a task to the processors that it has. Programs that pin their threads go on unharmed.
pub(crate) fn for_fixed_processors() -> Vec<sock_filter> {
    let mut filter = Filter::open();
    filter.set("sched_setaffinity", Rule::Always(SKIP));
    filter.program(BOTH_ABIS)
}

/// Allows every call.
pub(crate) fn for_nothing() -> Vec<sock_filter> {
    Filter::open().program(&[])
}

/// For QEMU and the helpers that a guest talks to.
pub(crate) fn for_helper() -> Vec<sock_filter> {
    Filter::confining().program(&[Abi::Native])
}

/// For a build command. Returns the listener if ownership is emulated.
pub(crate) fn install(emulated: bool) -> io::Result<Option<OwnedFd>> {
    // The emulation knows only native calls, and an image must not depend on who builds it.
    load_program(&mut for_build(emulated).program(&[Abi::Native]), emulated)
}

fn for_build(emulated: bool) -> Filter {
    let mut filter = Filter::confining();
    // Ways around the rules below. Callers fall back from these.
    filter.set("openat2 setxattrat getxattrat listxattrat removexattrat", Rule::Always(ABSENT));
    // Scripts go on without what a kernel lacks, and may stop at what it refuses.
    filter.set("bpf perf_event_open userfaultfd keyctl add_key request_key", Rule::Always(ABSENT));
    // The tree is thrown away after the build, so waiting for the disk gains nothing.
    filter.set("fsync fdatasync sync syncfs sync_file_range", Rule::Always(SKIP));
    // An ACL can be set only where its ids are mapped, so no mode has them. The filter cannot
    // read an attribute's name, but a capability has 20 or 24 bytes and an ACL at least 28.
    let no_acl = when(3, Test::AtLeast(25), Action::Fail(libc::EOPNOTSUPP));
    filter.set("setxattr lsetxattr fsetxattr", no_acl);

    if emulated {
        // The user's own groups cannot be dropped here, so they are hidden.
        filter.set("getgroups", Rule::Always(SKIP));
        let creates = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u32;
        filter.rules.extend(all_calls().filter_map(|(number, call)| {
            let rule = match call {
                Call::Open { flags, .. } => {
                    when(*flags as u32, Test::AnyBit(creates), Action::Notify)
                }
                Call::Sigaction => when(0, CHILD_SIGNAL, Action::Notify),
                _ => Rule::Always(Action::Notify),
            };
            Some((Abi::Native.name(*number as u32)?, rule))
        }));
    }
    filter
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A misspelt name would be a call that fails, and one in two lists would have either rule.
    #[test]
    fn each_name_is_a_real_call_and_is_listed_once() {
        let lists = ALLOWED.iter().chain([&FORBIDDEN, &FOR_RUNTIMES]);
        let mut seen = std::collections::BTreeSet::new();
        for name in lists.flat_map(|names| names.split_ascii_whitespace()) {
            assert!(seen.insert(name), "{name}");
        }
        let known =
            Vec::from_iter(BOTH_ABIS.iter().flat_map(|abi| abi.calls()).map(|(_, name)| name));
        let unknown = for_build(true).rules.into_keys().filter(|name| !known.contains(name));
        let of_arm = "arm_fadvise64_64 arm_sync_file_range breakpoint cacheflush fstatat get_tls recv send set_tls";
        if cfg!(target_arch = "x86_64") {
            assert_eq!(Vec::from_iter(unknown).join(" "), of_arm);
        }
    }

    /// runc 1.2.8 and 1.3.3 make these between loading a filter and starting the guest, to reopen
    /// a pipe and list their descriptors. They have chosen `openat2` by then, and do not fall back.
    #[test]
    fn runc_can_finish_its_start_under_each_filter() {
        let calls = "openat2 openat statx fstat fstatfs faccessat faccessat2 readlinkat getdents64
            fcntl close close_range read write getpid gettid uname futex epoll_ctl execve";
        for filter in [Filter::confining(), before_runtime(true), Filter::privileged()] {
            for name in calls.split_ascii_whitespace() {
                let actions = match filter.rules.get(name) {
                    None => vec![filter.otherwise],
                    Some(Rule::Always(action)) => vec![*action],
                    Some(Rule::If { then, otherwise, .. }) => vec![*then, *otherwise],
                };
                assert!(!actions.iter().any(|it| matches!(it, Action::Fail(_))), "{name}");
            }
        }
    }
}
