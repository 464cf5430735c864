//! Registries that misbehave, redirect or want a token.

use envc_oci::media;

use super::{prepared, project};
use crate::*;
use envc_fixtures::Answer;

/// `me:hunter2`.
const LOGIN: &str = "bWU6aHVudGVyMg==";

#[test]
fn a_large_layer_passes_a_cap_on_chunks_a_201_and_broken_connections() {
    let noise = (0..160_000_u32).flat_map(|at| *Digest::of(at.to_le_bytes()).bytes());
    let package = Deb::new("big", "1").file("opt/noise", Vec::from_iter(noise));
    let project = prepared(Project::with_mirror(&[package], "big"));
    let (capped, hasty) = (Mock::start(), Mock::start());
    capped.behave(
        |seen, plain| if seen.body.len() > 4 << 20 { answer(413, "", "") } else { plain() },
    );
    hasty.behave(|seen, plain| match plain() {
        sound if seen.method == "PATCH" => Answer { status: 201, ..sound },
        sound => sound,
    });
    let digest = project.push(&capped.image());
    assert_eq!(project.push(&hasty.image()), digest);
    assert!(hasty.count("PATCH", "") > 0);

    project.empty_the_store();
    hasty.behave(|_, plain| Answer { cut: Some(1_100_000), ..plain() });
    assert_eq!(project.pull(&hasty.image()), digest);
    let ranges = Vec::from_iter(hasty.site.requests().iter().filter_map(|s| s.header("range")));
    assert_eq!(ranges, ["bytes=1100000-", "bytes=2200000-", "bytes=3300000-", "bytes=4400000-"]);
    project.assert_store_is_sound();
}

#[test]
fn a_second_push_sends_no_blob_and_a_pull_gives_what_build_gives() {
    let (project, registry) = (project(), Mock::start());
    let built =
        project.envc("build --target oci,archive,bundle --out built --format json").artifacts();
    let push = format!("{} --key ours.key --target archive", registry.image());
    assert_eq!(project.push(&push), built[0].digest);
    let uploads = registry.count("POST", "");
    project.push(&push);
    assert_eq!(registry.count("POST", ""), uploads);

    project.empty_the_store();
    let pull = format!("pull {} --target oci,archive,bundle --out pulled", registry.image());
    project.envc(&format!("{pull} --key theirs.pub")).fails(3, &["no valid signature by this key"]);
    project.envc(&format!("{pull} --key ours.pub")).succeeds();
    project.output("diff -r --no-dereference -x index.json built pulled");
}

#[test]
fn passing_faults_are_tried_again() {
    let (project, registry) = (project(), Mock::start());
    let mut tried = std::collections::BTreeSet::new();
    registry.behave(move |seen, plain| match tried.insert(seen.method.clone()) {
        true if seen.method == "GET" => answer(429, "Retry-After: 0", ""),
        true if seen.method != "HEAD" && seen.method != "POST" => answer(503, "", ""),
        _ => plain(),
    });
    project.push(&registry.image());
    registry.behave(|_, _| answer(500, "", ""));
    project.envc(&format!("pull {}", registry.image())).fails(3, &["answered 500"]);
}

#[test]
fn nothing_with_a_wrong_digest_or_size_is_kept() {
    let (project, registry) = (project(), Mock::start());
    let (image, digest) = (registry.image(), project.push(&registry.image()));
    project.empty_the_store();
    let layer = registry.layers("latest").remove(0);
    registry.contents().get_mut(&layer).unwrap()[20] ^= 1;
    let damaged = Digest::of(&registry.contents()[&layer]).hex();
    project.envc(&format!("pull {image}")).fails(3, &["wrong digest", &layer]);
    assert!(!project.path("../store/v1/blobs/sha256").join(damaged).exists());

    registry.contents().get_mut(&digest).unwrap().push(b' ');
    project.envc(&format!("pull {image}@{digest}")).fails(3, &["wrong digest"]);
    registry.contents().get_mut("latest").unwrap().extend(vec![b' '; 4 << 20]);
    project.envc(&format!("pull {image}")).fails(3, &["over the limit"]);
    project.envc(&format!("pull {image}:other")).fails(3, &["does not exist"]);
    project.assert_store_is_sound();
}

