//! envc for arm64, on an arm64 kernel.

use envc_fixtures::Artifact;

use crate::harness::in_workspace;
use crate::listener::BELOW_LISTENER;
use crate::mirrors::{BARE_SYSTEM, SYSTEM};
use crate::vm::{Hardware, Vm};
use crate::*;

/// Where `cargo xtask machines` builds it.
const PROGRAM: &str = "target/portable/aarch64-unknown-linux-gnu/small/envc";
const BUILD: &str = "build --target oci,vm --format json";
const WORK: &str = "sh -c 'uname -m; cat tracked; unshare -U true || echo confined
    curl -s https://refused.example || echo refused; echo made > made'";

/// A project that has been built here, under emulation.
fn built(system: &str, body: &str) -> (Project, Vec<Artifact>) {
    let project = Project::online();
    project.define(&format!("image {{ {system}; platform \"linux/arm64\" }}\n{body}"));
    project.write("tracked", "one\n");
    let artifacts = project.envc(BUILD).artifacts();
    (project, artifacts)
}

fn boot(brought: &Path) -> Vm {
    fs::copy(in_workspace(PROGRAM), brought.join("envc")).unwrap();
    let vm = Vm::boot(Hardware { architecture: "arm64", ..Hardware::default() }, brought);
    vm.ssh("root", "cp /mnt/envc /usr/bin").succeeds();
    vm.make_demo();
    vm
}

#[test]
#[ignore = "needs root, envc for arm64, QEMU for arm64, mmdebstrap, file system tools, ssh and the Debian archive"]
fn a_native_build_gives_the_digests_of_an_emulated_one() {
    let (project, emulated) = built(BARE_SYSTEM, "");
    let native = boot(&project.packed(None)).in_demo(&format!("envc {BUILD} --locked"));
    let digests = |all: Vec<Artifact>| Vec::from_iter(all.into_iter().map(|it| it.digest));
    assert_eq!(digests(native.says(&["Built"]).artifacts()), digests(emulated));
}

#[test]
#[ignore = "needs root, envc for arm64, QEMU for arm64, mmdebstrap, file system tools, ssh and the Debian archive"]
fn tasks_are_confined_and_logged_in_containers_and_in_a_vm() {
    let body = r#"audit reads=#true; resources memory="512MiB" processes=200"#;
    let (project, artifacts) = built(SYSTEM, body);
    let vm = boot(&project.packed(Some(&artifacts[0])));

    // With the numbers of `seccomp` and `fcntl`.
    let traced = format!("setpriv --no-new-privs perl -e '{BELOW_LISTENER}' 277 25");
    for (task, start, runtime) in
        [("a", "", "runc"), ("b", "", "crun"), ("c", &traced, "runc"), ("d", "", "qemu")]
    {
        let ran = vm.in_demo(&format!(
            "{start} envc run --task {task} --runtime {runtime} -- {WORK}; git show agent/{task}:made"
        ));
        assert_eq!(ran.succeeds().stdout, "aarch64\none\nconfined\nrefused\nmade\n");
        let log = vm.in_demo(&format!("envc log {task} --format json")).succeeds();
        log.prints(&["/usr/bin/uname", "/workspace/tracked", "refused.example"]);
    }
    vm.in_demo("envc doctor --probe").succeeds().prints(&["held"]);
    let too_much = vm.in_demo("envc run -- dd if=/dev/zero of=/dev/null bs=1G count=1");
    too_much.fails(137, &["`memory` limit of 512 MiB"]);
}
