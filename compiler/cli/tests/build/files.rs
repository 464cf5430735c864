//! What becomes of a package's files.

use std::os::unix::fs::MetadataExt;

use tar::EntryType;

use crate::*;

/// `cap_net_raw=ep`.
pub(crate) const NET_RAW: [u8; 20] =
    [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn long_name() -> String {
    format!("usr/share/{}/{}", "d".repeat(120), "é".repeat(100))
}

/// Something of every kind that a package can hold, in each compression.
pub(crate) fn assortment() -> Vec<Deb> {
    let base = Deb::new("base", "1")
        .field("Essential", "yes")
        .file("etc/skel/.profile", "skel")
        .folder("var/mail")
        .mode(0o2775)
        .owner(0, 8);
    let kinds = Deb::new("kinds", "2:1.0-1")
        .compressed("zst")
        .field("Multi-Arch", "same")
        .control_file("conffiles", "/etc/kinds.conf\n")
        .file("etc/kinds.conf", "a = 1\n")
        .file("lib/x.so", "aliased")
        .file("usr/bin/ping", "ping")
        .mode(0o755)
        .capability(&NET_RAW)
        .file("usr/bin/chage", "chage")
        .mode(0o2755)
        .owner(0, 42)
        .file("usr/bin/one", "linked")
        .mode(0o4755)
        .hard_link("p/q/l", "./usr/bin/one")
        .symlink("usr/bin/untidy", "a//b/./c/")
        .symlink("usr/bin/far", &long_name())
        .file(&long_name(), "");
    let plain = Deb::new("plain", "1").compressed("gz");
    vec![base, kinds, plain.file("var/mail/box", "mail").mode(0o600).owner(1000, 8)]
}

#[test]
fn every_kind_of_file_reaches_the_layers() {
    let project = Project::with_mirror(&assortment(), "kinds plain");
    let image = project.image();

    assert_eq!((image.get("lib").kind, image.text("lib")), (EntryType::Symlink, "usr/lib"));
    assert_eq!(image.text("usr/lib/x.so"), "aliased");
    assert!(image.paths().all(|path| !path.starts_with("lib/")));
    assert_eq!(image.get("usr/bin/ping").capability.as_deref(), Some(&NET_RAW[..]));
    assert_eq!(image.get("usr/bin/chage").rights, "2755 0:42");
    assert_eq!(image.get("var/mail/box").rights, "600 1000:8");
    assert_eq!((image.text("p/q/l"), &*image.get("p/q/l").rights), ("linked", "4755 0:0"));
    let link = image.get("usr/bin/one");
    assert_eq!((link.kind, &*link.text), (EntryType::Link, "p/q/l"));
    assert_eq!(image.text("usr/bin/untidy"), "a//b/./c/");
    assert_eq!(image.text("usr/bin/far"), long_name());
    assert_eq!(image.get(&long_name()).kind, EntryType::Regular);
    assert_eq!(image.get("home/agent/.profile").rights, "644 1000:1000");

    let status = image.text("var/lib/dpkg/status");
    let conffile = "Conffiles:\n /etc/kinds.conf 9358f2568f3316fe7e78a4fa7707c414\n";
    assert!(status.contains(conffile), "{status}");
    assert!(image.text("var/lib/dpkg/info/kinds:all.list").contains("\n/lib/x.so\n"));
}

#[test]
fn every_kind_of_file_reaches_the_bundle() {
    let project = Project::with_mirror(&assortment(), "kinds");
    let root = project.build("--target bundle").path.join("rootfs");
    let [one, other] = ["usr/bin/one", "p/q/l"].map(|name| fs::metadata(root.join(name)).unwrap());
    assert_eq!((one.ino(), one.mode() & 0o7777), (other.ino(), 0o4755));
    assert_eq!(fs::read_link(root.join("usr/bin/untidy")).unwrap().as_os_str(), "a//b/./c/");
    assert_eq!(fs::read_to_string(root.join("lib/x.so")).unwrap(), "aliased");
}

/// These change only with the lock's format.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_digests_are_golden() {
    let project = Project::with_mirror(&assortment(), "kinds plain");
    let first = "sha256:86769bd878e234198e9affd4f8228406cd570af4c23aa8135719a1ba3924c218";
    let second = "sha256:3cbad51521fa43d281b98efad8e646ea94ac2fad10b8cebe7865a71aaade2df4";
    let tree = "sha256:97942438a0f8aceec5e362676bdcf6a958ac89c5229ff2af8138a87024855dfa";
    let gives = |image: &str| {
        let built = project.envc("build --format json --target oci,bundle").artifacts();
        assert_eq!([&*built[0].digest, &*built[1].digest], [image, tree]);
    };
    gives(second);
    project.write("envc.lock", project.lock().replace("format 2", "format 1"));
    project.envc("lock").succeeds();
    gives(first);
    project.envc("lock --update").succeeds();
    gives(second);
}