#[test]
fn a_redirect_to_another_port_gets_no_login() {
    let (project, registry, storage) = (project(), Mock::start(), Mock::start());
    let digest = project.push(&registry.image());
    *storage.contents() = registry.contents().clone();
    // The second hop stays on one host, which must not bring the header back.
    storage.behave(|seen, plain| match seen.path.strip_prefix("/first") {
        Some(rest) => answer(307, &format!("Location: {rest}"), ""),
        None => plain(),
    });
    let elsewhere = format!("Location: http://{}/first", storage.host);
    registry.behave(move |seen, _| match seen.header("authorization") {
        Some(_) => answer(307, &format!("{elsewhere}{}", seen.path), ""),
        None => answer(401, "WWW-Authenticate: Basic realm=\"r\"", ""),
    });
    project.log_in(&registry.host, json!({ "auth": LOGIN }));
    project.empty_the_store();
    assert_eq!(project.pull(&registry.image()), digest);
    assert!(storage.count("GET", "/blobs/") > 0);
    assert!(storage.site.requests().iter().all(|seen| seen.header("authorization").is_none()));

    let layer = registry.layers("latest").remove(0);
    storage.contents().get_mut(&layer).unwrap()[20] ^= 1;
    project.empty_the_store();
    project.envc(&format!("pull {}", registry.image())).fails(3, &["wrong digest"]);

    // Nor may the other server choose what the registry is asked with the login.
    let back = format!("Location: http://{}/v2/chosen", registry.host);
    storage.behave(move |_, _| answer(307, &back, ""));
    project.empty_the_store();
    assert_ne!(project.envc(&format!("pull {}", registry.image())).code, 0);
    let chosen =
        Vec::from_iter(registry.site.requests().into_iter().filter(|it| it.path == "/v2/chosen"));
    assert!(!chosen.is_empty() && chosen.iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn tokens_come_from_a_password_a_helper_or_an_identity_token() {
    let (mut project, registry) = (project(), Mock::start());
    let challenge =
        format!("WWW-Authenticate: Bearer realm=\"http://{}/token\",service=\"s\"", registry.host);
    let mut valid = 0;
    registry.behave(move |seen, plain| {
        let shown = seen.header("authorization").unwrap_or_default();
        let fields = seen.path.clone() + &String::from_utf8_lossy(&seen.body);
        if seen.path.starts_with("/token") {
            let is_known = shown.ends_with(LOGIN) || fields.contains("refresh_token=sesame");
            let is_known = is_known && fields.contains("repository%3Aacme%2Fagent%3Apull");
            let status = if is_known { 200 } else { 401 };
            return answer(status, "", format!("{{\"token\":\"t{valid}\"}}"));
        }
        // The first token runs out halfway.
        if seen.path.contains("/manifests/") {
            valid = 1;
        }
        if shown == format!("Bearer t{valid}") { plain() } else { answer(401, &challenge, "") }
    });
    let pull = format!("pull {}", registry.image());
    project.envc(&pull).fails(3, &["without a login", "docker login"]);
    project.log_in(&format!("{}/acme", registry.host), json!({ "auth": LOGIN }));
    project.push(&registry.image());
    project.log_in(&registry.host, json!({ "identitytoken": "sesame" }));
    project.envc(&pull).succeeds();

    project.write("../auth.json", "\u{FEFF}{\r\n\"credsStore\": \"test\"}");
    project.envc(&pull).fails(3, &["docker-credential-test could not be run"]);
    let path = format!("{}:/usr/bin:/bin", project.path("../bin").display());
    project.set("PATH", path);
    let helper = |end: &str| {
        let script =
            "mkdir -p ../bin; f=../bin/docker-credential-test; cp ../helper $f; chmod +x $f";
        let login = r#"{"Username":"me","Secret":"hunter2"}"#;
        let text = format!("#!/bin/sh\ntest $(cat) = {} && echo '{login}'; {end}", registry.host);
        project.write("../helper", text);
        project.output(script);
    };
    helper("exit 0");
    project.envc(&pull).succeeds();
    helper("exit 1");
    assert!(!project.envc(&pull).fails(3, &["helper"]).stderr.contains("hunter2"));
}

#[test]
fn a_registry_with_the_referrers_api_gets_no_fallback_tag() {
    let (project, registry) = (project(), Mock::start());
    let mut listed = Vec::new();
    registry.behave(move |seen, plain| {
        let sent: Value = serde_json::from_slice(&seen.body).unwrap_or_default();
        if sent["subject"].is_object() && seen.path.contains("/manifests/") {
            let (digest, size) = (Digest::of(&seen.body), seen.body.len());
            listed.push(json!({ "mediaType": sent["mediaType"], "digest": digest, "size": size }));
        }
        if !seen.path.contains("/referrers/") {
            return plain();
        }
        let (link, page) = match seen.path.ends_with("?more") {
            false => (format!("Link: <{}?more>; rel=\"next\"", seen.path), &[][..]),
            true => (String::new(), &listed[..]),
        };
        answer(200, &link, json!({ "schemaVersion": 2, "manifests": page }).to_string())
    });
    project.push(&format!("{} --key ours.key", registry.image()));
    project.pull(&format!("{} --key ours.pub", registry.image()));
    assert_eq!(registry.count("PUT", "/manifests/sha256-"), 0);
}

#[test]
fn a_missing_platform_and_strange_layers_are_named() {
    let (project, registry) = (project(), Mock::start());
    project.push(&registry.image());
    let manifest = String::from_utf8(registry.contents()["latest"].clone()).unwrap();
    let entry = json!({
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "digest": Digest::of(""),
        "size": 0,
        "platform": { "os": "linux", "architecture": "arm", "variant": "v7" },
    });
    let store = envc_store::Store::open(&project.path("../other")).unwrap();
    let client = envc_oci::Client::new(&store, &Default::default());
    let refusal = |content: String| {
        registry.contents().insert("latest".into(), content.into());
        let image = registry.image();
        let found = client.resolve(&image, ARCHITECTURE);
        found.and_then(|found| client.pull_image(&image, found)).unwrap_err().message
    };
    let list = json!({ "schemaVersion": 2, "manifests": [entry] });
    assert!(refusal(list.to_string()).ends_with("it has linux/arm/v7"));
    assert!(refusal(manifest.replace("layer.v1", "layer.nondistributable.v1")).contains("foreign"));
    assert!(refusal(manifest.replace("+gzip", "+lz4")).contains("unknown type"));
    assert!(refusal(r#"{"schemaVersion":1}"#.into()).contains("schema 1"));
}

#[test]
fn a_referrer_with_another_kind_of_hash_hides_no_signature() {
    let (project, registry) = (project(), Mock::start());
    let tag = project.push(&format!("{} --key ours.key", registry.image())).replace(':', "-");
    let mut list = document(&registry, &tag);
    let digest = format!("sha512:{}", "0".repeat(128));
    let other = json!({ "mediaType": media::MANIFEST, "digest": digest, "size": 2 });
    list["manifests"].as_array_mut().unwrap().push(other);
    registry.contents().insert(tag.clone(), list.to_string().into());
    let pull = format!("{} --key ours.pub", registry.image());
    project.pull(&pull);

    registry.contents().remove(&tag);
    registry.behave(move |seen, plain| match seen.path.contains("/referrers/") {
        true => answer(200, "", list.to_string()),
        false => plain(),
    });
    project.pull(&pull);
}

#[test]
fn an_image_under_the_fallback_tag_is_not_replaced() {
    let (project, registry) = (project(), Mock::start());
    let tag = project.push(&registry.image()).replace(':', "-");
    let image = registry.contents()["latest"].clone();
    registry.contents().insert(tag.clone(), image.clone());
    project.envc(&format!("push {}", registry.image())).fails(3, &["not a list of referrers"]);
    assert_eq!(registry.contents()[&tag], image);
}

/// Gives the registry `content`, also as `latest`, and returns an entry for it.
fn put(registry: &Mock, media_type: &str, content: &Value) -> Value {
    let bytes = content.to_string().into_bytes();
    let (digest, size) = (Digest::of(&bytes), bytes.len());
    registry.contents().extend([(digest.to_string(), bytes.clone()), ("latest".into(), bytes)]);
    json!({ "mediaType": media_type, "digest": digest, "size": size })
}

fn put_index(registry: &Mock, entries: &[Value]) -> Value {
    put(registry, media::INDEX, &json!({ "schemaVersion": 2, "manifests": entries }))
}

fn document(registry: &Mock, name: &str) -> Value {
    serde_json::from_slice(&registry.contents()[name]).unwrap()
}

/// The digest of the image that `from` would take.
fn resolved(project: &Project, registry: &Mock) -> String {
    let store = envc_store::Store::open(&project.path("../other")).unwrap();
    let image = registry.image();
    let found = envc_oci::Client::new(&store, &Default::default()).resolve(&image, ARCHITECTURE);
    found.unwrap().digest.to_string()
}

#[test]
fn an_entry_with_the_type_of_a_configuration_is_an_image() {
    let (project, registry) = (project(), Mock::start());
    project.push(&registry.image());
    let mut entry = put(&registry, media::MANIFEST, &document(&registry, "latest"));
    entry["artifactType"] = json!(media::CONFIG);
    put_index(&registry, std::slice::from_ref(&entry));
    assert_eq!(entry["digest"], resolved(&project, &registry));

    project.build("--out out");
    let path = "out/agent.oci/index.json";
    let mut index = project.read_json(path);
    let image = json!({
        "mediaType": media::MANIFEST,
        "artifactType": media::CONFIG,
        "digest": index["manifests"][0]["digest"],
        "size": index["manifests"][0]["size"],
    });
    let notes = json!({ "mediaType": "text/plain", "digest": Digest::of(""), "size": 0 });
    index["manifests"] = json!([notes, image]);
    project.write(path, index.to_string());
    project.envc("verify --against out/agent.oci").succeeds();
}

#[test]
fn an_image_is_found_in_nested_indexes_that_name_no_platform() {
    let (project, registry) = (project(), Mock::start());
    project.push(&registry.image());
    let mut manifest = document(&registry, "latest");
    let own = put(&registry, media::MANIFEST, &manifest);
    let config = manifest["config"]["digest"].as_str().unwrap().to_owned();
    let mut other = document(&registry, &config);
    other["architecture"] = json!("s390x");
    manifest["config"] = put(&registry, media::CONFIG, &other);
    let foreign = put(&registry, media::MANIFEST, &manifest);
    let inner = [foreign, own.clone()].map(|entry| put_index(&registry, &[entry]));
    put_index(&registry, &inner);
    assert_eq!(own["digest"], resolved(&project, &registry));

    project.pull(&format!("{} --target archive --out out", registry.image()));
    let listed = project.output("tar -xOf out/agent.tar manifest.json");
    assert!(listed.contains(&config.replace(':', "/")), "{listed}");
}

#[test]
fn a_registry_that_refuses_chunks_gets_whole_blobs() {
    let project = project();
    for status in [400, 405, 416] {
        let registry = Mock::start();
        registry.behave(move |seen, plain| match &*seen.method {
            "PATCH" => answer(status, "", ""),
            _ => plain(),
        });
        assert_eq!(project.push(&registry.image()), project.pull(&registry.image()));
    }
}
