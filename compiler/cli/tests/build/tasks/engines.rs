//! What only Docker and Podman can get wrong.

use super::*;

const ENGINES: &str = "root:podman user:docker";

#[test]
#[ignore = "needs root, Docker, Podman and the Debian archive"]
fn the_engine_is_told_no_secret_and_any_path_stays_that_path() {
    in_places(ENGINES, "", |host| {
        let odd = host.path("../a, \"b\"=c");
        fs::create_dir(&odd).unwrap();
        fs::write(odd.join("file"), "odd\n").unwrap();
        // Open to all, so that only the mount stops a write.
        fs::set_permissions(&odd, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        host.define(&format!(
            "mount {odd:?} at=\"/x,readonly=false\"\ncredential key {{ from env=API_KEY; expose env=KEY; expose file=\"~/a/key\"; scope read; ttl \"1h\" }}"
        ));
        let record = r#"echo "$@" >> $HOME/arguments; exec $REAL "$@""#;
        let command = "$RUN --yes -- sh -c 'cat /x,*/file; echo $KEY; cat ~/a/key; ! touch /x,readonly=false/new'";
        let ran = host.with_stand_in(&host.runtime, record, command).succeeds();
        assert_eq!(ran.stdout, format!("odd\n{SECRET}\n{SECRET}"));
        ran.says(&["new': Read-only file system"]);
        let arguments = host.output("cat ../arguments");
        assert!(arguments.contains("--network=none") && !arguments.contains(SECRET));
    });
}

#[test]
#[ignore = "needs root, Docker, Podman and the Debian archive"]
fn an_engine_that_drops_a_limit_or_fails_stops_the_task() {
    in_places(ENGINES, "resources memory=\"256MiB\"", |host| {
        let with = |script| host.with_stand_in(&host.runtime, script, "$RUN -- echo reached");
        with(r#"exec $REAL "${@/--memory*/--label=dropped}""#)
            .fails(125, &["target-cannot-enforce: the engine did not limit `memory`"]);
        with("echo no daemon here >&2; exit 1").fails(125, &["no daemon here", "info` must work"]);
        assert_eq!(host.envc("ls").stdout.lines().count(), 1);
    });
}
