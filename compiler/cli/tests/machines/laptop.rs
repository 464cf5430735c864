//! A user's first minutes with the .deb, over ssh, under systemd, cgroup v2 and AppArmor.

use crate::harness::ENVC;
use crate::mirrors::BARE_SYSTEM;
use crate::vm::{Hardware, Vm};
use crate::*;

/// Prints each limit as the kernel has it for a process that ends in `sleep 86400`.
const LIMITS_OF_SLEEPER: &str =
    "cd /sys/fs/cgroup$(cut -d: -f3 /proc/$(pgrep -nxf 'sleep 86400')/cgroup)
    cat memory.max cpu.max pids.max";
const LIMITS: &str = "268435456\n50000 100000\n232\n";
const TAKES_A_GIGABYTE: &str = "dd if=/dev/zero of=/dev/null bs=1G count=1";

/// One test, because the boot and the build take most of its time.
#[test]
#[ignore = "needs root, QEMU, mmdebstrap, file system tools, ssh and the Debian archive"]
fn the_first_five_minutes_work_over_ssh_and_limits_hold() {
    let project = Project::online();
    project.define(&format!("image {{ {BARE_SYSTEM} }}"));
    project.output("mkdir -p ../brought");
    let built = project.shell("ENVC_STORE=$PWD/../brought/store $ENVC build --format json");
    let digest = built.artifacts().remove(0).digest;
    let [_, deb, _] = envc_dist::write(ENVC.as_ref(), "", &project.path("../dist")).unwrap();
    fs::copy(deb, project.path("../brought/envc.deb")).unwrap();
    project.output("cp envc.kdl envc.lock ../brought; chmod -R a+rX ../brought");

    let vm = Vm::boot(Hardware::default(), &project.path("../brought"));
    installs(&vm);
    builds(&vm, &digest);
    for runtime in ["crun", "podman"] {
        runs_a_task(&vm, runtime);
        holds_limits(&vm, runtime);
    }
    works_as_a_service(&vm);
    outlives_a_killed_login(&vm);
    assert!(eventually(|| scopes(&vm).is_empty()), "left: {}", scopes(&vm));
    vm.ssh("root", "dpkg --remove envc; ! grep envc /sys/kernel/security/apparmor/profiles")
        .succeeds();
}

fn scopes(vm: &Vm) -> String {
    vm.ssh("root", "find /sys/fs/cgroup -name 'envc-*'").succeeds().stdout
}

fn installs(vm: &Vm) {
    let install = "dpkg --install /mnt/envc.deb; cat /sys/kernel/security/apparmor/profiles";
    vm.ssh("root", install).succeeds().prints(&["envc (unconfined)"]);
    vm.ssh("ada", "cat /proc/self/cgroup").succeeds().prints(&["0::/user.slice/", "/session-"]);
    for user in ["ada", "root"] {
        let report = vm.ssh(user, "envc doctor").succeeds().stdout;
        assert_eq!(report.matches("a cgroup holds it").count(), 3, "{report}");
    }
}

fn builds(vm: &Vm, digest: &str) {
    let start = "git config --global user.name Ada; git config --global user.email ada@envc.example
        git init -q demo; cd demo; envc init; envc check
        mkdir -p ~/.cache/envc/v1; cp -R /mnt/store/v1/blobs ~/.cache/envc/v1; cp /mnt/envc.* .
        rm envc.deb; sed -i 's/image {/resources memory=\"256MiB\" cpus=0.5 processes=200; &/' envc.kdl
        envc check; git add -A; git commit -qm 'Add an environment'";
    vm.ssh("ada", start).succeeds();
    let build = "ENVC_BUILD_MEMORY=1GiB envc build --locked --format json & build=$!
        while kill -0 $build 2>/dev/null; do
            cat /sys/fs/cgroup/user.slice/*/user@*/*/envc-*.scope/envc-*/memory.max >&2 && break
            sleep 2
        done
        wait $build";
    assert_eq!(vm.in_demo(build).says(&["1073741824"]).artifacts()[0].digest, digest);
}

fn runs_a_task(vm: &Vm, runtime: &str) {
    let task = format!(
        "envc run --runtime {runtime} --task {runtime} -- sh -c 'echo I am $(id -un) > NOTE'
        git show agent/{runtime}:NOTE; envc log"
    );
    vm.in_demo(&task).succeeds().prints(&["I am agent", "new commits: 1", " id"]);
    vm.in_demo(&format!("envc doctor --probe --runtime {runtime}")).succeeds().prints(&["held"]);
}

fn holds_limits(vm: &Vm, runtime: &str) {
    let run = format!("envc run --runtime {runtime}");
    vm.in_demo(&format!("{run} -- {TAKES_A_GIGABYTE}")).fails(137, &["`memory` limit of 256 MiB"]);

    vm.in_demo(&format!("{run} --detach --task long-{runtime} -- sleep 86400")).succeeds();
    // The user's systemd stops ten seconds after the last login has ended.
    std::thread::sleep(std::time::Duration::from_secs(20));
    assert_eq!(vm.ssh("root", LIMITS_OF_SLEEPER).succeeds().stdout, LIMITS);
    let share = vm.in_demo(&format!("envc exec long-{runtime} -- {SPINS}")).succeeds().stdout;
    assert!(share.trim().parse::<f64>().unwrap() < 55.0, "half a processor gave {share}");
    vm.in_demo(&format!("envc exec long-{runtime} -- cat /proc/self/status")).succeeds().prints(&[
        "Uid:\t1000\t",
        "CapPrm:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ]);
    vm.in_demo(&format!("envc exec long-{runtime} -- unshare --user true"))
        .fails(1, &["Operation not permitted"]);
    vm.in_demo(&format!("envc stop long-{runtime}")).succeeds();
}

/// As a CI runner does: below the machine's systemd, with no login and none of its variables.
fn works_as_a_service(vm: &Vm) {
    let service = "systemd-run --quiet --wait --pipe --uid=ada --working-directory=/home/ada/demo";
    vm.ssh("root", "loginctl enable-linger ada; systemctl start user@1000").succeeds();
    let task = format!("{service} envc run -- cat /sys/fs/cgroup/cpu.max");
    assert_eq!(vm.ssh("root", &task).succeeds().stdout, "50000 100000\n");

    let without_systemd =
        "loginctl disable-linger ada; systemctl stop user@1000 user-runtime-dir@1000";
    vm.ssh("root", &format!("{without_systemd}; {task}"))
        .fails(125, &["target-cannot-enforce", "enable-linger"]);
    let report = vm.ssh("root", &format!("{service} envc doctor")).succeeds();
    report.prints(&["envc polls it", "absent  cpus", "an rlimit holds it"]);
}

fn outlives_a_killed_login(vm: &Vm) {
    vm.ssh("root", "loginctl enable-linger ada").succeeds();
    let start = "envc run --detach --task last -- sleep 86400 >&2; echo $XDG_SESSION_ID";
    let session = vm.in_demo(start).succeeds().stdout;
    // If nothing is left in it, it is gone already.
    let end = format!("loginctl terminate-session {} || true; sleep 20", session.trim());
    assert_eq!(vm.ssh("root", &format!("{end}; {LIMITS_OF_SLEEPER}")).succeeds().stdout, LIMITS);
    vm.in_demo("envc stop last").succeeds();
}
