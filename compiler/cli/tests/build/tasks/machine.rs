//! What ordinary programs find in a guest: its size, its settings, and whom to trust.

use super::*;

const BODY: &str = r#"resources cpus=1 memory="256MiB"
    network { allow "api.example" methods=GET }
    credential key { from env=API_KEY; expose file="~/.key"; scope read; ttl "1h" }
    keep "~/.pki"
    service db {
        run "exec perl -e '$SIG{INT} = sub { exit }; open F, q(>/tmp/pid); print F $$; close F; sleep 600'"
        ready "test -s /tmp/pid"
    }"#;

/// `timeout` moves to a process group of its own.
const INTERRUPTED: &str = r#"trap : INT
    timeout 300 perl -e '$| = 1; $SIG{INT} = sub { $n++ }; print "ready\n"; sleep 1 until $n; open F, ">/tmp/interrupted"'
    kill -INT 0; sleep 0.3; ls /tmp/interrupted; kill -0 $(cat /tmp/pid) && echo the service lives"#;

const LOOK: &str = r#"nproc; lscpu >/dev/null && echo lscpu works
    (cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes; ls -A /sys/firmware) 2>/dev/null
    grep -qE ' /sys/fs/cgroup(/memory)? ro.* - cgroup' /proc/self/mountinfo && echo in the mount table
    find /sys/fs/cgroup/ /sys/devices/system/cpu/ -writable 2>/dev/null | head -n 3
    locale charmap; test "$(bash -lc 'echo $PATH')" = "$PATH" && echo same PATH
    java=${JAVA_TOOL_OPTIONS#-Djavax.net.ssl.trustStore=}; count=$(grep -c BEGIN $SSL_CERT_FILE)
    test $count -gt 50 -a $count = $(perl -0777 -ne 'print unpack "x8 N"' $java) && echo Java has them all
    stat -Lc %A /etc/{hosts,resolv.conf} $SSL_CERT_FILE $java ~/.key | cut -c8 | xargs"#;

const FIND_DATABASE: &str =
    r#"head -c 6 "$(grep -oP "sql:\K[^']*" ~/.pki/nssdb/pkcs11.txt)/cert9.db""#;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_guest_sees_its_size_has_its_settings_and_sigint_spares_its_services() {
    let test = |host: &Host| {
        let mut task = host.start(&format!("{INTERRUPTED}\n{LOOK}\n{FIND_DATABASE}"));
        // With no cgroup, only affinity holds `cpus`.
        let is_pinned = host.uid != 0 && host.runtime == "runc";
        let widen = "taskset -pc 0-1023 1; taskset -c 0-1023 grep -h Cpus_allowed_list /proc/{1,self}/status";
        let allowed = is_pinned.then(|| host.shell(&format!("$ENVC exec t -- bash -c '{widen}'")));
        host.output(&format!("kill -INT {}", task.id()));
        let shown = std::io::read_to_string(task.stdout.take().unwrap()).unwrap();
        let expected = "/tmp/interrupted\nthe service lives\n1\nlscpu works\n268435456\n\
            in the mount table\nUTF-8\nsame PATH\nJava has them all\nr r r r -\nSQLite";
        assert_eq!((task.wait().unwrap().code(), &*shown), (Some(0), expected));
        if let Some(Ran { stdout, .. }) = allowed {
            let lists = stdout.lines().filter_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
            assert_eq!(lists.filter(|list| list.parse::<u32>().is_ok()).count(), 2, "{stdout}");
        }
        if !host.is_vm() {
            let resumed = host.task_with("--task t --resume", FIND_DATABASE).succeeds();
            assert_eq!(resumed.stdout, "SQLite");
        }
    };
    in_places(&chosen_or(&format!("{PLACES} root:crun")), BODY, test);
}

/// `mv` would copy. The race is for the name of a folder whose rename then fails.
const RENAMES: &str = r#"cd ~/image; chmod 750 nested; touch -d @1000 nested/a
    try() { perl -e 'print rename($ARGV[0], $ARGV[1]) ? "renamed" : $!, "\n"' "$@"; }
    try nested moved; stat -c %a moved moved/fixed; stat -c %Y moved/a; cat moved/{a/b,fixed}/file
    try moved/fixed moved/renamed
    try point gone; echo kept > point/file; try above elsewhere; cat above/mount/file
    perl -e 'mkdir "large" until -e "stop"' & try large moved >/dev/null; touch stop; wait
    ls large | wc -l; ls -A | xargs"#;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_guest_renames_the_folders_of_its_image_and_moves_no_mount() {
    everywhere("", |host| {
        host.output("mkdir -m 777 ../shared");
        host.define(
            r#"mount "~/shared" at="~/image/point" writable=#true
            mount "~/shared" at="~/image/above/mount" writable=#true"#,
        );
        let busy = "Device or resource busy";
        let expected = format!(
            "renamed\n750\n555\n1000\none\ntwo\nrenamed\n{busy}\n{busy}\nkept\n200\n\
            above large moved point stop\n"
        );
        assert_eq!(host.task(RENAMES).succeeds().stdout, expected);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn an_ordinary_user_needs_no_unshare_in_the_image() {
    in_places("user:runc", "", |host| {
        let step = r#"step other { run "ln -sf false /usr/bin/unshare" }"#;
        host.project.define(&format!("image {{ {SYSTEM}; {step} }}"));
        host.commit();
        let mut task = host.start("id -u > src/a; echo up; sleep 600");
        // 1 is EPERM: the one user namespace that is allowed has been used.
        let look = r#"id -u; grep CapPrm /proc/self/status; touch /.envc/envc 2>/dev/null && echo writable
            perl -e 'syscall 0 + shift, 0x10000000; print 0 + $!' $0"#;
        let unshare = if cfg!(target_arch = "x86_64") { "272" } else { "97" };
        let entered = host.run(&["exec", "t", "--", "sh", "-c", look, unshare]);
        host.stop(&mut task);
        assert_eq!(entered.succeeds().stdout, "1000\nCapPrm:\t0000000000000000\n1");
        assert_eq!(host.output("git show agent/t:src/a"), "1000\n");
    });
}
