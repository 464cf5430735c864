//! What `envc emit` writes, under the programs that it is written for.

mod compose;
mod kubernetes;

use std::sync::Mutex;

use crate::tasks::SECRET;
use crate::*;

/// Text that YAML, Compose, Kubernetes or a shell could each take for something else.
const ODD: &str = "a \"b\" 'c' $HOME ${d:-e} $(f) $$ \\ #g: [h]\n- i\t\u{85}\u{2028}é";

/// A repository with two commits.
fn repository(body: &str) -> Project {
    let mut project = Project::on_system(SYSTEM);
    project.set("API_KEY", SECRET);
    project.set("ODD", ODD);
    project.define(&format!("image {{ {SYSTEM} }}\n{body}"));
    let commit = "git init -q -b main; mkdir src ci secret; echo one > src/a; echo test > ci/job; echo treasure > secret/key
        echo /target > .gitignore; git add -A ':!envc.lock'; export GIT_AUTHOR_DATE=@1000000000 GIT_COMMITTER_DATE=@1000000000
        git commit -qm first src; git commit -qm start";
    project.output(commit);
    project
}

/// One at a time, or each would build the same sidecar. The `arguments` start with `--for`.
fn emit(project: &Project, arguments: &str) -> Ran {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    starts_under(arguments.split(' ').nth(1).unwrap());
    project.shell(&format!("$ENVC emit {arguments}"))
}

/// What differs from run to run is left out: digests, and each of `ports`.
fn assert_emitted(name: &str, text: &str, ports: &[u16]) {
    assert!(!text.contains(SECRET));
    let mut parts = text.split("sha256:");
    let start = parts.next().unwrap().to_owned();
    let text = parts.fold(start, |done, part| format!("{done}sha256:DIGEST{}", &part[64..]));
    let text = ports.iter().fold(text, |text, port| text.replace(&format!("={port}"), "=PORT"));
    assert_snapshot(name, &text);
}

#[test]
fn what_a_target_cannot_enforce_stops_emit_before_any_build() {
    let project = Project::with_mirror(&[], "tool");
    let emit = |body: &str, target: &str| {
        project.define(&format!("image {{ debian trixie key=\"key.asc\"; apt tool }}\n{body}"));
        project.envc(&format!("emit --for {target} --out out"))
    };
    let rule = "target-cannot-enforce";
    emit("resources timeout=\"1h\"", "compose")
        .fails(1, &[rule, "Compose cannot end the task", "envc.kdl:4:"]);
    emit("resources processes=9", "kubernetes").fails(1, &[rule, "cannot limit `processes`"]);
    emit("audit commands=#true", "devcontainer").fails(1, &[rule, "cannot record commands"]);
    emit("resources shm=\"1GiB\"", "firecracker").fails(1, &[rule, "cannot limit `shm`"]);

    // A waiver gets it as far as the missing package, and is not unused for `check`.
    let waived =
        format!("resources timeout=\"1h\"\nwaive {rule} on=timeout reason=\"Stopped by CI\"");
    emit(&waived, "compose").fails(2, &["tool"]);
    project.envc("check --deny warnings").succeeds();
    emit(&format!("{waived}\naudit reads=#true"), "compose").fails(1, &["cannot record reads"]);
    for (body, target) in [
        ("isolation vm", "kubernetes"),
        ("user root", "kubernetes"),
        ("workspace mode=bind", "compose"),
    ] {
        emit(&format!("{body}\nwaive {rule} reason=No"), target).fails(1, &[rule, "envc.kdl:4:"]);
    }

    emit("", "compose --runtime-class kata").fails(2, &["no use for --runtime-class"]);
    project.write("out/compose.yaml", "services: {}");
    emit("", "compose").fails(2, &["envc did not write it"]);
    project.write("out/sidecar.lock", "my notes");
    emit("", "kubernetes").fails(2, &["sidecar.lock exists, and envc did not write it"]);
}
