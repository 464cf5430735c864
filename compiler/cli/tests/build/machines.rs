//! Other users and less willing machines, set up in private mount namespaces.

use crate::scripts::{assert_ownership, ownership_exercise, switcher};
use crate::*;

const WITH_SUBUIDS: u32 = 60101;
pub(crate) const WITH_ONE_UID: u32 = 60102;

/// Runs `script` as `uid`, with a home of its own. The accounts exist only for that command.
pub(crate) fn as_user(project: &Project, uid: u32, script: &str) -> Ran {
    let root = project.path("../").display().to_string();
    let accounts = format!("root:x:0:0::/root:/bin/sh\ntester:x:{uid}:{uid}::/:/bin/sh\n");
    project.write("../passwd", accounts);
    project.write("../subids", format!("{WITH_SUBUIDS}:3000000:65536\n"));
    project.write("../script", script);
    project.shell(&format!(
        "chmod 755 {root} && install -d -o {uid} -g {uid} ../{uid} && cp -u $ENVC ../{uid} && cp envc.kdl envc.lock key.asc ../{uid}
        cd ../{uid} && export HOME=$PWD ENVC=$PWD/envc ENVC_STORE=$PWD/store && unset XDG_CONFIG_HOME
        exec unshare -m sh -ec 'mount --bind ../passwd /etc/passwd
            mount --bind ../subids /etc/subuid; mount --bind ../subids /etc/subgid
            exec setpriv --reuid {uid} --regid {uid} --groups 60200 sh -e ../script'"
    ))
}

fn with_owners(suite: &str) -> Project {
    Project::on_debian(suite, &[ownership_exercise()], "owners ca-certificates python3-minimal")
}

/// A system whose scripts work with owners. Root builds it from nothing, once.
pub(crate) fn owners() -> Project {
    let project = with_owners("trixie");
    let build = || {
        project.build("--no-cache");
        project.lock()
    };
    project.write("envc.lock", once("owners", build));
    project
}

fn assert_builds_as_root_does(project: &Project, uid: u32, surroundings: &str) {
    let as_root = project.build("");
    assert_ownership(&Image::read(&as_root.path));
    let build = format!("{surroundings} $ENVC build --locked --format json");
    let built = as_user(project, uid, &build).artifacts().remove(0);
    assert_ownership(&Image::read(&built.path));
    assert_eq!(built.digest, as_root.digest, "uid {uid}");
}

/// In turn, so that each user installs the system once.
#[test]
#[ignore = "needs root, newuidmap, runc and the Debian archive"]
fn every_user_gets_the_same_digest_a_bundle_that_runs_and_real_owners() {
    let project = owners();
    // One starts from an empty store and one from a warm one.
    project.lend(&format!("../{WITH_ONE_UID}/store"), WITH_ONE_UID, None);
    assert_builds_as_root_does(&project, WITH_SUBUIDS, "umask 077; TZ=Asia/Tokyo taskset 1");
    assert_builds_as_root_does(&project, WITH_ONE_UID, "umask 002; RAYON_NUM_THREADS=5");
    runc_runs_a_bundle_without_root(&project);
    useradd_gives_real_owners_with_any_number_of_ids(&project);
}

fn runc_runs_a_bundle_without_root(project: &Project) {
    let script = "$ENVC build --locked --target bundle --out out > /dev/null
        echo 'id -u; grep CapEff /proc/self/status; touch ~/x || echo read-only' | runc --root runc run -b out/agent.bundle $$";
    for (uid, inside, warns) in [(WITH_SUBUIDS, 1000, false), (WITH_ONE_UID, 0, true)] {
        let ran = as_user(project, uid, script).succeeds();
        assert_eq!(ran.stdout, format!("{inside}\nCapEff:\t0000000000000000\nread-only\n"));
        assert_eq!(ran.stderr.contains("target-cannot-enforce"), warns, "{}", ran.stderr);
    }
    let written = "sed -i 's/^image/user agent; image/' envc.kdl; $ENVC build --target bundle";
    as_user(project, WITH_ONE_UID, written).fails(3, &["target-cannot-enforce", "not as uid 1000"]);
}

