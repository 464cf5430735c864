//! Templates and policy from a registry or from git, and several signers.

use super::{IMAGE, prepared, project};
use crate::*;

const POLICY: &str = "envc.policy.kdl";
const GIT: &str = "git+https://git.example/team/envc.git";
const STRICT: &str = "level agent-is-root error; egress { allow \"a.example\" }";

/// A repository with a root agent, under no machine's policy, and a publisher's folder beside it.
fn company(limits: &str) -> Project {
    let mut project = prepared(Project::empty());
    project.set("ENVC_POLICY", "");
    project.define("image { debian trixie }\nuser root");
    release(&project, limits);
    project.commit();
    project
}

fn release(project: &Project, limits: &str) {
    project.write("../team/envc.policy.kdl", format!("envc 1\npolicy {{ {limits} }}\n"));
    let template = "envc 1\ntemplate base { image { debian trixie; copy rc to=\"/etc/rc\" } }\n";
    project.write("../team/base.envc.kdl", template);
}

fn import(project: &Project, line: &str, own: &str) {
    project.write(POLICY, format!("envc 1\nimport {line}\npolicy {{ {own} }}\n"));
}

/// The exit code of a check with these flags, and whether it has an error with this text.
fn verdict(project: &Project, flags: &str, text: &str) -> (i32, bool) {
    let ran = project.envc(&format!("check --format json {flags}"));
    let is_it = |it: &Value| it["severity"] == "error" && it.to_string().contains(text);
    (ran.code, ran.diagnostics().iter().any(is_it))
}

#[track_caller]
fn widens(project: &Project, phrase: &str) {
    let ran = project.envc("diff --fail-on widen --format json").prints(&[phrase]);
    assert_eq!(ran.code, 1);
}

fn copy(project: &Project, name: &str) -> String {
    project.output(&format!("ls envc.imports/*/{name}.pinned")).trim().into()
}

#[test]
fn an_imported_policy_applies_offline_and_the_repository_cannot_weaken_it() {
    let (project, registry) = (company(STRICT), Mock::start());
    let publish = format!("publish {}:1 ../team --key ours.key", registry.image());
    let line = format!("\"oci://{}:1\" key=\"ours.pub\"", registry.image());
    project.envc(&publish).succeeds();
    import(&project, &line, "level agent-is-root note; exclude api");
    assert_eq!(verdict(&project, "", "not pinned"), (2, true));
    project.envc("lock --imports").succeeds().says(&["Imported"]);
    project.commit();

    project.write("api/envc.kdl", project.read("envc.kdl"));
    assert_eq!(verdict(&project, "", "api/envc.kdl"), (1, true));
    project.output("rm -r api");

    let requests = registry.site.requests().len();
    project.envc("lock --imports").succeeds().says(&["Fresh"]);
    project.output("sed -i 's/$/\\r/' envc.lock envc.imports/*/*");
    assert_eq!(verdict(&project, "", "agent-is-root"), (1, true));
    let report = project.envc("check --format json").prints(&["\"imported\""]);
    assert!(!report.stdout.contains("policy-unused"), "{}", report.stdout);
    project.write(POLICY, "envc 1\npolicy { level agent-is-root note }\n");
    assert_eq!(verdict(&project, "", "agent-is-root"), (0, false));
    assert_eq!(verdict(&project, "--policy-from HEAD", "agent-is-root"), (1, true));
    widens(&project, "no longer imports");
    assert_eq!(registry.site.requests().len(), requests);

    // A forged list and a matching pin still lack the signature.
    project.output("git checkout -q .");
    let (policy, list) = (copy(&project, POLICY), copy(&project, "envc.release"));
    let statement = || Digest::of(project.read(&list).split("signature ").next().unwrap()).hex();
    let (sound, pinned) = (Digest::of(project.read(&policy)).hex(), statement());
    project.edit(&policy, "error", "note");
    assert_eq!(verdict(&project, "", "has been changed"), (2, true));
    project.edit(&list, &sound, &Digest::of(project.read(&policy)).hex());
    assert_eq!(verdict(&project, "", "not the release that the lock pins"), (2, true));
    project.edit("envc.lock", &pinned, &statement());
    assert_eq!(verdict(&project, "", "no valid signature"), (2, true));

    // A lost copy comes back as it was pinned, and only an update moves it.
    project.output("git checkout -q .; rm -r envc.imports");
    assert_eq!(verdict(&project, "", "is missing"), (2, true));
    release(&project, "level agent-is-root note");
    project.envc(&publish).succeeds();
    project.envc("lock --imports").succeeds();
    assert_eq!(project.output("git status --porcelain"), "");
    project.envc("lock --imports --update").succeeds();
    assert_eq!(verdict(&project, "", "agent-is-root"), (0, false));
    widens(&project, "the imported policy no longer limits");
    project.commit();
    project.output("git checkout -q HEAD~ -- envc.lock envc.imports");
    widens(&project, "goes back");
}

