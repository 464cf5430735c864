//! What `build` prints and writes, and what it refuses to build.

use crate::*;

const IMAGE: &str = r#"image { debian trixie key="key.asc"; apt tool }"#;

#[test]
fn json_has_the_promised_fields() {
    let project = Project::tool();
    let printed =
        project.envc("build --format json --target oci,archive --out out").succeeds().json();
    let index = project.read_json("out/agent.oci/index.json");
    let tagged = &index["manifests"][0];
    assert_eq!(tagged["annotations"]["org.opencontainers.image.ref.name"], "agent");
    let artifact = |target, name| {
        json!({
            "environment": "agent",
            "target": target,
            "platforms": [format!("linux/{}", tagged["platform"]["architecture"].as_str().unwrap())],
            "digest": tagged["digest"],
            "path": project.path("out").join(name),
            "hermetic": true,
        })
    };
    let artifacts = [artifact("oci", "agent.oci"), artifact("archive", "agent.tar")];
    assert_eq!(printed, json!({ "version": 1, "artifacts": artifacts }));
}

#[test]
fn the_configuration_follows_the_definition() {
    let project = Project::tool();
    project.define(&format!(
        "{IMAGE}\nuser dev uid=60000\nenv PATH=\"/opt/bin:$PATH\" NOTE=\"a \\\"b\\\" $HOME\"\ncommand tool \"--x y\"\nworkspace at=\"/src/app\""
    ));
    let image = project.image();
    let path = "PATH=/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    let expected = json!({
        "User": "60000:60000",
        "Env": ["HOME=/home/dev", "NOTE=a \"b\" $HOME", path],
        "Cmd": ["tool", "--x y"],
        "WorkingDir": "/src/app",
    });
    assert_eq!(image.config["config"], expected);
    assert_eq!(image.config["created"], "2026-06-01T12:00:00Z");
    assert_eq!(image.get("src/app").rights, "755 60000:60000");
    assert!(image.text("etc/passwd").contains("dev:*:60000:60000::/home/dev:"));
}

#[test]
fn the_user_may_not_share_a_system_group() {
    let project =
        Project::with_mirror(&[Deb::new("tool", "1").file("etc/group", "sudo:x:27:\n")], "tool");
    project.define(&format!("{IMAGE}\nuser agent uid=27"));
    project.envc("build").fails(2, &["already has the group `sudo` with id 27", "envc.kdl:4:"]);
}

#[test]
fn an_unchanged_build_does_no_work() {
    let project = Project::tool();
    let first = project.envc("build --target oci,archive").succeeds();
    project.server.take_requests();
    let second = project.envc("build --target oci,archive").succeeds();
    assert_eq!((second.stdout, &*second.stderr), (first.stdout, ""));
    assert!(project.server.take_requests().is_empty());

    project.envc("build --no-cache").succeeds().says(&["Building"]);
    assert!(project.server.take_requests().is_empty());
}

#[test]
fn a_layout_keeps_other_tags_and_drops_its_own_old_blobs() {
    let project = Project::tool();
    let blobs = || fs::read_dir(project.path("out/agent.oci/blobs/sha256")).unwrap().count();
    project.build("--out out");
    let count = blobs();
    project.define(&format!("{IMAGE}\nenv A=b"));
    let kept = project.build("--out out").digest;
    assert_eq!(blobs(), count);

    let index = "out/agent.oci/index.json";
    project.write(index, project.read(index).replace("\"agent\"", "\"mine\""));
    project.define(IMAGE);
    project.build("--out out");
    assert!(project.read(index).contains(&kept));
    // A configuration and a manifest, and two documents with theirs.
    assert_eq!(blobs(), count + 6);
}

#[test]
fn folders_that_envc_did_not_make_are_not_replaced() {
    let project = Project::tool();
    for target in ["oci", "bundle"] {
        let notes = format!("out/agent.{target}/notes");
        project.write(&notes, "mine");
        let build = format!("build --out out --target {target}");
        project.envc(&build).fails(2, &["exists and is not"]);
        assert_eq!(project.read(&notes), "mine");
    }
}

#[test]
fn nodes_that_no_image_can_enforce_are_named() {
    let project = Project::tool();
    project.define(&format!("{IMAGE}\nnetwork {{ allow \"api.example\" }}\nresources cpus=2"));
    project.envc("build").succeeds().says(&["`network`", "`resources`"]);
}

#[test]
fn a_dangerous_definition_is_not_built() {
    for (line, rule) in [
        (r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#, "runtime-socket"),
        (r#"workspace "." mode=bind"#, "git-hooks-writable"),
        (r#"mount "~/.aws" at="~/.aws""#, "credential-file-mounted"),
    ] {
        let project = Project::tool();
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        project.define(&format!("{IMAGE}\n{line}"));
        project.envc("build").fails(1, &[rule, "envc.kdl:4:"]);
        assert_eq!((project.lock(), project.server.take_requests().len()), (String::new(), 0));
    }
}

#[test]
fn a_waiver_that_has_since_expired_does_not_stop_a_build() {
    let project = Project::tool();
    let mount = r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#;
    let waiver = r#"waive runtime-socket reason="Old" until="2020-01-01""#;
    project.define(&format!("{IMAGE}\n{mount}\n{waiver}"));
    assert_eq!(project.envc("check").code, 1);
    project.envc("build").succeeds();
}
