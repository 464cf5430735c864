use super::{IMAGE, prepared, project};
use crate::*;

#[test]
fn a_layout_an_archive_and_a_registry_are_compared_by_file_and_field() {
    let (project, registry) = (project(), Mock::start());
    let define = |copies: &str, rest: &str| {
        project.define(&format!("image {{ {IMAGE}; {copies} }}\n{rest}"))
    };
    project.write("note", "one");
    define(r#"copy note to="/etc/note"; copy note to="/etc/old""#, "env A=a");
    project.build("--target oci,archive --out out");
    project.push(&registry.image());
    let others = ["out/agent.oci", "out/agent.tar", &registry.image()];
    project.envc("verify").succeeds();
    for other in others {
        project.envc(&format!("verify --against {other}")).succeeds();
    }

    project.write("note", "two");
    define(r#"copy note to="/etc/note""#, "env A=b");
    for other in others {
        let ran = project.envc(&format!("verify --against {other}"));
        let lines =
            Vec::from_iter(ran.stdout.lines().skip(3).map(|l| l.split(';').next().unwrap().trim()));
        let expected = [
            "config Env A differs",
            "file /etc/note differs in content",
            "file /etc/old is missing from the rebuild",
        ];
        assert_eq!((ran.code, lines), (1, expected.into()), "{}", ran.stderr);
    }

    project.envc("verify --against out/absent").fails(2, &["neither a file nor"]);
    project.envc("verify --against note").fails(2, &["note"]);
    let layer = registry.layers("latest").remove(0).replace(':', "/");
    project.write(&format!("out/agent.oci/blobs/{layer}"), "other");
    project.envc("verify --against out/agent.oci").fails(2, &["wrong digest"]);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_random_step_is_named_and_the_stored_image_stays() {
    let project = prepared(Project::on_system(BARE_SYSTEM));
    let step =
        r#"step dice { run "echo same > /opt/steady; head -c 16 /dev/urandom > /opt/dice" }"#;
    project.define(&format!("image {{ debian trixie; {step} }}"));
    let digest = project.build("").digest;
    let ran = project.envc("verify");
    let lines = Vec::from_iter(ran.stdout.lines().skip(3));
    let expected = "  file /opt/dice differs in content; made by the step `dice`";
    assert_eq!((ran.code, lines), (1, vec![expected]), "{}", ran.stderr);
    assert_eq!(project.build("").digest, digest);
}
