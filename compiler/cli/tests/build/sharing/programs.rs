//! With a real registry, and the programs that others read images with.

use std::net::{TcpListener, TcpStream};
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{prepared, project};
use crate::*;

pub(crate) struct Registry {
    process: Child,
    pub(crate) host: String,
}

impl Registry {
    pub(crate) fn start(project: &Project, settings: &str) -> Self {
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let storage = json!({ "filesystem": { "rootdirectory": project.path("../registry") } });
        let all =
            format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: \"{host}\"}}\n{settings}");
        project.write("../registry.yml", all);
        let mut command = project.program("docker-registry");
        // It reads every variable that starts with REGISTRY_ as a setting.
        command.args(["serve", "../registry.yml"]).env_remove("REGISTRY_AUTH_FILE");
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let registry = Self { process, host };
        let is_up = || TcpStream::connect(&registry.host).is_ok();
        assert!(eventually(is_up), "docker-registry did not start");
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A proxy that gets whatever is not for loopback, and passes nothing on.
pub(crate) fn fence(project: &mut Project) -> Site {
    let site = Site::http();
    for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
        project.set(name, site.url());
    }
    site
}

#[test]
#[ignore = "needs docker-registry, htpasswd and skopeo"]
fn skopeo_gets_the_same_digest_from_behind_a_password() {
    let project = project();
    project.output("htpasswd -Bbc ../passwords me hunter2");
    let passwords =
        json!({ "htpasswd": { "realm": "test", "path": project.path("../passwords") } });
    let registry = Registry::start(&project, &format!("auth: {passwords}"));
    let image = format!("{}/acme/agent", registry.host);
    project.envc(&format!("push {image}")).fails(3, &["refused a push without a login"]);
    project.log_in(&registry.host, json!({ "username": "me", "password": "hunter3" }));
    let refused = project.envc(&format!("push {image}")).fails(3, &["refused the login from"]);
    assert!(!refused.stderr.contains("hunter3"));

    let login = format!("skopeo login --tls-verify=false -u me -p hunter2 {}", registry.host);
    project.output(&format!("rm ../auth.json; {login}"));
    let digest = project.push(&format!("{image}:1"));
    project.output(&format!("skopeo copy -q --src-tls-verify=false docker://{image}:1 dir:copied"));
    assert_eq!(project.output("skopeo manifest-digest copied/manifest.json").trim(), digest);

    project.build("--out out");
    project.output(&format!(
        "skopeo copy -q --dest-tls-verify=false -f v2s2 --digestfile sent oci:out/agent.oci:agent docker://{image}:2"
    ));
    project.empty_the_store();
    assert_eq!(project.pull(&format!("{image}:2 --target archive,bundle")), project.read("sent"));
}

#[test]
#[ignore = "needs docker-registry and cosign"]
fn cosign_agrees_on_signatures_and_keys() {
    let mut project = project();
    let (registry, outside) = (Registry::start(&project, ""), fence(&mut project));
    let image = format!("{}/acme/agent", registry.host);
    project.set("COSIGN_PASSWORD", "sesame");
    project.output("cosign generate-key-pair");
    let digest = project.push(&format!("{image} --key cosign.key"));

    // With no root of its own, cosign would fetch Sigstore's.
    let root = r#"{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#;
    project.write("root.json", root);
    let flags = "--trusted-root root.json --insecure-ignore-tlog --key";
    let verify = |key: &str| project.shell(&format!("cosign verify {flags} {key} {image}"));
    assert!(verify("cosign.pub").succeeds().stdout.contains(&digest));
    let attested = |kind: &str| {
        let script = format!("cosign verify-attestation {flags} cosign.pub --type {kind} {image}");
        let envelope = project.shell(&script).succeeds().json();
        let statement = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
        serde_json::from_slice::<Value>(&statement).unwrap()["predicate"].take()
    };
    // A second push adds no second attestation.
    project.push(&format!("{image} --key cosign.key"));
    assert_eq!(attested("cyclonedx"), project.sbom(""));
    assert_eq!(attested("slsaprovenance1")["runDetails"]["builder"]["id"], "urn:envc");
    project.output("cosign generate-key-pair --output-key-prefix other");
    assert_ne!(verify("other.pub").code, 0);

    project.envc(&format!("pull {image} --key other.pub")).fails(3, &["no valid signature"]);
    let services = r#"{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json"}"#;
    project.write("services.json", services);
    let sign = "cosign sign -y --signing-config services.json --trusted-root root.json";
    project.output(&format!("{sign} --key other.key {image}@{digest}"));
    project.pull(&format!("{image} --key other.pub"));

    project.set("COSIGN_PASSWORD", "other");
    project.envc(&format!("push {image} --key cosign.key")).fails(2, &["has another password"]);
    assert_eq!(outside.connections(), 0);
}

