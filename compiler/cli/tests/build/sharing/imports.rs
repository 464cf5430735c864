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
