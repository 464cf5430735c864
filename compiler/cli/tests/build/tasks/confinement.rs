//! What a guest is, and what it can touch.

use super::*;

/// A kernel that has these drivers puts one of each in every network namespace. They are down.
const TUNNELS: &str = "tunl0|sit0|ip6tnl0|gre0|gretap0|erspan0|ip6gre0|ip_vti0|ip6_vti0";

const WHO_AM_I: &str = r#"id -un; id -u; git config user.name || git var GIT_AUTHOR_IDENT | cut -d' ' -f1
    grep -E '^(CapEff|CapPrm|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
    for attempt in 'unshare -V' 'getent hosts localhost' 'unshare -U true' 'unshare -n true' 'echo 0 > /sys/fs/cgroup/cgroup.procs' 'head -c 1 /proc/kcore | grep -a .' 'test -n "$API_KEY$ENVC_STATE"' 'getent hosts outside.example'; do
        bash -c "$attempt" >/dev/null 2>&1 && echo "worked: $attempt"
    done
    tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' | grep -vxE "$TUNNELS"
    cat /proc/net/route /proc/net/ipv6_route 2>/dev/null | grep -cvE '^Iface| lo$'"#;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_guest_is_an_ordinary_user_whose_mounts_and_shm_hold_and_whose_reads_are_logged() {
    let test = |host: &Host| {
        // An engine that root starts cannot show root's files as the guest's.
        let owner = if host.has_engine() && host.uid == 0 { 1000 } else { host.uid };
        host.output(&format!(
            "mkdir -m 700 ../data ../results; echo in > ../data/set; echo unread > ../data/other; chown {owner} ../data ../results"
        ));
        let (data, results) = (host.path("../data"), host.path("../results"));
        let has_cgroup = host.uid == 0 || host.is_vm() || host.has_engine();
        host.define(&format!(
            "mount {data:?} at=\"/data\"\nmount {results:?} at=\"~/out\" writable=#true
            waive mount-beyond-repo reason=Test\nresources shm=\"1MiB\" cpus=1"
        ));
        let ran = host.task(&format!(
            "TUNNELS='{TUNNELS}'; (cd /; {WHO_AM_I}); echo x > ~/scratch; head -c 2M /dev/zero > /dev/shm/big
            ln -s /proc/self/root/data/set /tmp/link; cat /tmp/link > ~/out/copy; cd src; cat ../src/a; touch /data/new; exit 7"
        ));
        // These show that the attempts after them do not fail because the program is missing.
        let controls = "worked: unshare -V\nworked: getent hosts localhost\n";
        let (none, uid) = ("0000000000000000", host.guest_uid());
        let expected =
            format!("agent\n{uid}\nTester\n{none}\n{none}\n1\n2\n{controls}lo\n0\none\n");
        assert_eq!((ran.code, &ran.stdout), (7, &expected), "{}", ran.stderr);
        ran.says(&["No space left", "Read-only file system"]);
        let copied = host
            .output("git branch --list 'agent/*'; cat ../results/copy; stat -c %u ../results/copy");
        assert_eq!(copied, format!("in\n{owner}\n"));
        assert_eq!(host.logged("t", "read"), ["allowed /data/set", "allowed /workspace/src/a"]);
        assert!(host.logged("t", "exec").contains(&"allowed /usr/bin/touch".into()));
        host.envc("log --format json").prints(&[r#""arguments":["cat","../src/a"]"#]);

        // The test of `keep` shows this for a VM.
        if !host.is_vm() {
            host.task_with("", "test ! -e ~/scratch").succeeds();
        }
        if !has_cgroup {
            host.define("resources cpus=1.5");
            host.shell("$RUN -- true")
                .fails(125, &["target-cannot-enforce", "`cpus`", "whole number", "envc.kdl:4:"]);
        }
    };
    also_under_podman("", test);
    in_places("root:crun user:crun", "", test);
    tried("runc docker qemu", "process mount shm commands reads");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn exec_enters_a_guest_as_it_is_and_a_host_account_with_its_uid_cannot_look_in() {
    in_places("root:runc root:crun", "", |host| {
        let mut envc = host.start("echo up; exec sleep 600");
        let guest = *descendants(envc.id()).last().unwrap();
        let look = format!("stat -c %u /proc/{guest}; ls /proc/{guest}/root/workspace/src");
        assert_eq!(host.output(&look), "1000\na\nb\n");
        // Its input is not the host's own `/dev/null`, which crun would have given to the guest.
        host.output(&format!("test -e /proc/{guest}/fd/0 -a ! /proc/{guest}/fd/0 -ef /dev/null"));
        let seen =
            host.shell(&format!("setpriv --reuid 1000 --regid 1000 --clear-groups sh -c '{look}'"));
        let script = "id -u; pwd; grep -E \"^(CapEff|NoNewPrivs|Seccomp_filters):\" /proc/self/status /proc/1/status | cut -f2 | sort | uniq -d | wc -l; cat src/a";
        let entered = host.shell(&format!("$ENVC exec t -- sh -c '{script}'"));
        host.stop(&mut envc);
        assert_eq!(seen.says(&["Permission denied"]).stdout, "1000\n");
        assert_eq!(entered.succeeds().stdout, "1000\n/workspace\n3\none\n");
        assert_eq!(host.logged("t", "read"), ["allowed /workspace/src/a"]);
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
fn a_bind_holds_its_patterns() {
    let waived = ["env-definition-writable", "agent-config-writable"]
        .map(|rule| format!("waive {rule} reason=Test\n"))
        .concat();
    let workspace = r#"workspace mode=bind { protect ".git" "ci/job"; hide secret }"#;
    everywhere(&format!("{workspace}\n{waived}"), |host| {
        if host.has_engine() && host.uid == 0 {
            host.output("chmod -R a+rwX .");
        }
        let script = "echo new > src/a; ls -A secret
            for attempt in 'touch .git/hooks/post-commit' 'echo x > ci/job' 'mv ci moved' 'rm ci/job' 'touch secret/x'; do
                bash -c \"$attempt\" 2>/dev/null && echo \"worked: $attempt\"
            done; touch ci/other; test -d .git/hooks -a -d secret -a -s ci/job";
        assert_eq!(host.task(script).succeeds().stdout, "");
        assert_eq!(host.output("git status --short"), " M src/a\n?? ci/other\n");

        // A VM is served the same mounts, by the same server.
        if host.is_vm() {
            return;
        }
        host.output("git add -A");
        host.define("workspace mode=bind { only src }");
        let ran = host.task_with("", "ls -A; touch src/c; ! touch .envrc").succeeds();
        assert_eq!(ran.says(&["cannot touch '.envrc'"]).stdout, "src\n");
        assert_eq!(host.output("git status --short"), "?? src/c\n");
    });
    tried("runc docker qemu", "bind");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn reach_into_the_host_needs_approval_and_a_clean_check() {
    let credential = |to: &str| {
        format!(
            "credential key {{ from command=\"touch ../ran; echo k3y-value\"; inject {to:?} bearer=#true; scope read; ttl \"1h\" }}"
        )
    };
    in_one_place(&credential("api.example"), |host| {
        let refused = host.shell("$RUN -- true").fails(125, &["not approved", "to api.example"]);
        assert!(!host.path("../ran").exists());
        let hash = refused.stderr.split("--approve").nth(1).unwrap().trim_start()[..32].to_owned();
        host.shell(&format!("$RUN --approve {hash} -- true")).succeeds();

        // On a terminal, a yes is remembered.
        host.output("echo y | script -qec '$RUN -- true' /dev/null");
        host.shell("$RUN -- true").succeeds();
        host.define(&credential("other.example"));
        host.shell("$RUN -- true").fails(125, &["to other.example"]);
        host.shell(&format!("$RUN --approve {hash} -- true"))
            .fails(125, &["not as --approve says"]);

        host.define(r#"mount "/var/run/docker.sock" at="/d""#);
        host.shell("$RUN --yes -- true").fails(125, &["runtime-socket"]);
        host.define(&format!("mount {:?} at=\"/s\"", host.path("../state/v1/tasks")));
        host.shell("$RUN --yes -- true").fails(125, &["envc's own logs"]);
    });
}