fn useradd_gives_real_owners_with_any_number_of_ids(project: &Project) {
    let steps = r#"step add { run "useradd -m -u 1500 maker; chown -R root /usr/share/doc" }
        step use { user root; run "true" }"#;
    project.edit("envc.kdl", "python3-minimal", &format!("python3-minimal\n{steps}"));
    let as_root = project.build("");
    assert_eq!(Image::read(&as_root.path).get("home/maker/.bashrc").rights, "644 1500:1500");
    for uid in [WITH_SUBUIDS, WITH_ONE_UID] {
        let built = as_user(project, uid, "$ENVC build --locked --format json").artifacts();
        assert_eq!(built[0].digest, as_root.digest, "uid {uid}");
    }
    project.edit("envc.kdl", "user root", "user maker");
    as_user(project, WITH_SUBUIDS, "$ENVC build --locked --target bundle; $ENVC gc --all")
        .succeeds();
    assert_eq!(project.output(&format!("find ../{WITH_SUBUIDS}/store -name usr")), "");
    as_user(project, WITH_ONE_UID, "$ENVC build --locked")
        .fails(3, &["the step `use`", "--add-subuids"]);
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn bookworm_gives_one_digest_too() {
    let project = with_owners("bookworm");
    project.build("--no-cache");
    project.lend(&format!("../{WITH_ONE_UID}/store"), WITH_ONE_UID, None);
    assert_builds_as_root_does(&project, WITH_ONE_UID, "umask 002; RAYON_NUM_THREADS=5");
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn what_one_uid_cannot_do_is_refused_even_if_the_script_goes_on() {
    let project = Project::on_debian("trixie", &[switcher()], "switcher");
    project.envc("lock").succeeds();
    project.lend(&format!("../{WITH_ONE_UID}/store"), WITH_ONE_UID, None);
    let told = ["while installing switcher, a script switches to user or group 1", "--add-subuids"];
    as_user(&project, WITH_ONE_UID, "$ENVC build --locked").fails(3, &told);
}

#[test]
#[ignore = "needs root and getcap"]
fn a_capability_survives_on_disk() {
    let project = Project::with_mirror(&crate::files::assortment(), "kinds");
    let ping = project.build("--target bundle").path.join("rootfs/usr/bin/ping");
    project.shell(&format!("getcap {}", ping.display())).succeeds().prints(&["cap_net_raw=ep"]);
}

#[test]
#[ignore = "needs root"]
fn each_refusal_of_the_kernel_has_its_own_diagnosis() {
    let no_id_map = "exec setpriv --bounding-set -setfcap";
    let apparmor = "mount -t tmpfs t /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let restricted = format!("{apparmor}; {no_id_map}");
    let none_left = "echo 0 > /proc/sys/user/max_user_namespaces;";
    let jailed = "mkdir ../jail; mount --rbind / ../jail; exec unshare -R ../jail -w $PWD";
    for (namespaces, set_up, phrases) in [
        ("-Ur", none_left, ["create a user namespace", "user.max_user_namespaces="]),
        ("-m", jailed, ["create a user namespace", "seccomp=unconfined"]),
        ("-m", no_id_map, ["uid_map", "SETFCAP"]),
        ("-m", restricted.as_str(), ["uid_map", "AppArmor restricts user namespaces"]),
        ("-m", "mount --bind /dev/null /proc/uptime;", ["mount /proc", "systempaths=unconfined"]),
    ] {
        let project = Project::tool();
        let script = format!("unshare {namespaces} sh -ec '{set_up} $ENVC build'");
        project.shell(&script).fails(3, &phrases);
        project.assert_store_is_sound();
        assert!(project.server.take_requests().iter().all(|seen| !seen.path.contains(".deb")));
        project.build("--locked");
    }
}
