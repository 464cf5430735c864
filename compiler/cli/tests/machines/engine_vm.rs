//! Engines in a VM with a kernel of its own, reached over ssh, as Colima and Podman's machine are.

use crate::mirrors::SYSTEM;
use crate::vm::{Hardware, Vm};
use crate::*;

#[test]
#[ignore = "needs root, QEMU, Docker, Podman, mmdebstrap, file system tools, ssh and the Debian archive"]
fn a_task_runs_over_ssh_under_docker_and_rootless_podman() {
    let mut project = Project::on_system(SYSTEM);
    project.output("mkdir ../brought ../bin");
    let vm = Vm::boot(Hardware::default(), &project.path("../brought"));
    vm.ssh("root", "usermod -aG docker ada; systemctl start docker; loginctl enable-linger ada")
        .succeeds();
    vm.ssh("ada", "systemctl --user start podman.socket").succeeds();
    let kernel = vm.ssh("ada", "uname -r").stdout;
    assert_ne!(kernel, project.output("uname -r"));

    // ssh reads its settings from the account's home, whatever HOME says.
    project.output(&format!(
        r#"printf '#!/bin/sh\nexec %s -F %s "$@"\n' $(command -v ssh) {} > ../bin/ssh; chmod +x ../bin/ssh"#,
        vm.ssh_settings().display()
    ));
    let path = format!("{}:{}", project.path("../bin").display(), std::env::var("PATH").unwrap());
    project.set("PATH", path);
    project.set("ENVC_BOOT_SECONDS", "900");
    project.set("DOCKER_HOST", "ssh://ada@laptop");
    let socket = "/run/user/1000/podman/podman.sock";
    project.set("CONTAINER_HOST", format!("ssh://ada@127.0.0.1:{}{socket}", vm.port));
    project.set("CONTAINER_SSHKEY", vm.key().display().to_string());

    let site = envc_fixtures::Site::http();
    project.define(&format!(
        r#"image {{ {SYSTEM} }}; resources memory="256MiB" cpus=0.5 processes=200
        network {{ allow "api.example" port={} address="127.0.0.1" }}"#,
        site.port
    ));
    project.commit();
    let script = format!(
        "uname -r; cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max; curl -s http://api.example:{}/
        curl -s https://refused.example || echo refused; echo made > made",
        site.port
    );
    for runtime in ["docker", "podman"] {
        let task = |name: &str, script: &str| {
            let name = format!("{runtime}-{name}");
            project.run(&[
                "run",
                "--yes",
                "--runtime",
                runtime,
                "--task",
                &name,
                "--",
                "sh",
                "-c",
                script,
            ])
        };
        let expected = format!("{kernel}268435456\n50000 100000\nok\nrefused\n");
        assert_eq!(task("a", &script).succeeds().stdout, expected);
        assert_eq!(project.output(&format!("git show agent/{runtime}-a:made")), "made\n");
        project
            .envc(&format!("log {runtime}-a --format json"))
            .prints(&["/curl", "refused.example"]);

        task("b", "echo last > made; tail /dev/zero").fails(137, &["`memory`"]);
        assert_eq!(project.output(&format!("git show agent/{runtime}-b:made")), "last\n");
        let left = || vm.ssh("ada", &format!("{runtime} ps -aq")).succeeds().stdout;
        assert!(eventually(|| left().is_empty()), "a container is left");
    }
}
