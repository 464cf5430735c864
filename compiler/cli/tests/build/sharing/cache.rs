use super::{IMAGE, project};
use crate::*;

fn define(project: &Project, registry: &Mock, signer: &str, rest: &str) {
    let cache = format!("cache \"{}\" signer=\"{signer}.pub\"", registry.image());
    project.define(&format!("image {{ {IMAGE}; {cache} }}\n{rest}"));
}

fn tags(registry: &Mock) -> Vec<String> {
    registry.contents().keys().filter(|name| name.starts_with("envc-")).cloned().collect()
}

#[test]
fn a_signed_image_is_pulled_once_and_only_for_its_signer() {
    let (project, registry) = (project(), Mock::start());
    define(&project, &registry, "ours", "");
    project.envc("build").succeeds().says(&["Missed", "Built"]);
    let digest = project.push(&format!("{} --key ours.key", registry.image()));

    project.empty_the_store();
    project.server.take_requests();
    assert_eq!(project.build("").digest, digest);
    let requests = registry.site.requests().len();
    assert_eq!(project.build("--offline").digest, digest);
    assert_eq!(project.build("").digest, digest);
    assert!(project.server.take_requests().is_empty());
    project.envc("build --no-cache").succeeds().says(&["Built"]);
    project.empty_the_store();
    project.envc("build --offline").fails(3, &["--offline"]);
    assert_eq!(registry.site.requests().len(), requests);

    project.build("");
    define(&project, &registry, "theirs", "");
    project.envc("build").fails(3, &["no valid signature"]);
    project.ask_for("tool");
    project.envc("build").succeeds().says(&["Built"]);
}

#[test]
fn an_unsigned_wrongly_signed_or_retagged_image_is_refused_before_its_layers() {
    let (project, registry) = (project(), Mock::start());
    define(&project, &registry, "ours", "");
    let refused = |phrase| {
        project.empty_the_store();
        project.envc("build").fails(3, &[phrase, "--no-cache", "envc.kdl:3"]);
        assert!(registry.layers("latest").iter().all(|layer| registry.count("GET", layer) == 0));
    };
    let push = |flags: &str| {
        project.build("--no-cache");
        project.push(&format!("{} {flags}", registry.image()))
    };
    let first = push("");
    refused("has no signature");
    push("--key theirs.key");
    refused("no valid signature");

    let tag = tags(&registry).remove(0);
    define(&project, &registry, "ours", "env OTHER=inputs");
    let second = push("--key ours.key");
    define(&project, &registry, "ours", "");
    let copy = |from: &str, to: &str| {
        let content = registry.contents()[from].clone();
        registry.contents().insert(to.into(), content);
    };
    // A sound signature of one image, listed for another.
    copy(&second.replace(':', "-"), &first.replace(':', "-"));
    refused("no valid signature");
    copy(&second, &tag);
    refused("not for this definition and lock");
}

#[test]
fn a_registry_that_fails_is_a_warning_and_a_bad_key_an_error() {
    let (project, registry) = (project(), Mock::start());
    registry.behave(|_, _| answer(502, "", ""));
    define(&project, &registry, "absent", "");
    project.envc("build").fails(2, &["absent.pub"]);
    define(&project, &registry, "ours", "");
    project.envc("build").succeeds().says(&["building without the cache"]);
    let push = format!("push {} --key ours.pub", registry.image());
    project.envc(&push).fails(2, &["no private key"]);
}
