//! The filter and the log, call by call, for 64-bit and 32-bit programs.
#![cfg(target_arch = "x86_64")]

use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use envc_sandbox::limits::{default_memory, default_processes};
use envc_sandbox::{Entry, Seen, Watched};

use super::*;

/// 38 is ENOSYS, 1 is EPERM, and 9 is the kernel's own EBADF.
const LIMITS: &str = "statmount 38\nmodify_ldt 38\nio_uring 38\nclone3 38\nkeyctl 01\nunshare 01\n\
    clone 01\ntyping 01\nother ioctl 09\nvsock 01\ninet ok\n";
const SOCKETCALLS: &str =
    "vsock 01\nraw 01\nnowhere 14\ninet ok\ncloses on exec ok\nsame network ok\nlisten ok\n";
/// Perl's handlers do not ask for interrupted calls to be restarted.
const AFTER_FORK: &str = "$SIG{CHLD} = sub {};
    for (1..30) { fork or exit; open F, q(/etc/passwd) or print $! for 1..10; wait }";
const FILES: &str = "open openat2 written rooted reopened proc w deleted undumpable undumpable-at \
    undumpable-reopened";

/// Makes `calls64` and `calls32` in `folder`.
fn compile(folder: &std::path::Path) {
    fs::write(folder.join("calls.c"), include_str!("calls.c")).unwrap();
    let script = "for bits in 64 32; do
        cc -m$bits -static -nostdlib -ffreestanding -fno-pie -fno-stack-protector -o calls$bits calls.c
    done";
    run(Command::new("sh").args(["-ec", script]).current_dir(folder)).succeeds();
}

