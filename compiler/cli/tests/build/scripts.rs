//! Maintainer scripts, on the real Debian.

use crate::files::NET_RAW;
use crate::*;

/// A package whose scripts do what they can with owners, and note what they then see.
pub(crate) fn ownership_exercise() -> Deb {
    Deb::new("owners", "1")
        .field("Pre-Depends", "passwd")
        .field("Depends", "libcap2-bin")
        .script("preinst", "useradd -m -u 1234 builder\ndpkg-statoverride --add builder mail 2750 /opt/overridden")
        .file("opt/overridden", "x")
        .script(
            "postinst",
            "cd /opt
            install -o builder -g mail -m 4750 /dev/null installed
            cp -a installed copied && mv copied moved
            ln -s installed link && chown -h 7:7 link
            install -d -g mail -m 2775 shared
            touch shared/file shared/leaves && mkdir shared/sub && touch shared/sub/deep && mv shared/leaves left
            touch reused && chown 9:9 reused && rm reused && touch fresh
            cp /bin/true capable && setcap cap_net_raw=ep capable
            cp /bin/true stripped && chmod 4755 stripped && chown 5 stripped
            chown 70000 fresh 2>/dev/null || echo 'no such id' > seen
            stat -c '%n %u:%g %a' * shared/* >> seen
            perl -e 'print join(q(:), (stat q(moved))[4, 5]), qq(\\n)' >> seen
            id >> seen",
        )
}

pub(crate) fn assert_ownership(image: &Image) {
    for (path, rights) in [
        ("home/builder/.bashrc", "644 1234:1234"),
        ("etc/shadow", "640 0:42"),
        ("opt/overridden", "2750 1234:8"),
        ("opt/moved", "4750 1234:8"),
        ("opt/link", "777 7:7"),
        ("opt/shared/sub", "2755 0:8"),
        ("opt/shared/sub/deep", "644 0:8"),
        ("opt/left", "644 0:8"),
        ("opt/fresh", "644 0:0"),
        ("opt/stripped", "755 5:0"),
    ] {
        assert_eq!(image.get(path).rights, rights, "{path}");
    }
    assert_eq!(image.get("opt/capable").capability.as_deref(), Some(&NET_RAW[..]));
    let seen = image.text("opt/seen");
    assert!(seen.starts_with("no such id\n") && seen.contains("\nshared/file 0:8 644\n"), "{seen}");
    assert!(seen.ends_with("\n1234:8\nuid=0(root) gid=0(root) groups=0(root)\n"), "{seen}");
}

/// Root can install it, and a user with one id cannot.
pub(crate) fn switcher() -> Deb {
    Deb::new("switcher", "1").script("postinst", "setpriv --reuid 1 true || true")
}

fn diversions_triggers_and_pre_depends() -> Vec<Deb> {
    vec![
        Deb::new("watcher", "1")
            .control_file("triggers", "interest-noawait /opt/plugins\n")
            .script("postinst", "mkdir -p /opt/plugins; ls /opt/plugins > /opt/watcher-$1"),
        Deb::new("plugin", "1")
            .field("Pre-Depends", "watcher")
            .script("preinst", "test -e /opt/watcher-configure")
            .file("opt/plugins/p", ""),
        Deb::new("aa-early", "1").file("usr/bin/one", "early"),
        Deb::new("zz-late", "1").file("usr/bin/two", "late"),
        Deb::new("diverter", "1")
            .script("preinst", "for f in one two; do dpkg-divert --rename --add /usr/bin/$f; done")
            .script("postinst", "rm /usr/bin/yes; dpkg --verify diverter aa-early > /opt/verified")
            .file("usr/bin/one", "diverter")
            .file("usr/bin/two", "diverter"),
    ]
}

fn assert_diverted_and_triggered(image: &Image) {
    let texts = ["one", "one.distrib", "two", "two.distrib"]
        .map(|name| image.text(&format!("usr/bin/{name}")));
    assert_eq!(texts, ["diverter", "early", "diverter", "late"]);
    assert_eq!(image.text("opt/watcher-configure"), "");
    assert_eq!(image.text("opt/watcher-triggered"), "p\n");
    assert_eq!(image.text("opt/verified"), "");
    assert!(image.find("usr/bin/yes").is_none());
}

#[test]
#[ignore = "needs the Debian archive"]
fn scripts_work_as_with_dpkg_and_see_and_leave_nothing_of_the_host() {
    let project =
        Project::on_debian("trixie", &[], "probe switcher plugin aa-early diverter zz-late");
    let (port, definition) =
        (project.server.url.rsplit(':').next().unwrap(), project.path("envc.kdl"));
    let script = format!(
        "try() {{ if bash -c \"$2\" >/dev/null 2>&1; then echo \"$1\" >> /opt/worked; fi; }}
        try control true
        try network 'echo > /dev/tcp/127.0.0.1/{port}'
        try files 'cat {}'
        try variables 'cat /proc/[0-9]*/environ | grep -q ENVC_STORE'
        try descriptors 'ls /proc/[0-9]*/fd/7/envc.kdl'
        try settings 'ls /proc/sys'
        try devices 'chmod 666 /dev/null'
        try namespaces 'unshare -U true'
        printf -- '-----BEGIN %s KEY-----\\n' PRIVATE > /etc/probe.key
        sleep 600 &",
        definition.display()
    );
    let mut packages = diversions_triggers_and_pre_depends();
    packages.extend([switcher(), Deb::new("probe", "1").script("postinst", &script)]);
    project.publish("extra", &Release::new("stable", &packages));
    let ran =
        project.shell("$ENVC build --format json 7< .").says(&["the private key /etc/probe.key"]);
    let image = Image::read(&ran.artifacts()[0].path);
    assert_diverted_and_triggered(&image);
    assert_eq!(image.text("opt/worked"), "control\n");
    for path in [
        "etc/probe.key",
        "etc/hostname",
        "etc/resolv.conf",
        "etc/machine-id",
        "usr/sbin/policy-rc.d",
        "var/cache/ldconfig/aux-cache",
        "var/log/alternatives.log",
        "var/log/dpkg.log",
    ] {
        assert!(image.find(path).is_none(), "{path}");
    }
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_failing_script_is_shown_with_its_output_as_text() {
    let deb =
        Deb::new("broken", "1").script("postinst", r"printf 'no \033[2Jlicence\n' >&2; exit 7");
    let project = Project::on_debian("trixie", &[deb], "broken");
    let ran = project
        .envc("build")
        .fails(3, &["broken could not be installed", "licence", "exit status 7", "envc.kdl:6:5"]);
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
#[ignore = "needs the Debian archive"]
fn killing_envc_kills_the_script_and_the_next_build_clears_up() {
    let marker = format!("sleep 600.{}", std::process::id());
    let project =
        Project::on_debian("trixie", &[Deb::new("slow", "1").script("preinst", &marker)], "slow");
    let is_running = || {
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let mut lines = processes.filter_map(|path| fs::read_to_string(path.join("cmdline")).ok());
        lines.any(|line| line.replace('\0', " ").trim() == marker)
    };
    let mut build = project.program(ENVC).arg("build").stderr(Stdio::null()).spawn().unwrap();
    assert!(eventually(is_running));
    let scratch = project.shell(
        "dirname $(grep -l '^Package: slow' $ENVC_STORE/v1/tmp/*/.tmp*/root/var/lib/dpkg/tmp.ci/control)",
    );
    let scratch = PathBuf::from(scratch.succeeds().stdout.trim());
    build.kill().unwrap();
    build.wait().unwrap();
    assert!(eventually(|| !is_running()));

    let mut next = Project::tool();
    next.set("ENVC_STORE", project.variables["ENVC_STORE"].clone());
    // The killed worker may take a moment to let go of its folder.
    assert!((0..100).any(|_| !scratch.exists() || {
        next.build("--no-cache");
        std::thread::sleep(std::time::Duration::from_millis(100));
        false
    }));
}

/// The Python example has PostgreSQL.
#[test]
#[ignore = "needs the Debian archive"]
fn servers_come_without_keys_or_random_ids() {
    let servers = "openssh-server ssl-cert dbus man-db default-jre-headless";
    let project = Project::on_debian("trixie", &[], servers);
    let first = project.build("");
    assert_eq!(project.build("--no-cache").digest, first.digest);
    let image = Image::read(&first.path);
    assert!(image.find("etc/ssh/sshd_config").is_some());
    assert!(image.paths().all(|path| !path.contains("ssh_host_") && !path.contains("snakeoil")));
}
