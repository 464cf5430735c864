//! When the lock is written, what is in it, and what a build makes of it.

use crate::*;

fn locked_project() -> Project {
    let project = Project::tool();
    project.envc("lock").succeeds();
    project
}

#[test]
fn a_source_at_a_banned_host_is_not_asked() {
    let project = Project::tool();
    project.write("envc.policy.kdl", "envc 1\npolicy { ban host=\"127.0.0.1\" }\n");
    project.envc("lock").fails(2, &["a source of this machine", "`ban` covers"]);
}

#[test]
fn the_lock_is_the_same_behind_every_mirror() {
    let mut project = locked_project();
    let lock = project.lock();
    let line = r#"deb "library" version="1" archive="main" path="pool/library_1.deb" size="#;
    assert!(lock.contains(line), "{lock}");

    project.variables.remove("ENVC_SOURCE_APT");
    let mirrors =
        format!(r#"source apt "/nowhere" "{}""#, project.path("../served/debian").display());
    project.write("../home/.config/envc/config.kdl", mirrors);
    fs::remove_file(project.path("envc.lock")).unwrap();
    project.server.take_requests();
    project.envc("lock").succeeds();
    assert_eq!((project.lock(), project.server.take_requests().len()), (lock, 0));
}

#[test]
fn locked_refuses_a_missing_or_stale_lock() {
    let project = Project::tool();
    project.envc("build --locked").fails(2, &["envc.lock is missing", "run `envc lock`"]);
    project.build("");
    let lock = project.lock();
    project.build("--locked");
    project.ask_for("tool library");
    project.envc("build --locked").fails(2, &["envc.lock is stale"]);
    assert_eq!(project.lock(), lock);
}

#[test]
fn comments_order_line_ends_and_names_never_make_a_lock_stale() {
    let project = Project::with_mirror(&tool_and_library("1"), "tool library");
    let digest = project.build("").digest;
    let text = "\u{feff}envc 1 // ours\r\nenvironment renamed {\r\nimage { apt library; apt tool; debian trixie key=\"key.asc\" }\r\n}\r\n";
    project.write("envc.kdl", text);
    project.write("envc.lock", project.lock().replace('\n', "\r\n"));
    let key = format!("\u{feff}{}", project.read("key.asc").replace('\n', "\r\n"));
    project.write("key.asc", Vec::from_iter(key.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(project.build("--locked").digest, digest);
}

#[test]
fn only_update_moves_a_locked_version() {
    let project = locked_project();
    let security = [tool_and_library("2")[0].clone(), Deb::new("other", "1")];
    project.publish("debian-security", &Release::new("trixie-security", &security));
    project.ask_for("tool other");
    project.envc("lock").succeeds().says(&["Added other 1"]);
    assert!(project.lock().contains(r#"deb "tool" version="1""#));

    project.envc("lock --update").succeeds().says(&["Changed tool 1 -> 2"]);
    assert!(project.lock().contains(r#"deb "tool" version="2" archive="security""#));
    assert_eq!(project.lock().matches(r#"deb "tool""#).count(), 1);
}

#[test]
fn a_version_that_the_mirror_dropped_comes_from_the_snapshot_or_not_at_all() {
    let mut project = locked_project();
    let lock = project.lock();
    project.output(
        "mkdir -p ../served/snapshot && cp -r ../served/debian ../served/snapshot/20260602T000000Z",
    );
    fs::remove_file(project.path("../served/debian/pool/tool_1.deb")).unwrap();
    project.publish("debian", &Release::new("trixie", &tool_and_library("2")));
    project.envc("build").fails(3, &["the locked package tool 1 is not", "envc lock --update"]);

    project.set("ENVC_SOURCE_APT_SNAPSHOT", format!("{}/snapshot", project.server.url));
    assert_eq!(project.image().text("usr/bin/tool"), "tool 1");
    fs::remove_dir_all(project.path("../served")).unwrap();
    project.build("--no-cache --offline");
    assert_eq!(project.lock(), lock);
}

#[test]
fn offline_makes_no_request() {
    let project = Project::tool();
    project.envc("build --offline").fails(2, &["envc.lock is missing, and --offline is set"]);
    project.envc("lock").succeeds();
    project.server.take_requests();
    project.envc("build --offline").fails(3, &["is not in the store, and --offline is set"]);
    assert!(project.server.take_requests().is_empty());
}

#[test]
fn an_unknown_package_is_shown_in_place_and_the_lock_is_left_alone() {
    let project = locked_project();
    let lock = project.lock();
    project.ask_for("tool librayr");
    let told = ["no package `librayr`", "envc.kdl:5:14", "did you mean `library`?"];
    project.envc("build").fails(2, &told);
    assert_eq!(project.lock(), lock);
}

#[test]
fn definitions_in_one_folder_share_the_lock() {
    let project = locked_project();
    let environment = |name| {
        format!("environment {name} {{ image {{ debian trixie key=\"key.asc\"; apt library }} }}\n")
    };
    let text = format!("envc 1\n{}{}", environment("agent"), environment("second"));
    project.write("more.envc.kdl", text);
    let build = |flags: &str| project.envc(&format!("build more.envc.kdl {flags}"));
    build("--environment third").fails(2, &["no environment `third`", "agent, second"]);
    assert_eq!(build("--environment second --format json").artifacts().len(), 1);
    assert_eq!(build("--format json").artifacts().len(), 2);
    assert_eq!(project.lock().matches("\nenvironment ").count(), 3);
    project.build("--locked");
}

#[test]
fn a_damaged_lock_is_replaced_only_on_request_and_a_newer_one_never() {
    let project = locked_project();
    let lock = project.lock();
    project.write("envc.lock", lock.replace("    deb \"tool\"", "<<<<<<< HEAD\n    deb \"tool\""));
    project.envc("build").fails(2, &["envc.lock:9: the lock has an unsettled merge conflict"]);
    project.envc("lock --update").succeeds();
    assert_eq!(project.lock(), lock);

    project.write("envc.lock", "format 3\n");
    project.envc("lock --update").fails(2, &["has format 3", "install a newer envc"]);
}

#[test]
fn ubuntu_has_universe_and_keeps_security_in_the_same_tree() {
    let mut project = Project::with_mirror(&[], "tool");
    project.set("ENVC_SOURCE_APT", format!("{}/ubuntu", project.server.url));
    let packages =
        ["1", "2"].map(|version| tool_and_library(version).map(|deb| deb.compressed("zst")));
    for (suite, packages) in
        [("noble", &packages[0][..]), ("noble-updates", &[]), ("noble-security", &packages[1])]
    {
        let (components, fields) = (&["main", "universe"], "Codename: noble\n");
        project.publish("ubuntu", &Release { suite, components, packages, fields });
    }
    project.define(r#"image { ubuntu noble key="key.asc"; apt tool }"#);
    assert_eq!(project.image().text("usr/bin/tool"), "tool 2");
}

#[test]
fn extra_repositories_have_their_own_keys_and_may_be_flat() {
    let project = Project::tool();
    let (key, url) = (Key::new(2), &project.server.url);
    project.write("vendor.asc", key.public());
    let deb =
        |name| [Deb::new(name, "1").field("Depends", "tool").file(&format!("opt/{name}"), name)];
    Release { components: &["main", "beta"], ..Release::new("stable", &deb("deep")) }
        .publish(&project.path("../served/a"), &key);
    Release::new("./", &deb("flat")).publish(&project.path("../served/b"), &key);
    let define = |key| {
        project.define(&format!(
            "image {{\ndebian trixie key=\"key.asc\"\nrepository \"{url}/a\" suite=stable components=\"main beta\" key=\"vendor.asc\"\n\
             repository \"{url}/b\" suite=\"./\" key=\"{key}\"\napt deep flat\n}}"
        ));
    };
    define("key.asc");
    project.envc("lock").fails(3, &["is not signed by a trusted key", "envc.kdl:6:"]);
    define("vendor.asc");
    let image = project.image();
    assert_eq!([image.text("opt/deep"), image.text("opt/flat")], ["deep", "flat"]);
    assert!(!project.lock().contains("127.0.0.1"));
}

#[test]
fn a_release_may_leave_out_the_empty_index_of_a_component_that_it_declares() {
    let project = Project::tool();
    let lock = |fields: &str| {
        let release = Release { components: &[], fields, ..Release::new("trixie-updates", &[]) };
        project.publish("debian", &release);
        project.envc("lock")
    };
    lock("Components: main\nArchitectures: s390x\n").fails(3, &["has no `main` for"]);
    lock("Components: main\nArchitectures: amd64 arm64\n").succeeds();
}

#[test]
fn a_large_index_is_kept_unpacked_and_read_again_if_that_is_damaged() {
    let padded = Deb::new("tool", "1").field("Notes", &"x".repeat(5 << 20));
    let project = Project::with_mirror(&[padded], "tool");
    let relock = || project.output("rm -f envc.lock; $ENVC lock; cat envc.lock");
    let first = relock();
    assert_eq!(relock(), first);
    let damage = "text=$(grep -l '^Package: tool' $(find ../store/v1/blobs -size +4M))
        test -d ../store/v1/records/index; sed -i 's/^Version: 1/Version: 2/' $text";
    project.output(damage);
    assert_eq!(relock(), first);
}

#[test]
fn a_banned_package_that_only_the_lock_brings_in_stops_the_first_build() {
    let project = Project::tool();
    let policy = |more: &str| {
        project.write("../machine.kdl", format!("envc 1\npolicy {{ ban package=library{more} }}"));
    };
    policy("");
    project.envc("build").fails(1, &["bans the apt package `library`"]);
    assert!(project.lock().contains("library"));

    // The entry of an environment that was renamed is built, and the first check misses it.
    project.edit("envc.kdl", "environment ", "environment new-");
    project.envc("build --locked").fails(1, &["bans the apt package `library`"]);
    policy("; waive policy-violation on=library reason=Needed");
    project.envc("build").succeeds();
}