#[test]
fn a_release_in_git_needs_its_signature_and_gains_another_with_the_same_pin() {
    let project = company(STRICT);
    let team = project.path("../team").display().to_string();
    project.output(&format!("git config --global 'url.{team}.insteadOf' {}", &GIT[4..]));
    let tag =
        || project.output("cd ../team; git init -q; git add -A; git commit -qm a; git tag -f v1");
    let publish = |to: &str, key: &str| {
        let digest =
            project.envc(&format!("publish {to} ../team --key {key}.key")).succeeds().stdout;
        tag();
        digest
    };
    let trust = |words: &str| import(&project, &format!("\"{GIT}\" ref=v1 {words}"), "");
    project.output("rm envc.kdl");
    tag();
    trust("");
    project.envc("lock").fails(2, &["unsigned=#true"]);
    trust("key=\"ours.pub\"");
    project.envc("lock").fails(3, &["no valid signature"]);
    trust("unsigned=#true");
    project.envc("lock").succeeds().says(&["Imported"]);

    trust("key=\"ours.pub\"");
    publish("git+https://git.example/other/envc.git", "ours");
    project.envc("lock --update").fails(3, &["was signed as"]);
    let digest = publish(GIT, "ours");
    project.envc("lock --update").succeeds();
    project.commit();
    assert_eq!(publish(GIT, "theirs"), digest);
    trust("key=\"theirs.pub\"");
    project.envc("lock").succeeds();
    widens(&project, "now trusts the key");
    trust("key=\"ours.pub\"");
    project.envc("lock").succeeds().says(&["Fresh"]);
    project.output("git -C ../team tag -f v1 HEAD~3");
    trust("unsigned=#true");
    project.envc("lock --update").fails(3, &["older"]);

    project.write(POLICY, "envc 1\npolicy\n");
    project.envc("lock").succeeds();
    assert_eq!(project.output("ls envc.imports; grep '^import' envc.lock || true"), "");
}

#[test]
fn templates_use_the_importers_files_and_a_machine_imports_for_every_repository() {
    let (mut project, registry) = (company(STRICT), Mock::start());
    let publish = format!("publish {} ../team --key ours.key", registry.image());
    project.write("../team/more.kdl", "envc 1\nenvironment agent\n");
    project.envc(&publish).fails(2, &["only templates"]);
    project.output("rm ../team/more.kdl");
    project.envc(&publish).succeeds();

    let line = format!("envc 1\nimport \"oci://{}\" key=\"ours.pub\"\n", registry.image());
    project.write("rc", "");
    project.write("envc.kdl", format!("{line}environment agent {{ use base; user root }}\n"));
    project.envc("lock --imports").succeeds().says(&["does not apply"]);
    project.envc("fmt").succeeds();
    assert!(!verdict(&project, "", "invalid-input").1);
    widens(&project, "now imports");
    let repository = envc_schema::Repository::around(&envc_schema::Disk, &project.root());
    let loader = envc_schema::Loader { repository: &repository, rules: &[] };
    let read = loader.definition(&repository.root.join("envc.kdl"), &mut Default::default());
    assert_eq!(read.unwrap().environments[0].image.copies[0].source.path, "rc");

    project.write("../etc/policy.kdl", &line);
    project.write("../etc/ours.pub", project.read("theirs.pub") + &project.read("ours.pub"));
    project.point("ENVC_POLICY", "../etc/policy.kdl");
    assert_eq!(verdict(&project, "", "not pinned"), (2, true));
    project.envc("lock ../etc/policy.kdl").succeeds();
    assert_eq!(verdict(&project, "", "agent-is-root"), (1, true));
}

#[test]
fn a_key_is_rotated_with_no_rebuild() {
    let (project, registry) = (project(), Mock::start());
    let image = registry.image();
    project.define(&format!("image {{ {IMAGE}; cache \"{image}\" signer=\"ci.pub\" }}"));
    project.write("ci.pub", project.read("theirs.pub") + &project.read("ours.pub"));
    let digest = project.push(&format!("{image} --key ours.key"));
    project.empty_the_store();
    project.envc("build").succeeds().says(&["Pulling"]);
    assert_eq!(project.pull(&format!("{image} --key theirs.pub --key ours.pub")), digest);

    project.empty_the_store();
    project.server.take_requests();
    let sign = |signer| project.envc(&format!("sign {image} --signer {signer} --key theirs.key"));
    sign("theirs.pub").fails(3, &["no valid signature"]);
    sign("ours.pub").succeeds().says(&["3 new signatures"]);
    sign("ours.pub").succeeds().says(&["0 new signatures"]);
    project.write("ci.pub", project.read("theirs.pub"));
    assert_eq!(project.build("").digest, digest);
    assert_eq!(project.pull(&format!("{image} --key ours.pub")), digest);
    assert!(project.server.take_requests().is_empty());
}

