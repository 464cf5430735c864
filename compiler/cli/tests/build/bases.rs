//! `from`, against a registry of plain files.

use crate::*;

/// Serves an image with Docker's media types as `base:1`, after `spoil` has seen its configuration.
pub(crate) fn serve(project: &Project, layers: &[&[&str]], spoil: impl Fn(&mut Value)) -> String {
    let describe = |kind: &str, bytes: &[u8]| {
        project.write(&format!("../served/v2/base/blobs/{}", Digest::of(bytes)), bytes);
        json!({ "mediaType": format!("application/vnd.docker.{kind}"), "digest": Digest::of(bytes), "size": bytes.len() })
    };
    let tars: Vec<_> = layers.iter().map(|items| Tar::of(items).bytes()).collect();
    let mut config = json!({
        "architecture": ARCHITECTURE, "os": "linux", "created": "2026-01-02T03:04:05Z",
        "config": { "Env": ["PATH=/base/bin", "FROM_BASE=1"], "Entrypoint": ["/start"] },
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(tars.iter().map(Digest::of)) },
    });
    spoil(&mut config);
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": describe("container.image.v1+json", config.to_string().as_bytes()),
        "layers": Vec::from_iter(tars.iter().map(|tar| describe("image.rootfs.diff.tar.gzip", &gzip(tar)))),
    })
    .to_string();
    for name in ["1".into(), Digest::of(&manifest).to_string()] {
        project.write(&format!("../served/v2/base/manifests/{name}"), &manifest);
    }
    format!("from \"{}/base:1\"", project.server.url.trim_start_matches("http://"))
}

#[test]
fn a_base_keeps_its_layers_and_variables_and_stays_where_the_lock_put_it() {
    let project = Project::with_mirror(&[], "tool");
    let lower: &[&str] = &["etc/passwd=root:x:0:0::/root:/bin/sh", "data/old=1"];
    let from = serve(&project, &[lower, &["data/.wh.old=", "data/new=2"]], |_| {});
    project.define(&format!("image {{ {from} }}\nenv PATH=\"/mine:$PATH\""));
    let built = project.build("");
    let image = Image::read_leniently(&built.path);
    assert!(image.layer_digests[0].contains(&Digest::of(gzip(&Tar::of(lower).bytes())).hex()));
    let process = &image.config["config"];
    assert_eq!(process["Env"], json!(["FROM_BASE=1", "HOME=/home/agent", "PATH=/mine:/base/bin"]));
    assert_eq!((&process["Cmd"], &process["Entrypoint"]), (&json!(["/bin/sh"]), &Value::Null));
    assert!(image.text("etc/passwd").contains("/bin/sh\nagent:"));
    assert!(!project.envc("check").succeeds().stdout.contains("image-unpinned"));

    serve(&project, &[lower], |config| config["created"] = json!("2026-02-01T00:00:00Z"));
    project.output("rm -r ../store");
    assert_eq!(project.build("").digest, built.digest);
    assert_eq!(project.build("--offline --no-cache").digest, built.digest);
    let moved = project.envc("lock --update").succeeds().stderr;
    assert!(moved.contains("(2026-01-02) ->") && moved.contains("1 changed, 0 added"), "{moved}");
    assert_ne!(project.build("").digest, built.digest);
}

#[test]
fn a_base_that_lies_or_leaves_its_root_is_refused_at_its_line() {
    let refused = |layer: &[&str], spoil: fn(&mut Value), more: &str, code, why| {
        let project = Project::with_mirror(&[], "tool");
        project.define(&format!("image {{ {}\n{more} }}", serve(&project, &[layer], spoil)));
        project.envc("build").fails(code, &[why, "envc.kdl:3:"]);
        project.assert_store_is_sound();
    };
    refused(&["../../escape=1"], |_| {}, "", 3, "leaves the root");
    let lie = |config: &mut Value| config["rootfs"]["diff_ids"][0] = json!(Digest::of(""));
    refused(&["a=1"], lie, "", 3, "not what the image's configuration says");
    refused(&["a=1"], |config| config["architecture"] = json!("s390x"), "", 2, "s390x");
    refused(&["a=1"], |config| config["rootfs"]["type"] = json!("odd"), "", 2, "unknown type odd");
    refused(&["a=1"], |_| {}, "apt git", 2, "needs a Debian or Ubuntu base");
}
