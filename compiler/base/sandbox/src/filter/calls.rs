//! The system calls that a guest may make, by name. A processor skips the names that it lacks.
//!
//! A call that is in no list fails with ENOSYS, as on a kernel that is too old for it. That keeps
//! out what Linux adds later, and on purpose these: io_uring, which opens files unseen;
//! `memfd_secret`, whose memory the log cannot read; and `modify_ldt` and `vm86`.

/// Each of these acts only on what the caller's ids and namespaces already let it reach.
pub(super) const ALLOWED: &[&str] = &[
    // Descriptors, and moving bytes through them.
    "close close_range dup dup2 dup3 fcntl flock pipe pipe2 lseek read readv pread64 preadv preadv2
    write writev pwrite64 pwritev pwritev2 sendfile splice tee vmsplice copy_file_range readahead
    fadvise64 fallocate ftruncate cachestat fsync fdatasync sync syncfs sync_file_range
    io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents",
    // Files and folders.
    "open openat openat2 creat truncate getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir
    mknod mknodat link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat
    renameat2 name_to_handle_at inotify_init inotify_init1 inotify_add_watch inotify_rm_watch",
    // What is known about a file.
    "stat lstat fstat fstatat newfstatat statx statfs fstatfs access faccessat faccessat2 umask
    chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat
    getxattr lgetxattr fgetxattr getxattrat listxattr llistxattr flistxattr listxattrat
    setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat",
    // Memory.
    "brk mmap munmap mremap mprotect msync madvise mincore mseal remap_file_pages memfd_create
    mlock mlock2 munlock mlockall munlockall pkey_alloc pkey_free pkey_mprotect map_shadow_stack
    membarrier mbind get_mempolicy set_mempolicy set_mempolicy_home_node migrate_pages move_pages",
    // Processes and threads.
    "fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp
    setpgid getsid setsid prctl arch_prctl personality set_tid_address get_thread_area
    set_thread_area get_robust_list set_robust_list rseq futex futex_wait futex_waitv futex_wake
    futex_requeue pidfd_open getrlimit setrlimit prlimit64 getrusage times",
    // Debuggers. The kernel runs the filter again on a call that a tracer has changed.
    "ptrace process_vm_readv process_vm_writev process_madvise process_mrelease pidfd_getfd kcmp",
    // Scheduling.
    "sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam
    sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_min
    sched_get_priority_max sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set getcpu",
    // Ids, and giving up rights, as an agent's own sandbox does.
    "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setfsuid
    setgid setregid setresgid setfsgid setgroups capget capset seccomp landlock_create_ruleset
    landlock_add_rule landlock_restrict_self",
    // Signals.
    "kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo rt_sigaction sigaltstack
    rt_sigprocmask rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigreturn restart_syscall pause
    signalfd signalfd4",
    // Waiting, and time. Without a capability, the last two only read the clock's state.
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 nanosleep clock_nanosleep alarm getitimer setitimer timer_create
    timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime
    timerfd_settime time gettimeofday clock_gettime clock_getres adjtimex clock_adjtime",
    // Sockets that exist already.
    "bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
    sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg",
    // System V's and POSIX's queues, semaphores and shared memory.
    "msgget msgctl msgsnd msgrcv semget semctl semop semtimedop shmget shmctl shmat shmdt mq_open
    mq_unlink mq_getsetattr mq_notify mq_timedsend mq_timedreceive",
    // The machine.
    "uname sysinfo getrandom",
    // The forms of the calls above that only 32-bit programs have.
    "_llseek _newselect fcntl64 sendfile64 truncate64 ftruncate64 fadvise64_64 stat64 lstat64 fstat64
    fstatat64 statfs64 fstatfs64 mmap2 ugetrlimit waitpid nice ipc send recv signal sigaction
    sigprocmask sigpending sigsuspend sigreturn chown32 lchown32 fchown32 getuid32 geteuid32
    getresuid32 getgid32 getegid32 getresgid32 getgroups32 setuid32 setreuid32 setresuid32 setfsuid32
    setgid32 setregid32 setresgid32 setfsgid32 setgroups32 clock_gettime64 clock_adjtime64
    clock_getres_time64 clock_nanosleep_time64 timer_gettime64 timer_settime64 timerfd_gettime64
    timerfd_settime64 utimensat_time64 pselect6_time64 ppoll_time64 io_pgetevents_time64
    recvmmsg_time64 mq_timedsend_time64 mq_timedreceive_time64 semtimedop_time64 futex_time64
    rt_sigtimedwait_time64 sched_rr_get_interval_time64 arm_fadvise64_64 arm_sync_file_range
    breakpoint cacheflush get_tls set_tls",
];

/// These fail with EPERM, as most do for any ordinary user. Programs expect that of them.
pub(super) const FORBIDDEN: &str = "acct add_key clock_settime clock_settime64 delete_module
    fanotify_init finit_module init_module ioperm iopl kexec_file_load kexec_load open_by_handle_at
    perf_event_open quotactl quotactl_fd reboot request_key settimeofday swapoff swapon syslog
    userfaultfd vhangup";

/// Forbidden too, but a container runtime makes the guest with them.
pub(super) const FOR_RUNTIMES: &str = "bpf chroot fsconfig fsmount fsopen fspick keyctl mount
    mount_setattr move_mount open_tree pivot_root setdomainname sethostname setns umount2";

/// The families that a network namespace holds. It does not hold vsock, for one.
pub(crate) const SOCKET_FAMILIES: &[u32] =
    &[libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];

/// The requests of `ioctl` that type into a terminal, and those that swap the content of two files
/// and leave their ctimes: `EXT4_IOC_MOVE_EXT`, and `XFS_IOC_SWAPEXT` in its two sizes.
pub(super) const REFUSED_REQUESTS: &[u32] =
    &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32, 0xc028_660f, 0xc0c0_586d, 0xc0a4_586d];

/// The flags of `clone` and `unshare` that make a namespace.
pub(super) const NAMESPACES: u32 = (libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS) as u32;
