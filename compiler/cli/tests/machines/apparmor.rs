//! The restriction on user namespaces that Ubuntu 24.04 has, enforced by Debian's AppArmor.

use crate::harness::{ENVC, in_workspace};
use crate::mirrors::SYSTEM;
use crate::vm::{Hardware, Vm};
use crate::*;

/// Ubuntu's kernel puts a program with no profile under one like this, once it has a user namespace.
/// Other kernels lack that setting, so here the user's programs are under it from the start.
const RESTRICTED: &str = "abi <abi/4.0>, profile restricted flags=(attach_disconnected) { userns, signal,
    unix, network, dbus, ptrace, mount, umount, pivot_root, /{,**} rwlkm, /** pix, deny capability, }";

#[test]
#[ignore = "needs root, QEMU, mmdebstrap, file system tools, ssh and the Debian archive"]
fn envc_names_the_restriction_and_its_profile_lifts_it() {
    let project = Project::on_system(SYSTEM);
    let image = project.build("");
    project.edit(
        "envc.kdl",
        SYSTEM,
        &format!(r#"{SYSTEM}; step s {{ run "echo built > /note" }}"#),
    );
    let brought = project.packed(Some(&image));
    fs::copy(ENVC, brought.join("envc")).unwrap();
    fs::copy(in_workspace("compiler/dev/dist/files/apparmor"), brought.join("profile")).unwrap();
    let vm = Vm::boot(Hardware::default(), &brought);
    vm.ssh("root", &format!("cp /mnt/envc /usr/bin; echo '{RESTRICTED}' | apparmor_parser"))
        .succeeds();
    vm.make_demo();
    let restricted = |command: &str| vm.in_demo(&format!("aa-exec -p restricted -- env {command}"));

    restricted("envc build").fails(3, &["AppArmor", ".deb"]);
    restricted("envc run -- true").fails(125, &["AppArmor", ".deb"]);
    restricted("envc doctor").prints(&["AppArmor"]);

    vm.ssh("root", "apparmor_parser /mnt/profile").succeeds();
    for runtime in ["runc", "crun"] {
        let ran = restricted(&format!("envc run --runtime {runtime} -- cat /note")).succeeds();
        assert_eq!(ran.stdout, "built\n");
    }
    restricted("unshare --user --map-root-user true").fails(1, &["uid_map"]);
}
