//! The examples, built from the real Debian and handed to other tools.

use crate::*;

const INSIDE: &str = "git --version | cut -c-11; dpkg --audit; dpkg --verify
    grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt && id -un";
const HEALTHY: &str = "git version\nagent\n";

fn example(name: &str) -> Project {
    let project = if name == "minimal" { Project::on_system(SYSTEM) } else { Project::online() };
    let definition = in_workspace("examples").join(name).join("envc.kdl");
    project.write("envc.kdl", fs::read(definition).unwrap());
    project.write("inside", INSIDE);
    project
}

#[test]
#[ignore = "needs root, runc, Podman, skopeo, umoci and the Debian archive"]
fn the_minimal_example_is_read_and_run_by_other_tools() {
    let project = example("minimal");
    project.envc("check --deny warnings").succeeds();
    let built =
        project.envc("build --target oci,archive,bundle --out out --format json").artifacts();

    for source in ["oci:out/agent.oci:agent", "oci-archive:out/agent.tar"] {
        let digest = project.output(&format!("skopeo inspect --format '{{{{.Digest}}}}' {source}"));
        assert_eq!(digest.trim(), built[0].digest);
    }
    project.output("skopeo copy --quiet docker-archive:out/agent.tar dir:copied");
    project.output("umoci unpack --image out/agent.oci:agent unpacked");
    let listing = |root| {
        project.output(&format!("cd {root} && find . -printf '%p %y %m %U:%G %n %l\\n' | sort"))
    };
    assert_eq!(listing("unpacked/rootfs"), listing("out/agent.bundle/rootfs"));
    project.output("diff -r --no-dereference unpacked/rootfs out/agent.bundle/rootfs");

    let runc = "runc --root runc run -b out/agent.bundle envc-test-$$ < inside";
    assert_eq!(project.output(runc), HEALTHY);
    // The mount namespace takes podman's mounts away with it.
    let podman = "podman --root $PWD/storage --runroot $PWD/run --tmpdir $PWD/tmp --runtime runc --cgroup-manager cgroupfs --events-backend none";
    let limits = "--ulimit nofile=1024:1024 --ulimit nproc=4096:4096";
    let script = format!(
        "{podman} load -q -i out/agent.tar >&2; {podman} run -i --rm --pull never --network none {limits} localhost/envc:agent"
    );
    assert_eq!(project.output(&format!("unshare -m sh -ec '{script}' < inside")), HEALTHY);
}

#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn the_toolchain_example_compiles_c_and_makes_a_virtual_environment() {
    let project = example("toolchain");
    project.envc("check --deny warnings").succeeds();
    project.build("--target bundle --out out");
    let work = "cd /tmp; echo 'int main() { return 7; }' | cc -x c -; ./a.out; echo $?; python3 -m venv v && v/bin/pip -V | cut -c-3";
    project.write("inside", format!("{INSIDE}\n{work}"));
    let runc = "runc --root runc run -b out/toolchain.bundle envc-test-$$ < inside";
    let ran = project.shell(runc).succeeds();
    assert_eq!(ran.stdout, format!("{HEALTHY}7\npip\n"), "{}", ran.stderr);
}

/// mmdebstrap installs with the real apt and dpkg, so its tree is what ours should be.
#[test]
#[ignore = "needs root, mmdebstrap and the Debian archive"]
fn the_tree_is_the_one_that_dpkg_makes() {
    let project = example("minimal");
    project.build("--target bundle --out out");
    let differences = project.shell(
        r#"mkdir mirror
        for h in $(sed -n 's/.* sha256="\(.*\)"/\1/p' envc.lock); do
            deb=$ENVC_STORE/v1/blobs/sha256/$h; cp $deb mirror/$h.deb
            dpkg-deb -f $deb; printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' $h $(stat -c %s $deb) $h
        done > mirror/Packages
        unshare -m mmdebstrap --quiet --variant=essential --include=git,curl,ca-certificates \
            --aptopt='APT::Sandbox::User "root"' '' theirs "deb [trusted=yes] copy://$PWD/mirror ./"
        list() { cd $1; find . -printf '%p %y %m %U:%G %l\n'; find . -type f -exec md5sum {} + | sed 's/\(.*\)  \(.*\)/\2 \1/'; }
        (list theirs) | sort > theirs.txt; (list out/agent.bundle/rootfs) | sort > ours.txt
        comm -3 ours.txt theirs.txt | awk '{ print $1 }' | uniq"#,
    );
    let ours = ["./home/agent", "./workspace", "./etc/passwd", "./etc/group"];
    let apt = ["./etc/apt", "./var/cache/apt", "./var/lib/apt", "./var/log/apt"];
    let theirs = ["./dev/", "./var/lib/dpkg/arch"];
    let hosts = ["./etc/hostname", "./etc/resolv.conf", "./etc/fstab"];
    let differences = differences.succeeds().stdout;
    let known = [&ours[..], &apt, &theirs, &hosts].concat();
    let is_expected =
        |path: &&str| path.ends_with("-old") || known.iter().any(|it| path.starts_with(it));
    assert!(differences.contains("./workspace"));
    assert_eq!(Vec::from_iter(differences.lines().filter(|path| !is_expected(path))), [""; 0]);
}
