//! What only a VM has: its faults, and a guest that owns it.

use super::*;

fn with_qemu(host: &Host, script: &str, command: &str) -> Ran {
    host.with_stand_in(&format!("qemu-system-{}", std::env::consts::ARCH), script, command)
}

#[test]
#[ignore = "needs root, QEMU and the Debian archive"]
fn a_vm_that_panics_or_never_comes_up_shows_its_console() {
    in_places("user:qemu", "", |host| {
        let no_init = r#"exec $REAL "$@" -append 'console=ttyS0 quiet panic=-1 rdinit=/none'"#;
        with_qemu(host, no_init, "$RUN -- echo reached")
            .fails(125, &["the VM stopped before it came up", "Kernel panic"]);
        with_qemu(host, "echo stuck here; exec sleep 600", "ENVC_BOOT_SECONDS=1 $RUN -- true")
            .fails(125, &["did not come up in 1 s", "stuck here"]);
        assert_eq!(host.envc("ls").stdout.matches("agent").count(), 0);
    });
}

#[test]
#[ignore = "needs root, QEMU and the Debian archive"]
fn root_in_a_vm_has_its_kernel_and_nothing_more_of_the_host() {
    in_places("root:qemu", "", |host| {
        host.output("mkdir ../data; echo in > ../data/set; printf '#!/bin/true' > ../data/true; chmod +x ../data/true");
        host.define(&format!(
            "isolation vm\nuser root\nmount {:?} at=\"/data\"",
            host.path("../data")
        ));
        host.envc("check --deny warnings").succeeds();
        host.envc("build").fails(1, &["isolation vm"]);
        host.envc("run --yes --runtime runc -- true").fails(125, &["isolation vm"]);

        let script = "mount() { perl -e 'exit -syscall(shift() + 0, @ARGV[0..2], $ARGV[3] + 0, 0)' $MOUNT \"$@\"; }
            mount t /mnt tmpfs 0 && unshare -n cat /data/set; ls /sys/class/net
            mount t /data t $REMOUNT; touch /data/new; mknod src/device b 254 0
            cp /bin/sh src/shell; chmod 4755 src/shell; echo saved > src/a; sync; /data/true
            echo c > /proc/sysrq-trigger";
        let mount = if cfg!(target_arch = "aarch64") { 40 } else { 165 };
        let ran = host.task(&format!("MOUNT={mount} REMOUNT=32; {script}"));
        assert_eq!((ran.code, &*ran.stdout), (125, "in\nlo\n"), "{}", ran.stderr);
        ran.says(&["Read-only file system", "not permitted", "stopped while", "Kernel panic"]);
        assert_eq!(host.output("ls ../data; git show agent/t:src/a"), "set\ntrue\nsaved\n");
        // The guest init does not report the reading of a program, so only the host can have.
        host.envc("log t --format json").prints(&[
            r#""kind":"read","target":"/data/true","verdict":"allowed","observer":"host""#,
        ]);
    });
    tried("qemu", "isolation root reads");
}

pub(super) fn assert_qemu_and_its_helpers_have_none_of_the_users_files(envc: u32) {
    let mut seen = Vec::new();
    for pid in super::confinement::descendants(envc) {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        let kinds = ["envc-monitor", "envc-files", "qemu-system"];
        let program = command.split('\0').next().unwrap();
        let Some(kind) = kinds.into_iter().find(|kind| program.contains(kind)) else {
            continue;
        };
        // A folder that is held open, or is the working folder, could lead out of the root.
        let look = format!(
                "cd /proc/{pid}; ls root | grep -v ^mount- | xargs; ls root/rootfs 2>/dev/null
                for held in cwd fd/*; do test -e $held/../../../../../../../../../../usr && echo $held; done
                cut -d' ' -f5 mountinfo | grep -x /proc; grep -hE '^(CapPrm|Seccomp):' task/*/status | cut -f2 | sort -u"
            );
        seen.push(format!("{kind}: {}", run(Command::new("sh").args(["-c", &look])).stdout));
    }
    let run_folder = "agent.sock audit.sock config.json files.sock rootfs";
    let expected = [
        ("envc-monitor", run_folder),
        ("envc-files", "etc home run workspace"),
        ("qemu-system", run_folder),
    ];
    assert_eq!(seen, expected.map(|(kind, root)| format!("{kind}: {root}\n0000000000000000\n2\n")));
}
