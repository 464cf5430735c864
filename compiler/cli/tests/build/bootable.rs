//! The `vm` and `disk` targets, in real QEMU and under their formats' own checkers.

use std::collections::BTreeSet;

use tar::EntryType;

use crate::machines::{WITH_ONE_UID, as_user, owners};
use crate::*;

const QEMU: &str = "timeout 300 qemu-system-x86_64 -accel tcg -M q35 -m 1024 -nodefaults -display none -serial stdio -no-reboot";
const FIRMWARE: &str =
    "-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd";
const COMMAND: &str = r#"command sh -c "echo \"it's $(id -un) in $PWD, $GREETING\"; touch ~/new && getcap /opt/capable; exit 3""#;

#[test]
#[ignore = "needs root, QEMU, OVMF, file system tools and the Debian archive"]
fn vms_and_disks_boot_are_sound_and_are_the_same_for_every_user() {
    let project = owners();
    project.edit("envc.kdl", "image {", &format!("env GREETING=\"$(a) 'b'\"\n{COMMAND}\nimage {{"));
    let alone = project.build("").digest;
    let build = "$ENVC build --target oci,vm,disk --out out --format json";
    let ours = project.shell(build).artifacts();
    assert_eq!(ours[0].digest, alone);
    project.build("--target disk --disk-format qcow2 --out out");

    project.lend(&format!("../{WITH_ONE_UID}/store"), WITH_ONE_UID, Some(&ours[0]));
    let again = format!(
        "umask 077; TZ=Asia/Tokyo {build} --locked; $ENVC build --target disk --disk-format qcow2 --out out >&2"
    );
    let theirs = as_user(&project, WITH_ONE_UID, &again).artifacts();
    assert!(ours.iter().map(|each| &each.digest).eq(theirs.iter().map(|each| &each.digest)));
    let checks = format!(
        "cd out; for name in agent.vm/* agent.raw agent.qcow2; do cmp $name ../../{WITH_ONE_UID}/out/$name; done
        e2fsck -fn agent.vm/rootfs.img; qemu-img check agent.qcow2; qemu-img compare agent.raw agent.qcow2
        sgdisk -v agent.raw | grep 'No problems found'
        dd if=agent.raw of=system bs=1M skip=1 count=40; fsck.vfat -n system
        test $(($(stat -c '%b * %B' agent.raw) + 30000000)) -lt $(stat -c %s agent.raw)"
    );
    project.output(&checks);
    assert_same_files(&project, &Image::read(&ours[0].path));

    let boot = |start: &str, user: &str| {
        let console = project.output(start).replace('\r', "");
        let expected = format!(
            "it's {user} in /workspace, $(a) 'b'\n/opt/capable cap_net_raw=ep\nenvc: the command exited with 3\n"
        );
        assert!(console.contains(&expected), "{start}\n{console}");
    };
    let drive = "-drive if=virtio,format=raw,readonly=on,file";
    let direct =
        format!("-kernel kernel -initrd initrd -append \"$(cat cmdline)\" {drive}=rootfs.img");
    boot(&format!("cd out/agent.vm; {QEMU} {direct}"), "agent");
    boot(&format!("{QEMU} {FIRMWARE} -drive if=virtio,format=qcow2,file=out/agent.qcow2"), "agent");

    project.envc("verify --target vm,disk").succeeds();
    project.output("printf x | dd of=out/agent.vm/initrd conv=notrunc");
    let differs = project.envc("verify --against out/agent.vm");
    assert!(differs.code == 1 && differs.stdout.contains("initrd"), "{}", differs.stderr);

    let nodes = "isolation vm; user root; resources cpus=1 memory=\"768MiB\"; env ";
    project.edit("envc.kdl", "env ", nodes);
    project.envc("emit --for firecracker --out fire").succeeds();
    let fire = project.read_json("fire/firecracker.json");
    assert_eq!(fire["machine-config"], json!({ "vcpu_count": 1, "mem_size_mib": 768 }));
    let [kernel, initrd, line] = ["kernel_image_path", "initrd_path", "boot_args"]
        .map(|key| fire["boot-source"][key].as_str().unwrap());
    let root = &fire["drives"][0]["path_on_host"];
    // QEMU loads the ELF kernel as Firecracker does, by its PVH entry.
    starts_under("firecracker");
    let direct = format!("-kernel {kernel} -initrd {initrd} -append '{line}' {drive}={root}");
    boot(&format!("cd fire; {QEMU} -m 768 {direct}"), "root");
    tried("firecracker", "isolation process root memory");
}

/// Lists the root file system with e2fsprogs, which shares no code with envc.
fn assert_same_files(project: &Project, image: &Image) {
    let paths = BTreeSet::from_iter(image.paths().filter(|path| image.find(path).is_some()));
    let paths = Vec::from_iter(paths.into_iter().filter(|path| !path.contains(".wh.")));
    let requests = paths.iter().map(|path| format!("stat \"/{path}\"\n"));
    project.write("../requests", String::from_iter(requests));
    let shown = project.output("debugfs -f ../requests out/agent.vm/rootfs.img");
    let stats = Vec::from_iter(shown.split("debugfs: stat ").skip(1));
    let field = |path: &str, name: &str| {
        let stat = stats[paths.binary_search_by(|each| each.as_str().cmp(path)).unwrap()];
        let (_, rest) = stat.split_once(name).expect(stat);
        rest.split_whitespace().next().unwrap()
    };
    let mut links = 0;
    for (path, stat) in paths.iter().zip(&stats) {
        let entry = image.get(path);
        let mode = u32::from_str_radix(field(path, "Mode:"), 8).unwrap();
        let rights = format!("{mode:o} {}:{}", field(path, "User:"), field(path, "Group:"));
        assert_eq!(rights, entry.rights, "{path}");
        if entry.kind == EntryType::Link {
            assert_eq!(field(path, "Inode:"), field(&entry.text, "Inode:"), "{path}");
            links += 1;
        } else {
            assert_eq!(stat.contains("security.capability"), entry.capability.is_some(), "{path}");
        }
    }
    assert!(stats.len() == paths.len() && links > 0);
}
