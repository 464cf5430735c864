//! Other users and less willing machines, set up in private mount namespaces.

use crate::scripts::{assert_ownership, ownership_exercise};
use crate::*;

pub(crate) const WITH_SUBUIDS: u32 = 60101;
pub(crate) const WITH_ONE_UID: u32 = 60102;

/// Runs `script` as `uid`, with a home of its own. The accounts exist only for that command.
pub(crate) fn as_user(project: &Project, uid: u32, script: &str) -> Ran {
    let root = project.path("../").display().to_string();
    project.write(
        "../passwd",
        format!("root:x:0:0::/root:/bin/sh\ntester:x:{uid}:{uid}::/:/bin/sh\n"),
    );
    project.write("../subids", format!("{WITH_SUBUIDS}:3000000:65536\n"));
    project.write("../script", script);
    project.shell(&format!(
        "chmod 755 {root} && install -d -o {uid} -g {uid} ../{uid} && cp $ENVC envc.kdl envc.lock key.asc ../{uid}
        cd ../{uid} && export HOME=$PWD ENVC=$PWD/envc ENVC_STORE=$PWD/store && unset XDG_CONFIG_HOME
        exec unshare -m sh -ec 'mount --bind ../passwd /etc/passwd
            mount --bind ../subids /etc/subuid; mount --bind ../subids /etc/subgid
            exec setpriv --reuid {uid} --regid {uid} --groups 60200 sh -e ../script'"
    ))
}

/// Gives `uid` a store that has the locked packages.
pub(crate) fn lend_downloads(project: &Project, uid: u32) {
    let shared = shared_store().display().to_string();
    let copy = format!(
        "to=../{uid}/store/v1/blobs/sha256; mkdir -p $to
        for h in $(sed -n 's/.* sha256=\"\\(.*\\)\"/\\1/p' envc.lock); do cp -p {shared}/v1/blobs/sha256/$h $to; done
        chown -R {uid}:{uid} ../{uid}"
    );
    project.output(&copy);
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn one_lock_gives_one_digest_for_every_user() {
    for (suite, skipped) in [("trixie", 0), ("bookworm", 1)] {
        let project = Project::on_debian(
            suite,
            &[ownership_exercise()],
            "owners ca-certificates python3-minimal",
        );
        let as_root = project.build("--no-cache");
        assert_ownership(&Image::read(&as_root.path));

        // One starts from an empty store and one from a warm one.
        lend_downloads(&project, WITH_ONE_UID);
        for (uid, surroundings) in [
            (WITH_SUBUIDS, "umask 077; TZ=Asia/Tokyo taskset 1"),
            (WITH_ONE_UID, "umask 002; RAYON_NUM_THREADS=5"),
        ]
        .into_iter()
        .skip(skipped)
        {
            let built = as_user(
                &project,
                uid,
                &format!("{surroundings} $ENVC build --locked --format json"),
            )
            .artifacts();
            assert_ownership(&Image::read(&built[0].path));
            assert_eq!(built[0].digest, as_root.digest, "{suite}, uid {uid}");
        }
    }
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn what_one_uid_cannot_do_is_refused_even_if_the_script_goes_on() {
    let deb = Deb::new("switcher", "1").script("postinst", "setpriv --reuid 1 true || true");
    let project = Project::on_debian("trixie", &[deb], "switcher");
    project.build("");
    lend_downloads(&project, WITH_ONE_UID);
    let ran = as_user(&project, WITH_ONE_UID, "$ENVC build --locked");
    ran.fails(
        3,
        &["while installing switcher, a script switches to user or group 1", "--add-subuids"],
    );
}

#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn runc_runs_a_bundle_without_root() {
    let project = Project::online();
    project.build("");
    let script = "$ENVC build --locked --target bundle --out out > /dev/null
        echo 'id -u; grep CapEff /proc/self/status; touch ~/x || echo read-only' | runc --root runc run -b out/agent.bundle $$";
    for (uid, inside, warns) in [(WITH_SUBUIDS, 1000, false), (WITH_ONE_UID, 0, true)] {
        lend_downloads(&project, uid);
        let ran = as_user(&project, uid, script).succeeds();
        assert_eq!(ran.stdout, format!("{inside}\nCapEff:\t0000000000000000\nread-only\n"));
        assert_eq!(ran.stderr.contains("target-cannot-enforce"), warns, "{}", ran.stderr);
    }
    let written = "sed -i 's/^image/user agent; image/' envc.kdl; $ENVC build --target bundle";
    as_user(&project, WITH_ONE_UID, written)
        .fails(3, &["target-cannot-enforce", "not as uid 1000"]);
}

#[test]
#[ignore = "needs root"]
fn a_capability_survives_on_disk() {
    let project = Project::with_mirror(&crate::files::assortment(), "kinds");
    let ping = project.build("--target bundle").path.join("rootfs/usr/bin/ping");
    let shown = project.output(&format!("getcap {}", ping.display()));
    assert!(shown.contains("cap_net_raw=ep"), "{shown}");
}

#[test]
#[ignore = "needs root"]
fn each_refusal_of_the_kernel_has_its_own_diagnosis() {
    let no_id_map = "exec setpriv --bounding-set -setfcap";
    let apparmor = "mount -t tmpfs t /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    for (namespaces, set_up, phrases) in [
        (
            "-Ur",
            "echo 0 > /proc/sys/user/max_user_namespaces;",
            ["create a user namespace", "user.max_user_namespaces="],
        ),
        (
            "-m",
            "mkdir ../jail; mount --rbind / ../jail; exec unshare -R ../jail -w $PWD",
            ["create a user namespace", "seccomp=unconfined"],
        ),
        ("-m", no_id_map, ["uid_map", "SETFCAP"]),
        (
            "-m",
            &format!("{apparmor}; {no_id_map}"),
            ["uid_map", "AppArmor restricts user namespaces"],
        ),
        ("-m", "mount --bind /dev/null /proc/uptime;", ["mount /proc", "systempaths=unconfined"]),
    ] {
        let project = Project::tool();
        project
            .shell(&format!("unshare {namespaces} sh -ec '{set_up} $ENVC build'"))
            .fails(3, &phrases);
        project.assert_store_is_sound();
        assert!(project.server.take_requests().iter().all(|request| !request.contains(".deb")));
        project.build("--locked");
    }
}
