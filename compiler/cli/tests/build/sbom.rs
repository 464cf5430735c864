//! The bill of materials and the provenance, and what real scanners make of the bill.

use std::collections::BTreeSet;

use envc_fixtures::{Advisory, Conda};

use crate::sharing::programs::fence;
use crate::*;
use crate::{bases, cargo, npm};

const STATUS: &str = "Status: install ok installed\nArchitecture: amd64";

/// Each has a flaw that only its source package, its source's version or its release decides.
const ADVISORIES: &[Advisory] = &[
    Advisory { id: "CVE-2026-0001", system: "debian 13", package: "glibc", fixed: "99" },
    Advisory { id: "CVE-2026-0002", system: "debian 13", package: "util-linux", fixed: "9" },
    Advisory { id: "CVE-2026-0003", system: "debian 13", package: "zlib", fixed: "1:1.2" },
    Advisory { id: "CVE-2026-0004", system: "debian 12", package: "bash", fixed: "99" },
    Advisory { id: "CVE-2026-0005", system: "debian 13", package: "bash", fixed: "99" },
    Advisory { id: "CVE-2026-0006", system: "ubuntu 24.04", package: "glibc", fixed: "99" },
    Advisory { id: "CVE-2026-0007", system: "npm", package: "@acme/lib", fixed: "2.0.0" },
    Advisory { id: "CVE-2026-0008", system: "pip", package: "my-lib", fixed: "2.0" },
    Advisory { id: "CVE-2026-0009", system: "pip", package: "patched", fixed: "2.0" },
];

impl Project {
    pub(crate) fn sbom(&self, flags: &str) -> Value {
        self.envc(&format!("sbom {flags}")).succeeds().json()
    }
}

/// Each component's package URL, or else its name and version, with its licences.
fn listed(bill: &Value) -> Vec<String> {
    let line = |component: &Value| {
        let named = ["name", "version"].map(|key| component[key].as_str().unwrap()).join(" ");
        let licences = component["licenses"].as_array().into_iter().flatten();
        let licences =
            licences.map(|each| format!(" [{}]", each["license"]["name"].as_str().unwrap()));
        component["purl"].as_str().map_or(named, Into::into) + &String::from_iter(licences)
    };
    let all = bill["components"].as_array().unwrap().iter();
    all.filter(|component| component["type"] != "container").map(line).collect()
}

/// An Ubuntu base with packages that no lock names.
fn on_a_base() -> Project {
    let project = Project::with_mirror(&[], "tool");
    let site = "usr/lib/python3/dist-packages";
    let lower = [
        "usr/lib/os-release=ID=ubuntu\nVERSION_ID=\"24.04\"".into(),
        "etc/lsb-release=DISTRIB_ID=Ubuntu\nDISTRIB_RELEASE=24.04".into(),
        "etc/passwd=root:x:0:0::/root:/bin/sh".into(),
        format!(
            "var/lib/dpkg/status=Package: libc6\n{STATUS}\nSource: glibc\nVersion: 2.39-0ubuntu8\n\n\
             Package: python3-patched\n{STATUS}\nVersion: 1.0-1\n\n\
             Package: purged\nStatus: deinstall ok config-files\nVersion: 1\n"
        ),
        format!("var/lib/dpkg/info/python3-patched.list=/{site}/patched-1.0.dist-info/METADATA\n"),
        format!("var/lib/dpkg/info/python3-patched.md5sums={:032}  {site}/patched-1.0.dist-info/METADATA\n", 0),
        format!("{site}/patched-1.0.dist-info/METADATA=Name: patched\nVersion: 1.0\n"),
        "opt/lib/My_Lib-1.0.dist-info/METADATA=Name: My_Lib\nVersion: 1.0\nLicense-Expression: MIT\n".into(),
        r#"opt/node_modules/@acme/lib/package.json={"name": "@acme/lib", "version": "1.0.0"}"#.into(),
        r#"opt/node_modules/gone/package.json={"name": "gone", "version": "1.0.0"}"#.into(),
    ];
    let lower = lower.each_ref().map(String::as_str);
    let from = bases::serve(&project, &[&lower, &["opt/node_modules/.wh.gone="]], |_| {});
    project.define(&format!("image {{ {from} }}"));
    project
}

