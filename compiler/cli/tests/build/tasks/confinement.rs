//! What a guest is, and what it can touch.

use super::*;

/// A kernel that has these drivers puts one of each in every network namespace. They are down.
const TUNNELS: &str = "tunl0|sit0|ip6tnl0|gre0|gretap0|erspan0|ip6gre0|ip_vti0|ip6_vti0";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_guest_is_an_ordinary_user_with_no_way_up() {
    let script = r#"id -un; id -u; git config user.name || git var GIT_AUTHOR_IDENT | cut -d' ' -f1
        grep -E '^(CapEff|CapPrm|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        for attempt in 'unshare -V' 'getent hosts localhost' 'unshare -U true' 'unshare -n true' 'echo 0 > /sys/fs/cgroup/cgroup.procs' 'head -c 1 /proc/kcore | grep -a .' 'test -n "$API_KEY$ENVC_STATE"' 'getent hosts outside.example'; do
            bash -c "$attempt" >/dev/null 2>&1 && echo "worked: $attempt"
        done
        tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' | grep -vxE "$TUNNELS"
        cat /proc/net/route /proc/net/ipv6_route 2>/dev/null | grep -cvE '^Iface| lo$'; echo x > ~/scratch; exit 7"#;
    let test = |host: &Host| {
        for _ in 0..2 {
            let ran = run(&mut host
                .guest("", &format!("test ! -e ~/scratch || exit; TUNNELS='{TUNNELS}'; {script}")));
            // These show that the attempts after them do not fail for want of the program.
            let controls = "worked: unshare -V\nworked: getent hosts localhost\n";
            let (none, uid) = ("0000000000000000", host.guest_uid());
            let expected = format!("agent\n{uid}\nTester\n{none}\n{none}\n1\n2\n{controls}lo\n0\n");
            assert_eq!((ran.code, ran.stdout), (7, expected), "{}", ran.stderr);
        }
        assert_eq!(host.shell("git branch --list 'agent/*'"), "");
    };
    everywhere("", test);
    in_places("root:crun user:crun", "", test);
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_host_account_with_the_guests_uid_cannot_look_into_it() {
    in_places("root:runc root:crun", "", |host| {
        let mut envc = host.start("echo up; exec sleep 600");
        let guest = *descendants(envc.id()).last().unwrap();
        let look = format!("stat -c %u /proc/{guest}; ls /proc/{guest}/root/workspace/src");
        assert_eq!(host.shell(&look), "1000\na\nb\n");
        // Its input is not the host's own `/dev/null`, which crun would have given to the guest.
        host.shell(&format!("test -e /proc/{guest}/fd/0 -a ! /proc/{guest}/fd/0 -ef /dev/null"));
        let seen = run(&mut host
            .command(&format!("setpriv --reuid 1000 --regid 1000 --clear-groups sh -c '{look}'")));
        host.shell(&format!("kill {}", envc.id()));
        envc.wait().unwrap();
        assert!(
            seen.stdout == "1000\n" && seen.stderr.contains("Permission denied"),
            "{}",
            seen.stdout
        );
    });
}

/// Parents come before their children.
pub(super) fn descendants(pid: u32) -> Vec<u32> {
    let is_child = |other: &u32| {
        fs::read_to_string(format!("/proc/{other}/status"))
            .is_ok_and(|it| it.contains(&format!("PPid:\t{pid}\n")))
    };
    let all = fs::read_dir("/proc").unwrap().flatten();
    let children =
        all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child);
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn mounts_are_read_only_unless_written_and_reads_are_logged() {
    also_under_podman("", |host| {
        host.shell(
            "mkdir -m 700 ../data ../results; echo in > ../data/set; echo unread > ../data/other",
        );
        // An engine that root starts cannot show root's files as the guest's.
        let owner = if host.has_engine() && host.uid == 0 { 1000 } else { host.uid };
        host.shell(&format!("chown {owner} ../data ../results"));
        let (data, results) = (host.path("data"), host.path("results"));
        host.define(&format!("mount {data:?} at=\"/data\"\nmount {results:?} at=\"~/out\" writable=#true\nwaive mount-beyond-repo reason=Test"));
        let script = "ln -s /proc/self/root/data/set /tmp/link; cat /tmp/link > ~/out/copy; cd src; cat ../src/a; touch /data/new";
        let ran = host.task(script);
        assert!(
            ran.stdout == "one\n" && ran.stderr.contains("Read-only file system"),
            "{}",
            ran.stderr
        );
        assert_eq!(
            host.shell("cat ../results/copy; stat -c %u ../results/copy"),
            format!("in\n{owner}\n")
        );
        assert_eq!(host.logged("t", "read"), ["allowed /data/set", "allowed /workspace/src/a"]);
        assert!(host.logged("t", "exec").contains(&"allowed /usr/bin/touch".into()));
        assert!(
            host.envc("log --format json").stdout.contains(r#""arguments":["cat","../src/a"]"#)
        );
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_mount_or_a_secret_can_be_at_a_new_place_in_the_workspace() {
    let body = r#"mount "ci" at="/workspace/new/ci"
        credential key { from env=API_KEY; expose file="/workspace/.env"; scope read; ttl "1h" }"#;
    on_any_runtime(body, |host| {
        let ran = host.task("cat new/ci/job .env; stat -c ' %U' new").succeeds();
        assert_eq!(ran.stdout, format!("test\n{SECRET} agent\n"));
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn exec_has_the_user_the_folder_and_the_filter_of_its_task() {
    in_places("root:runc root:crun", "", |host| {
        let mut envc = host.start("echo up; exec sleep 600");
        let script = "id -u; pwd; grep -E \"^(CapEff|NoNewPrivs|Seccomp_filters):\" /proc/self/status /proc/1/status | cut -f2 | sort | uniq -d | wc -l; cat src/a";
        let ran = host.envc(&format!("exec t -- sh -c '{script}'"));
        host.shell(&format!("kill {}", envc.id()));
        envc.wait().unwrap();
        assert_eq!(ran.succeeds().stdout, "1000\n/workspace\n3\none\n");
        assert_eq!(host.logged("t", "read"), ["allowed /workspace/src/a"]);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_bind_holds_its_patterns() {
    let waived = ["env-definition-writable", "agent-config-writable"]
        .map(|rule| format!("waive {rule} reason=Test\n"))
        .concat();
    everywhere(
        &format!("workspace mode=bind {{ protect \".git\" \"ci/job\"; hide secret }}\n{waived}"),
        |host| {
            if host.has_engine() && host.uid == 0 {
                host.shell("chmod -R a+rwX .");
            }
            let script = "echo new > src/a; ls -A secret
            for attempt in 'touch .git/hooks/post-commit' 'echo x > ci/job' 'mv ci moved' 'rm ci/job' 'touch secret/x'; do
                bash -c \"$attempt\" 2>/dev/null && echo \"worked: $attempt\"
            done; touch ci/other; test -d .git/hooks -a -d secret -a -s ci/job";
            assert_eq!(host.task(script).succeeds().stdout, "");
            assert_eq!(host.shell("git status --short"), " M src/a\n?? ci/other\n");

            host.shell("git add -A");
            host.define("workspace mode=bind { only src }");
            let ran = run(&mut host.guest("", "ls -A; touch src/c; ! touch .envrc")).succeeds();
            assert!(ran.stderr.contains("cannot touch '.envrc'"), "{}", ran.stderr);
            assert_eq!((&*ran.stdout, &*host.shell("git status --short")), ("src\n", "?? src/c\n"));
        },
    );
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn reach_into_the_host_needs_approval_and_a_clean_check() {
    let credential = |to: &str| {
        format!(
            "credential key {{ from command=\"touch ../ran; echo k3y-value\"; inject {to:?} bearer=#true; scope read; ttl \"1h\" }}"
        )
    };
    on_any_runtime(&credential("api.example"), |host| {
        let refused = host.run("-- true").fails(125, &["not approved", "to api.example"]);
        assert!(!host.path("ran").exists());
        let hash = refused.stderr.split("--approve").nth(1).unwrap().trim_start()[..32].to_owned();
        host.run(&format!("--approve {hash} -- true")).succeeds();

        // On a terminal, a yes is remembered.
        host.shell("echo y | script -qec '$RUN -- true' /dev/null");
        host.run("-- true").succeeds();
        host.define(&credential("other.example"));
        host.run("-- true").fails(125, &["to other.example"]);
        host.run(&format!("--approve {hash} -- true")).fails(125, &["not as --approve says"]);

        host.define(r#"mount "/var/run/docker.sock" at="/d""#);
        host.run("--yes -- true").fails(125, &["runtime-socket"]);
        host.define(&format!("mount {:?} at=\"/s\"", host.path("state/v1/tasks")));
        host.run("--yes -- true").fails(125, &["envc's own logs"]);
    });
}