#[test]
fn surroundings_do_not_change_the_digest() {
    let project = Project::with_mirror(&assortment(), "kinds plain");
    let digest = project.build("").digest;
    let elsewhere = project.shell(
        "mkdir 'else where' && cp envc.* key.asc 'else where' && cd 'else where' && umask 077 &&
         mkdir -m 2700 store && export ENVC_STORE=store TZ=Asia/Tokyo LC_ALL=tr_TR SOURCE_DATE_EPOCH=1 &&
         RAYON_NUM_THREADS=7 $ENVC build --locked --format json",
    );
    assert_eq!(elsewhere.artifacts()[0].digest, digest);
    assert_eq!(project.build("--no-cache").digest, digest);
}

#[test]
fn a_file_goes_to_the_package_that_replaces_the_other_in_either_order() {
    for (winner, loser) in [("aa", "bb"), ("bb", "aa")] {
        let replacing = Deb::new(winner, "1").field("Replaces", &format!("{loser} (<< 2)"));
        let replaced = Deb::new(loser, "1").file("usr/f", loser).hard_link("usr/g", "usr/f");
        let packages = [replacing.file("usr/f", winner), replaced];
        let project = Project::with_mirror(&packages, "aa bb");
        let root = project.build("--target bundle").path.join("rootfs");
        let read = |name: &str| fs::read_to_string(root.join(name)).unwrap();
        assert_eq!([read("usr/f"), read("usr/g")], [winner, loser]);
        assert_eq!(read(&format!("var/lib/dpkg/info/{winner}.list")), "/.\n/usr/f\n");
        assert_eq!(read(&format!("var/lib/dpkg/info/{loser}.list")), "/.\n/usr/g\n");
    }
}

#[test]
fn two_packages_may_not_ship_one_file() {
    let packages = [
        Deb::new("aa", "2").file("usr/f", "a"),
        Deb::new("bb", "1").field("Replaces", "aa (<< 2)").file("usr/f", "b"),
    ];
    let project = Project::with_mirror(&packages, "aa bb");
    project.envc("build").fails(2, &["aa and bb both ship /usr/f", "envc.kdl:5:"]);
}

#[test]
fn two_packages_may_ship_one_link_to_a_folder_however_they_spell_it() {
    let packages = [
        Deb::new("aa", "1").folder("opt/d").symlink("opt/link", "d"),
        Deb::new("bb", "1").symlink("opt/link", "/opt/d"),
    ];
    let project = Project::with_mirror(&packages, "aa bb");
    assert_eq!(project.image().text("opt/link"), "d");
}

#[test]
fn an_entry_that_leaves_the_root_is_refused() {
    let evil = || Deb::new("evil", "1");
    let climbing = evil().symlink("usr/up", "../../../../..");
    for (deb, why) in [
        (evil().file("../../../../../escaped", "x"), "leaves the root"),
        (evil().file("usr/a", "x").hard_link("usr/b", "../escaped"), "leaves the root"),
        (climbing.file("usr/up/escaped", "x"), "outside the root"),
    ] {
        let project = Project::with_mirror(&[deb], "evil");
        project.envc("build").fails(3, &["the package evil", why, "remove the package"]);
        assert_eq!(project.output("find .. -name escaped"), "");
        project.assert_store_is_sound();
    }
}

#[test]
fn an_absolute_symlink_leads_into_the_image_and_not_the_host() {
    let project = Project::with_mirror(&[], "evil");
    let outside = project.root().display().to_string();
    let deb = Deb::new("evil", "1").folder(&outside).symlink("usr/out", &outside);
    project.publish("debian", &Release::new("trixie", &[deb.file("usr/out/planted", "x")]));
    let image = project.image();
    assert!(!project.path("planted").exists());
    // The temporary folder may be one that is emptied in every image.
    assert!(image.paths().any(|path| *path == format!("{}/planted", &outside[1..])));
}

#[test]
fn a_package_cannot_smuggle_in_a_whiteout() {
    let project = Project::with_mirror(&[Deb::new("evil", "1").file("etc/.wh.passwd", "")], "evil");
    project.envc("build").fails(3, &["cannot hold the name `etc/.wh.passwd`"]);
}

#[test]
fn a_new_package_changes_one_layer_and_the_last() {
    let essential = |n: u32| Deb::new(&format!("p{n}"), "1").field("Essential", "yes");
    let mut packages = Vec::from_iter((0..30).map(|n| essential(n).file(&format!("usr/{n}"), "x")));
    packages.extend(tool_and_library("1"));
    let project = Project::with_mirror(&packages, "library");
    let before = project.image().layer_digests;
    project.ask_for("library tool");
    let after = project.image().layer_digests;
    assert_eq!((after.len(), after.iter().filter(|layer| !before.contains(layer)).count()), (9, 2));
}

#[test]
fn a_layer_is_reused_only_while_its_packages_are_the_same() {
    let project = Project::tool();
    project.build("");
    // Its file keeps its name, size and time.
    project.publish("debian", &Release::new("trixie", &tool_and_library("2")));
    project.envc("lock --update").succeeds();
    assert_eq!(project.build("").digest, project.build("--no-cache").digest);
}
