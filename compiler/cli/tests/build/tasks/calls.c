// Makes system calls, and prints what each gave. It uses no C library, so that any compiler for
// x86-64 can also make a 32-bit program of it.

#ifdef __x86_64__
#define NUMBER(wide, narrow) (wide)
__asm__(".globl _start; _start: mov %rsp, %rdi; call start");
static long call6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#else
#define NUMBER(wide, narrow) (narrow)
__asm__(".globl _start; _start: push %esp; call start");
// Only mmap has a sixth argument, which is 0.
static long call6(long number, long a, long b, long c, long d, long e, long f) {
    __asm__ volatile("push %%ebp; xor %%ebp, %%ebp; int $0x80; pop %%ebp"
                     : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d), "D"(e) : "memory");
    return number;
}
#endif
#define PADDED(number, a, b, c, d, e, ...) \
    call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), 0)
#define call(...) PADDED(__VA_ARGS__, 0, 0, 0, 0, 0)

enum {
    WRITE = NUMBER(1, 4), OPEN = NUMBER(2, 5), MMAP = NUMBER(9, 192),
    IOCTL = NUMBER(16, 54), DUP2 = NUMBER(33, 63), SOCKET = NUMBER(41, 359), CLONE = NUMBER(56, 120),
    GETSOCKOPT = NUMBER(55, 365), EXECVE = NUMBER(59, 11), EXIT = NUMBER(60, 1), FCNTL = NUMBER(72, 55),
    CHDIR = NUMBER(80, 12), FCHDIR = NUMBER(81, 133), MKDIR = NUMBER(83, 39), RMDIR = NUMBER(84, 40),
    MODIFY_LDT = NUMBER(154, 123), PRCTL = NUMBER(157, 172), KEYCTL = NUMBER(250, 288),
    OPENAT = NUMBER(257, 295), UNSHARE = NUMBER(272, 310), EXECVEAT = NUMBER(322, 358),
    SOCKETCALL = 102, IO_URING_SETUP = 425, CLONE3 = 435, OPENAT2 = 437, STATMOUNT = 457,
};
enum { HERE = -100, FOR_WRITING = 1, CREATE = 0100, CLOSE_ON_EXEC = 02000000, PATH_ONLY = 010000000 };
enum { NEW_USERS = 0x10000000, SHARE_FOLDERS = 0x200, INET = 2, VSOCK = 40, TIOCSTI = 0x5412 };

static void print(const char *text) {
    long length = 0;
    while (text[length]) length++;
    call(WRITE, 1, text, length);
}

// As "ok", or the error's number.
static void show(const char *name, long result) {
    char error[] = {' ', '0' + -result / 10, '0' + -result % 10, '\n', 0};
    print(name);
    print(result >= 0 ? " ok\n" : error);
}

static long long network_of(long socket) {
    long long cookie = -1;
    int size = sizeof cookie;
    call(GETSOCKOPT, socket, 1, 71, &cookie, &size);
    return cookie;
}

// Most arguments are wrong, so that the kernel would give another error than the filter does.
static void limits(void) {
    show("statmount", call(STATMOUNT, 0));
    show("modify_ldt", call(MODIFY_LDT, 0));
    show("io_uring", call(IO_URING_SETUP, 0));
    show("clone3", call(CLONE3, 0));
    show("keyctl", call(KEYCTL, -1));
    show("unshare", call(UNSHARE, NEW_USERS | 1));
    show("clone", call(CLONE, NEW_USERS | SHARE_FOLDERS));
    show("typing", call(IOCTL, -1, TIOCSTI + NUMBER(1L << 32, 0)));
    show("other ioctl", call(IOCTL, -1, TIOCSTI + 1));
    show("vsock", call(SOCKET, VSOCK + NUMBER(1L << 32, 0), 1));
    show("inet", call(SOCKET, INET, 1));
}

static void socketcalls(void) {
    long vsock[] = {VSOCK, 1, 0}, raw[] = {INET, 3, 1}, inet[] = {INET, 1 | CLOSE_ON_EXEC, 0};
    show("vsock", call(SOCKETCALL, 1, vsock));
    show("raw", call(SOCKETCALL, 1, raw));
    show("nowhere", call(SOCKETCALL, 1, 1));
    long made = call(SOCKETCALL, 1, inet), listen[] = {made, 1};
    show("inet", made);
    show("closes on exec", call(FCNTL, made, 1) - 1);
    show("same network", -(network_of(made) != network_of(call(SOCKET, INET, 1))));
    show("listen", call(SOCKETCALL, 4, listen));
}

static long reopen(const char *name, const char *link) {
    call(DUP2, call(OPEN, name, PATH_ONLY), 50);
    return call(OPEN, link);
}

static char long_text[5000];

// Each file is named after the way in which it is opened.
static void files(void) {
    long folder = call(OPEN, ".", PATH_ONLY);
    long long reading[3] = {0}, writing[3] = {FOR_WRITING}, rooted[3] = {0, 0, 0x10};
    show("open", call(OPEN, "open"));
    show("openat2", call(OPENAT2, HERE, "openat2", reading, 24));
    show("written", call(OPENAT2, HERE, "written", writing, 24));
    show("rooted", call(OPENAT2, folder, "/../rooted", rooted, 24));
    show("reopened", reopen("reopened", "/dev/fd/50"));
    show("through proc", call(OPEN, "/proc/thread-self/../../cwd/proc"));
    show("bad descriptor", call(OPENAT, 99, "open"));
    show("bad pointer", call(OPEN, 1));
    show("bad description", call(OPENAT2, HERE, "open", 1, 24));
    show("bad arguments", call(EXECVE, "/bin/true", 1));

    // The kernel can read this page for the call, but not for another process.
    char *page = (char *)call(MMAP, 0, 4096, 2, 0x22, -1);
    page[0] = 'w';
    show("write-only page", call(OPEN, page));

    call(MKDIR, "gone", 0700);
    call(CHDIR, "gone");
    call(RMDIR, "../gone");
    show("deleted folder", call(OPEN, "../deleted"));
    call(FCHDIR, folder);

    for (int at = 0; at < 4999; at++) long_text[at] = 'd';
    show("long path", call(OPEN, long_text));
    for (int depth = 0; depth < 20; depth++) {
        call(MKDIR, long_text + 4999 - 250, 0700);
        call(CHDIR, long_text + 4999 - 250);
    }
    call(OPEN, "deep", FOR_WRITING | CREATE, 0600);
    show("deep folder", call(OPEN, "deep"));
    call(FCHDIR, folder);

    call(PRCTL, 4, 0);
    show("undumpable", call(OPEN, "undumpable"));
    show("undumpable at", call(OPENAT, folder, "undumpable-at"));
    show("undumpable reopened", reopen("undumpable-reopened", "/proc/self/fd/50"));
    const char *arguments[] = {"echo", "replaced", 0};
    show("exec", call(EXECVEAT, call(OPEN, "/bin/echo", PATH_ONLY), "", arguments, 0, 0x1000));
}

void start(char **stack) {
    char first_letter = stack[2][0];
    (first_letter == 'l' ? limits : first_letter == 's' ? socketcalls : files)();
    call(EXIT, 0);
}