#[test]
#[ignore = "needs syft"]
fn syft_agrees_on_the_bill_of_materials() {
    let mut project = project();
    let outside = fence(&mut project);
    project.set("SYFT_CHECK_FOR_APP_UPDATE", "false");
    project.build("--out out");
    let find = "$(grep -l '\"bomFormat\"' out/agent.oci/blobs/sha256/*)";
    let listed = project.output(&format!("syft convert -q {find} -o purls | sort"));
    let line = |name: &str| format!("pkg:deb/debian/{name}@1?arch=all&distro=debian-13\n");
    assert_eq!(listed, line("library") + &line("tool"));
    assert_eq!(outside.connections(), 0);

    project.empty_the_store();
    project.build("--out again");
    project.output("diff -r out again; ! grep -r 127.0.0.1 out");
}

#[test]
#[ignore = "needs root, runc, docker-registry and the Debian archive"]
fn a_task_starts_from_the_cache_only_if_it_is_signed() {
    let mut project = prepared(Project::on_system(BARE_SYSTEM));
    let registry = Registry::start(&project, "");
    let image = format!("{}/acme/agent", registry.host);
    project.define(&format!("image {{ debian trixie; cache \"{image}\" signer=\"ours.pub\" }}"));
    project.push(&format!("{image} --key theirs.key"));
    project.output("git init -q; git add envc.* ours.pub; git commit -qm one");
    project.point("ENVC_STORE", "../store");
    project.task("id -un").fails(125, &["no valid signature"]);

    project.output(&format!("ENVC_STORE={:?} $ENVC push {image} --key ours.key", shared_store()));
    project.set("ENVC_SOURCE_APT", format!("{}/absent", project.server.url));
    let ran = project.task("id -un").succeeds();
    assert_eq!(ran.stdout, "agent\n");
    assert!(ran.stderr.contains("Pulling") && !ran.stderr.contains("Building"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs docker-registry, skopeo and the Debian archive"]
fn an_image_that_skopeo_pushed_is_a_base_for_more_packages() {
    let packages = [
        Deb::new("library", "1").file("usr/lib/library", "old").file("usr/lib/dropped", ""),
        Deb::new("library", "2").file("usr/lib/library", "new"),
        Deb::new("tool", "1")
            .field("Pre-Depends", "library (>= 2)")
            .script("preinst", "cp /usr/lib/library /seen"),
    ];
    let project = prepared(Project::on_debian("trixie", &packages, "\"library=1\""));
    let registry = Registry::start(&project, "");
    let base = format!("{}/acme/base:1", registry.host);
    let layers = Image::read(&project.build("--out out").path).layer_digests;
    let push = "skopeo copy -q --dest-tls-verify=false -f v2s2 oci:out/agent.oci:agent";
    project.output(&format!("{push} docker://{base}"));

    let repository = format!(r#""{}/extra" suite=stable key="key.asc""#, project.server.url);
    let step =
        r#"step audit { run "dpkg --audit > /audit; dpkg --verify >> /audit; jq -n 7 >> /audit" }"#;
    project.define(&format!(
        "image {{ from \"{base}\"; repository {repository}; apt jq tool; {step} }}"
    ));
    let built = project.build("");
    let image = Image::read(&built.path);
    assert_eq!(image.layer_digests[..layers.len()], layers);
    assert_eq!([image.text("seen"), image.text("audit")], ["new", "7\n"]);
    assert!(
        image.find("usr/lib/dropped").is_none() && image.find("usr/sbin/policy-rc.d").is_none()
    );
    assert!(project.lock().contains("deb \"jq\"") && !project.lock().contains("deb \"libc6\""));
    assert_eq!(project.build("--no-cache").digest, built.digest);
}

#[test]
#[ignore = "needs docker-registry, skopeo and the Debian archive"]
fn a_vm_and_a_disk_come_back_from_a_registry_as_they_were() {
    let project = prepared(Project::on_system(BARE_SYSTEM));
    let registry = Registry::start(&project, "");
    for (target, file) in [("vm", "agent.vm"), ("disk", "agent.raw")] {
        let built = project.build(&format!("--target {target} --out built"));
        let name = format!("{}/acme/agent:{target}", registry.host);
        project.push(&format!("{name} --target {target} --key ours.key"));
        let kind =
            project.shell(&format!("skopeo inspect --raw --tls-verify=false docker://{name}"));
        assert!(kind.succeeds().stdout.contains("application/vnd.envc."));
        let pull = format!(
            "ENVC_STORE=../other $ENVC pull {name} --target {target} --out pulled --format json --key"
        );
        assert_ne!(project.shell(&format!("{pull} theirs.pub")).code, 0);
        assert_eq!(project.shell(&format!("{pull} ours.pub")).artifacts()[0].digest, built.digest);
        project.output(&format!("diff -r built/{file} pulled/{file}"));
    }
}