#[test]
fn each_kind_of_package_is_listed_with_its_source_and_licences() {
    let debs = [
        Deb::new("tool", "1:2+b1").field("Source", "suite (2)").field("Depends", "library"),
        Deb::new("library", "2").field("Source", "suite").file(
            "usr/share/doc/library/copyright",
            "Files: *\nLicense: GPL-2+ or MIT\n\nLicense: MIT\n Permission is granted\n",
        ),
    ];
    let (mut project, registry) =
        (cargo::serve(Project::with_mirror(&debs, "tool")), npm::Registry::start());
    registry.publish("@s/cli@1.0.0", json!({ "bin": "package.json", "license": "ISC" }), &[]);
    let integrity = registry.publish("dep@1.0.0", json!({ "license": { "type": "0BSD" } }), &[]);
    let entry = format!("dep@1.0.0: {{resolution: {{integrity: {integrity}}}}}");
    project.write("pnpm-lock.yaml", format!("lockfileVersion: '9.0'\npackages:\n  {entry}\n"));
    let manifest = "package = { name = 'a', version = '1.0.0', license = 'Zlib' }";
    let locked =
        cargo::publish(&project, "a", &Tar::default().file("a-1.0.0/Cargo.toml", manifest));
    project.write("Cargo.lock", locked);
    let inside = Conda::new("inside", "3").field("license", "BSD-3-Clause");
    let inside =
        inside.file("lib/b-3.dist-info/METADATA", "Name: b\nVersion: 3\nLicense: UNKNOWN\n");
    Conda::publish(&project.path("../served/channel"), &[inside]);
    project.set("ENVC_SOURCE_CONDA", format!("{}/channel", project.server.url));
    project.set("ENVC_SOURCE_NPM", registry.site.url());
    project.add_to_image(
        r#"conda inside; tool npm="@s/cli"; dependencies npm="pnpm-lock.yaml"; dependencies cargo="Cargo.lock""#,
    );
    let bill = project.sbom("");
    assert_eq!(
        listed(&bill),
        [
            "debian 13",
            "pkg:cargo/a@1.0.0 [Zlib]",
            "pkg:conda/inside@3 [BSD-3-Clause]",
            "pkg:deb/debian/library@2?arch=all&distro=debian-13&upstream=suite [GPL-2+] [MIT]",
            "pkg:deb/debian/tool@1:2%2Bb1?arch=all&distro=debian-13&upstream=suite%402 [GPL-2+] [MIT]",
            "pkg:npm/%40s/cli@1.0.0 [ISC]",
            "pkg:npm/dep@1.0.0 [0BSD]",
            "pkg:pypi/b@3",
        ]
    );
    let unhashed =
        bill["components"].as_array().unwrap().iter().filter(|it| it["hashes"].is_null());
    assert_eq!(Vec::from_iter(unhashed.map(|it| it["name"].clone())), ["debian", "b"]);
}

#[test]
fn a_base_is_listed_as_it_is_or_no_bill_is_given() {
    let project = on_a_base();
    assert_eq!(
        listed(&project.sbom("")),
        [
            "ubuntu 24.04",
            "pkg:deb/ubuntu/libc6@2.39-0ubuntu8?arch=amd64&distro=ubuntu-24.04&upstream=glibc",
            "pkg:deb/ubuntu/python3-patched@1.0-1?arch=amd64&distro=ubuntu-24.04",
            "pkg:npm/%40acme/lib@1.0.0",
            "pkg:pypi/my-lib@1.0 [MIT]",
        ]
    );
    let alpine = [
        "etc/os-release=ID=alpine\nVERSION_ID=3.22.1",
        "lib/apk/db/installed=P:libssl3\nV:3.5-r0\nL:Apache-2.0\no:openssl\n",
    ];
    bases::serve(&project, &[&alpine], |_| {});
    project.envc("lock --update").succeeds();
    let library =
        "pkg:apk/alpine/libssl3@3.5-r0?distro=alpine-3.22.1&upstream=openssl [Apache-2.0]";
    assert_eq!(listed(&project.sbom("")), ["alpine 3.22.1", library]);

    bases::serve(&project, &[&["var/lib/rpm/rpmdb.sqlite=1"]], |_| {});
    project.envc("lock --update").succeeds();
    project.envc("sbom").fails(2, &["cannot list the packages in /var/lib/rpm", "scan the image"]);
}

