//! Tasks on a machine that has a seccomp listener already, as WSL2 does with mirrored networking.

use std::io::Write;

use super::*;
use crate::listener::BELOW_LISTENER;

/// The numbers of `seccomp`, `fcntl` and `ptrace`.
const CALLS: [&str; 3] =
    if cfg!(target_arch = "x86_64") { ["317", "72", "101"] } else { ["277", "25", "117"] };

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_task_below_another_listener_is_confined_logged_and_connected() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        server.incoming().flatten().for_each(|mut stream| _ = stream.write_all(b"hello\n"));
    });
    let body = format!(r#"network {{ allow "db.example" port={port} address="127.0.0.1" }}"#);
    let [seccomp, fcntl, ptrace] = CALLS;
    let script = format!(
        r#"cat src/a; head -n1 </dev/tcp/db.example/{port}
        (: </dev/tcp/db.example/22) 2>&1 | head -n1 | sed 's/.*: //'
        perl -e 'chdir; print rename("image/nested", "image/moved") ? "renamed\n" : "$!\n";
            syscall {ptrace}, 0, 0, 0, 0; print 0 + $!, " "; syscall {seccomp}, 1, 8, 0; print 0 + $!, "\n"'
        unshare -U true 2>/dev/null || echo confined
        sleep 60 & kill -STOP $!; sleep 0.2; grep -ci '^State:.t' /proc/$!/status
        kill -CONT $!; kill -USR1 $!; wait $!; echo $?
        for _ in $(seq 40); do cat src/b & done | wc -l; exit 7"#
    );
    for place in chosen_or("root:crun user:runc").split_whitespace() {
        let mut host = Host::new(place, &body, &COMMON);
        let below = ["perl", "-e", BELOW_LISTENER, seccomp, fcntl];
        host.project.wrapper.splice(..0, below.map(String::from));
        host.envc("doctor").prints(&["by ptrace"]);

        let ran = host.task_with("--task first", &script);
        // 1 is EPERM, 16 is EBUSY, and 138 is an end by SIGUSR1.
        let expected = "one\nhello\nPermission denied\nrenamed\n1 16\nconfined\n1\n138\n40\n";
        assert_eq!((ran.code, &*ran.stdout), (7, expected), "{place}: {}", ran.stderr);
        let count = |task, kind, entry: &str| {
            host.logged(task, kind).iter().filter(|logged| *logged == entry).count()
        };
        assert_eq!(count("first", "exec", "allowed /usr/bin/cat"), 41, "{place}");
        assert_eq!(count("first", "read", "allowed /workspace/src/a"), 1, "{place}");
        assert_eq!(count("first", "connect", "denied db.example:22"), 1, "{place}");

        let mut task = host.start("trap 'exit 9' TERM; echo up; while :; do sleep 1 & wait; done");
        let entered = host.shell("$ENVC exec t -- sh -c 'tac ci/job; exit 3'");
        let stopped = host.stop(&mut task);
        assert_eq!((entered.code, &*entered.stdout), (3, "test\n"), "{place}: {}", entered.stderr);
        assert_eq!(stopped, Some(9), "{place}");
        assert_eq!(count("t", "exec", "allowed /usr/bin/tac"), 1, "{place}");
        assert_eq!(count("t", "read", "allowed /workspace/ci/job"), 1, "{place}");
        host.assert_nothing_is_left();
    }
}

/// Becomes its other arguments, below a filter that answers the call with this number with EPERM.
const REFUSING: &str = "$code = pack q((SCCL)4), 0x20, 0, 0, 0, 0x15, 0, 1, shift, 6, 0, 0, 0x50001, 6, 0, 0, 0x7fff0000;
    $program = pack q(S x6 P), 4, $code;
    syscall(0 + shift, 1, 0, $program) == 0 or die qq(no filter: $!);
    exec @ARGV";

#[test]
#[ignore = "needs root, runc, perl and the Debian archive"]
fn a_task_whose_calls_cannot_be_read_does_not_start() {
    let mut host = Host::new("root:runc", "", &COMMON);
    let process_vm_readv = if cfg!(target_arch = "x86_64") { "310" } else { "270" };
    let below = ["perl", "-e", REFUSING, process_vm_readv, CALLS[0]];
    host.project.wrapper.splice(..0, below.map(String::from));
    host.task("echo began").fails(125, &["target-cannot-enforce", "AppArmor"]);
    host.assert_nothing_is_left();
}