#[test]
fn only_the_owners_release_has_the_required_template() {
    let (mut project, registry) = (company("require template=more"), Mock::start());
    let publish = |tag: &str, key: &str| {
        project
            .envc(&format!("publish {}:{tag} ../team --key {key}.key", registry.image()))
            .succeeds();
    };
    let line = |tag: &str, trust: &str| format!("\"oci://{}:{tag}\" {trust}", registry.image());
    let (ours, more) = ("key=\"ours.pub\"", "envc 1\ntemplate more { user dev }\n");
    publish("old", "ours");
    project.write("../team/more.kdl", more);
    publish("1", "ours");
    project.write("../team/more.kdl", more.replace("dev", "later"));
    publish("2", "ours");
    publish("forged", "theirs");
    import(&project, &line("1", ours), "");
    let define = |head: &str| {
        let body = "environment agent { use more; image { debian trixie } }";
        project.write("envc.kdl", format!("envc 1\n{head}\n{body}\n"));
    };
    project.write("rc", "");
    for (head, is_another) in [
        ("template more { user dev }".to_owned(), true),
        (format!("import {}", line("1", ours)), false),
        (format!("import {}", line("2", ours)), false),
        (format!("import {}", line("forged", "key=\"theirs.pub\"")), true),
        (format!("import {}", line("forged", "unsigned=#true")), true),
        (format!("import {}\ntemplate more {{ user dev }}", line("old", ours)), true),
    ] {
        define(&head);
        project.envc("lock --imports").succeeds();
        let found = verdict(&project, "envc.kdl", "another of that name");
        assert_eq!(found, (i32::from(is_another), is_another), "{head}");
    }

    // A file among the copies is no part of the release.
    let planted = copy(&project, "envc.release");
    let planted =
        Vec::from_iter(planted.lines().map(|it| it.replace("envc.release.pinned", "a.kdl")));
    for path in &planted {
        project.write(path, more);
        define(&format!("import {}\nimport \"{path}\"", line("old", ours)));
        assert_eq!(verdict(&project, "envc.kdl", "another of that name"), (1, true));
    }

    define(&format!("import {}", line("forged", "unsigned=#true")));
    project.output("rm envc.policy.kdl");
    project.envc("lock --imports").succeeds();
    project.write("../machine.kdl", "envc 1\npolicy { require template=more }");
    project.point("ENVC_POLICY", "../machine.kdl");
    project.envc("check envc.kdl --format json").prints(&["has no key to tell"]);
}

#[test]
fn one_release_changes_every_repositorys_verdict_and_none_can_weaken_it() {
    let (project, registry) = (company("limits credential=\"8h\""), Mock::start());
    let publish = format!("publish {}:1 ../team --key ours.key", registry.image());
    let line = format!("import \"oci://{}:1\" key=\"ours.pub\"", registry.image());
    let waiver = "waive agent-is-root reason=Ours";
    // Each has a root agent, and its own way to let that pass.
    let all = [
        ("plain", "", ""),
        ("level", "", "level agent-is-root note"),
        ("waiver", waiver, ""),
        ("policy-waiver", "", waiver),
        ("own-waivers", "", "waivers own; permit baseline; waive agent-is-root reason=Ours"),
        ("exclude", "", "exclude \"*\""),
    ];
    for (name, own, policy) in all {
        let write =
            |file: &str, text: String| project.write(&format!("../fleet/{name}/{file}"), text);
        let body = format!("image {{ debian trixie }}\nuser root\n{own}");
        write("envc.kdl", format!("envc 1\nenvironment agent {{\n{body}\n}}\n"));
        write(POLICY, format!("envc 1\n{line}\npolicy {{ {policy} }}\n"));
        write("ours.pub", project.read("ours.pub"));
    }
    let in_each = |script: &str| {
        project.output(&format!("for each in ../fleet/*; do (cd \"$each\"; {script}); done"))
    };
    let failing = || {
        let report = project.envc("report ../fleet --format json").succeeds().json();
        let found = report["repositories"].as_array().unwrap();
        assert_eq!(found.len(), all.len());
        assert!(found.iter().all(|it| it["status"] != "unreadable"), "{report}");
        found.iter().filter(|it| it["status"] == "errors").count()
    };
    project.envc(&publish).succeeds();
    in_each("git init -q; $ENVC lock --imports");
    assert_eq!(failing(), 0);

    release(&project, "level agent-is-root error; waivers own");
    project.envc(&publish).succeeds();
    assert_eq!(failing(), 0, "nothing moves before the update");
    in_each("$ENVC lock --imports --update; git add -A; git commit -qm update");
    assert_eq!(failing(), all.len());

    let code = |flags: &str| format!("$ENVC check {flags} >/dev/null || echo $?");
    let baseline = "$ENVC check --write-baseline known.json >/dev/null || true";
    let hidden = in_each(&format!("{baseline}; {}", code("--baseline known.json")));
    assert_eq!(hidden, "1\n".repeat(all.len()));
    let removed = in_each(&format!("rm {POLICY}; {}", code("--policy-from HEAD")));
    assert_eq!(removed, "1\n".repeat(all.len()));
}