#[test]
fn provenance_names_the_commit_and_no_login_and_leaves_the_digest_alone() {
    let project = Project::tool();
    project.add_to_image(r#"copy "app" to="/opt/app""#);
    project.output("mkdir app; touch app/a app/b");
    let digest = project.build("--out ../out").digest;
    let source = || {
        project.build("--out ../out");
        let ran = project.shell("cat $(grep -l runDetails ../out/agent.oci/blobs/sha256/*)");
        assert!(!ran.stdout.contains("hunter2"));
        ran.json()["predicate"]["buildDefinition"]["externalParameters"]["source"].clone()
    };
    assert_eq!(source(), Value::Null);

    let script =
        "git init -q; git add .; git -c user.name=T -c user.email=t@envc.example commit -qm one
        git remote add first https://other.example/a; touch unrelated; git rev-parse HEAD";
    let commit = project.output(script);
    let with_password = "https://me:hunter2@git.example:8443/a/b.git?t=hunter2";
    for (remote, public) in [
        (with_password, json!("https://git.example:8443/a/b.git")),
        ("hunter2@git.example:a/b.git", json!("ssh://git.example/a/b.git")),
        ("https://hunter2/x@git.example/a", Value::Null),
        ("ext::ssh hunter2", Value::Null),
        ("/home/hunter2/a", Value::Null),
    ] {
        project.output(&format!("git config remote.origin.url '{remote}'"));
        let source = source();
        assert_eq!((&source["repository"], &source["commit"]), (&public, &json!(commit.trim())));
        assert_eq!(source["path"], "envc.kdl");
        assert_eq!(source["uncommittedChanges"], false);
    }
    assert_eq!(project.build("").digest, digest);
    for edit in ["echo >> envc.kdl", "echo >> app/a", "rm app/b", "touch app/c"] {
        project.output(&format!("git checkout -q .; {edit}"));
        assert_eq!(source()["uncommittedChanges"], true, "{edit}");
    }
}

/// `scan` gives the advisories and packages that match `image.tar`, or else `bill.json`.
fn assert_same_matches(
    prepare: impl Fn(&Project),
    scan: impl Fn(&Project, bool) -> BTreeSet<String>,
) {
    let (mut debian, mut base) = (Project::on_system(BARE_SYSTEM), on_a_base());
    let in_debian = ["0001 libc6", "0001 libc-bin", "0002 bsdutils", "0005 bash"];
    let in_base = ["0006 libc6", "0007 @acme/lib", "0008 my-lib"];
    for (project, expected, absent) in [
        (&mut debian, &in_debian[..], ["0003", "0004", "0006"]),
        (&mut base, &in_base[..], ["0001", "0005", "0009"]),
    ] {
        project.output(
            "$ENVC sbom > bill.json; $ENVC build --target archive --out .; mv agent.tar image.tar",
        );
        let outside = fence(project);
        prepare(project);
        let (of_image, of_bill) = (scan(project, true), scan(project, false));
        assert_eq!(of_bill, of_image);
        assert!(expected.iter().all(|it| of_bill.contains(*it)), "{of_bill:?}");
        assert!(!of_bill.iter().any(|it| absent.contains(&&it[..4])), "{of_bill:?}");
        assert_eq!(outside.connections(), 0);
    }
}

fn matched(id: &Value, package: &Value) -> String {
    let package = package.as_str().unwrap().to_lowercase().replace('_', "-");
    format!("{} {package}", id.as_str().unwrap().trim_start_matches("CVE-2026-"))
}

#[test]
#[ignore = "needs trivy and the Debian archive"]
fn trivy_agrees_on_the_image_and_its_bill() {
    let prepare = |project: &Project| {
        project.write("../trivy/db/trivy.db", Advisory::for_trivy(ADVISORIES));
        let dates = json!({ "Version": 2, "NextUpdate": "2999-01-01T00:00:00Z", "UpdatedAt": "2026-01-01T00:00:00Z", "DownloadedAt": "2026-01-01T00:00:00Z" });
        project.write("../trivy/db/metadata.json", dates.to_string());
    };
    assert_same_matches(prepare, |project, is_image| {
        let what = if is_image { "image --input image.tar" } else { "sbom bill.json" };
        let flags = "--cache-dir ../trivy --skip-db-update --skip-java-db-update --offline-scan \
                     --skip-version-check --disable-telemetry --scanners vuln --format json";
        let report = project.shell(&format!("trivy {what} {flags}")).succeeds().json();
        let results = report["Results"].as_array().into_iter().flatten();
        let found = results.filter_map(|result| result["Vulnerabilities"].as_array()).flatten();
        found.map(|each| matched(&each["VulnerabilityID"], &each["PkgName"])).collect()
    });
}

#[test]
#[ignore = "needs grype, sqlite3 and the Debian archive"]
fn grype_agrees_on_the_image_and_its_bill() {
    let prepare = |project: &Project| {
        let settings = "check-for-app-update: false\n\
            db: { cache-dir: ../grype, auto-update: false, validate-age: false, validate-by-hash-on-start: false }";
        project.write(".grype.yaml", settings);
        project.write("../advisories.sql", Advisory::for_grype(ADVISORIES));
        let script = "sqlite3 vulnerability.db \"create table db_metadata (build_timestamp datetime, model, revision, addition);
                insert into db_metadata values ('2026-01-01 00:00:00+00:00', 6, 1, 0)\"
            grype db import vulnerability.db; sqlite3 -bail ../grype/6/vulnerability.db < ../advisories.sql";
        project.output(script);
    };
    assert_same_matches(prepare, |project, is_image| {
        let what = if is_image { "docker-archive:image.tar" } else { "sbom:bill.json" };
        let report = project.shell(&format!("grype {what} -o json")).succeeds().json();
        let found = report["matches"].as_array().unwrap().iter();
        found.map(|each| matched(&each["vulnerability"]["id"], &each["artifact"]["name"])).collect()
    });
}