#[test]
#[ignore = "needs root, runtimes, a C compiler and the Debian archive"]
fn each_call_is_held_and_logged_and_gives_what_it_gives_unlogged() {
    let test = |host: &Host| {
        compile(&host.root());
        host.output("git add -A; git commit -qm programs");
        let files = format!(
            "for bits in 64 32; do mkdir $bits; (cd $bits; touch {FILES}; ../calls$bits files); rm -r $bits; done"
        );
        let unlogged = host.output(&files);
        assert_eq!(unlogged.matches("undumpable reopened ok\nreplaced\n").count(), 2, "{unlogged}");
        let script = format!(
            "./calls64 limits; ./calls32 limits; ./calls32 socketcalls; {files}
            perl -e '{AFTER_FORK}'; /bin/true $(seq 2000); /bin/true $(printf %0100000d 0)"
        );
        let expected = format!("{LIMITS}{LIMITS}{SOCKETCALLS}{unlogged}");
        assert_eq!(host.task(&script).succeeds().stdout, expected);

        let long_name = format!("/{}", "d".repeat(250));
        let log = host.envc("log t --format json").stdout;
        let reads_seen_by = |observer: &str| {
            let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let reads = entries.filter(|it| it["kind"] == "read" && it["observer"] == observer);
            let names = Vec::from_iter(reads.map(|it| it["target"].as_str().unwrap().to_owned()));
            names.join("\n").replace(&long_name, "").replace("/workspace/", "")
        };
        let reads = reads_seen_by(host.observer());
        if host.is_vm() {
            // The VM's kernel read these with no call of the guest's, and its file server saw that.
            assert_eq!(reads_seen_by("host"), "calls64\ncalls32");
        }
        let of_one = "B/open\nB/openat2\nB/rooted\nB/reopened\nB/proc\n(unseen: a path, by callsB)\n\
            B/deleted\nB/…/deep\nB/undumpable\nB/undumpable-at\nB/undumpable-reopened";
        assert_eq!(reads, ["64", "32"].map(|bits| of_one.replace('B', bits)).join("\n"));
        for (part, count) in [
            (r#""/usr/bin/echo","#, 2),
            (r#""arguments":["echo","replaced"]"#, 2),
            (r#""arguments":["…"]"#, 2),
            (r#""1023","…"]"#, 1),
            (r#"000","…"]"#, 1),
        ] {
            assert_eq!(log.matches(part).count(), count, "{part}");
        }
        // The runtime has the filter too, but what it runs is not the guest's.
        let first = &host.logged("t", "exec")[0];
        let guests = ["allowed /usr/bin/dash", "allowed /usr/bin/unshare"];
        assert!(guests.contains(&&**first), "{first}");
    };
    also_under_podman("", test);
    in_places("root:crun user:crun", "", test);
}

#[test]
#[ignore = "needs root, runc, a C compiler and the Debian archive"]
fn a_bundle_has_the_filter_and_the_limits() {
    let body = r#"resources memory="64MiB" cpus=0.5 processes=20 shm="1MiB" disk="2MiB""#;
    in_places("root:runc", body, |host| {
        host.envc("build --target bundle --out ../out").succeeds();
        compile(&host.path("../out/agent.bundle/rootfs/opt"));
        let script = "id -un; echo $HOME; /opt/calls64 limits; /opt/calls32 limits; /opt/calls32 socketcalls | head -n 1
            df -k --output=size /dev/shm /tmp | tail -n 2 | tr -d ' '
            perl -e '$x = q(x) x $ARGV[0]' 100000000; echo $?
            perl -e 'while ($n < 60) { $p = fork // last; $p or sleep(9), exit; $n++ } print $n < 20 ? q(few) : $n'";
        let start_bundle = |script: &str| {
            starts_under("image");
            let line = "echo \"$SCRIPT\" | runc --root ../runc run -b ../out/agent.bundle envc-$$";
            run(host.script(line).env("SCRIPT", script)).succeeds()
        };
        let expected =
            format!("agent\n/home/agent\n{LIMITS}{LIMITS}vsock 01\n1024\n2048\n137\nfew");
        assert_eq!(start_bundle(script).stdout, expected);

        let resources = || {
            let config = fs::read(host.path("../out/agent.bundle/config.json")).unwrap();
            serde_json::from_slice::<Value>(&config).unwrap()["linux"]["resources"].take()
        };
        assert_eq!(resources()["cpu"].to_string(), r#"{"period":100000,"quota":50000}"#);
        host.define("user root; waive agent-is-root reason=Test");
        host.output("rm ../out/agent.bundle/rootfs/opt/calls*");
        host.envc("build --target bundle --out ../out").succeeds();
        assert_eq!(start_bundle("id -u").stdout, "0\n");
        assert_eq!(resources()["pids"]["limit"], default_processes());
        assert_eq!(resources()["memory"]["limit"], default_memory().unwrap());
    });
    tried("image", "process root");
}

#[test]
#[ignore = "needs root and perl"]
fn a_signal_does_not_interrupt_a_call_that_is_being_recorded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut perl = Command::new("perl");
    let script =
        "$SIG{USR1} = sub { print 'signalled, ' }; print open(F, $ARGV[0]) ? 'opened' : $!";
    perl.args(["-e", script]).arg(file.path()).stdout(Stdio::piped());
    let (watcher, calls) = UnixStream::pair().unwrap();
    let (ids, cgroup) = ((0, 0), None);
    Entry { ids, is_confined: true, watches_reads: true, has_terminal: false, cgroup, watcher }
        .apply_to(&mut perl);
    let pid = OnceLock::new();
    let record = |seen| {
        let is_read = matches!(seen, Seen::Read(_));
        !is_read
            || run(Command::new("sh").args(["-c", &format!("kill -USR1 {}", pid.wait())])).code == 0
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let watched = Watched { folders: vec![file.path().into()], ..Watched::default() };
            envc_sandbox::watch(&calls, &watched, &record).unwrap()
        });
        let child = perl.spawn().unwrap();
        pid.set(child.id()).unwrap();
        assert_eq!(child.wait_with_output().unwrap().stdout, b"signalled, opened");
    });
}
