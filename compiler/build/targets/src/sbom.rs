//! The bill of materials, in CycloneDX, with what Trivy and Grype need to match it.
//!
//! Both find a distribution's advisories by its release and by each package's source. Grype reads
//! those from the package URL, and Trivy from an operating-system component and from properties.

use std::collections::BTreeMap;

use envc_image::Component;
use envc_packages::InstalledPackage;
use envc_store::Digest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::Image;
use crate::inventory::{Inventory, Release};

const IN_PURL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
const IMAGE: &str = "image";
const SYSTEM: &str = "operating-system";

/// One package, and the hash of the file that it came from if a lock has that.
pub(crate) struct Line {
    pub package: InstalledPackage,
    pub hash: Option<Digest>,
    /// Whose package it is.
    pub release: Option<Release>,
}

impl Line {
    pub(crate) fn locked(component: &Component, release: Option<&Release>) -> Self {
        let Component { kind, name, version, hash } = component;
        // A base image is named without its registry.
        let last = name.rsplit('/').next().and_then(|last| last.split([':', '@']).next());
        let name = last.filter(|_| kind == "oci").unwrap_or(name);
        let package = InstalledPackage::new(kind, name, version, []);
        Self { package, hash: Some(*hash), release: release.cloned() }
    }

    pub(crate) fn purl(&self) -> String {
        let InstalledPackage { kind, name, version, architecture, source, .. } = &self.package;
        let encode = |text: &str| utf8_percent_encode(text, IN_PURL).to_string();
        let mut qualifiers =
            Vec::from_iter(architecture.iter().map(|it| format!("arch={}", encode(it))));
        let path = match (&**kind, &self.release) {
            ("deb" | "apk", Some(Release { id, version })) => {
                qualifiers.push(format!("distro={}-{}", encode(id), encode(version)));
                format!("{}/{}", encode(id), encode(name))
            }
            ("generic", _) => {
                qualifiers.extend(self.hash.map(|hash| format!("checksum={hash}")));
                encode(name.rsplit('/').find(|part| !part.is_empty()).unwrap_or("download"))
            }
            _ if let Some(ecosystem) = envc_ecosystems::with_purl_type(kind) => {
                Vec::from_iter(ecosystem.purl_name(name).iter().map(|part| encode(part))).join("/")
            }
            _ => encode(name),
        };
        let upstream = match source {
            Some((source, built)) if built != version => Some(format!("{source}@{built}")),
            Some((source, _)) if source != name => Some(source.clone()),
            _ => None,
        };
        qualifiers.extend(upstream.map(|text| format!("upstream={}", encode(&text))));
        let at = if version.is_empty() { "" } else { "@" };
        let mark = if qualifiers.is_empty() { "" } else { "?" };
        format!("pkg:{kind}/{path}{at}{}{mark}{}", encode(version), qualifiers.join("&"))
    }

    fn component(&self, purl: &str) -> Value {
        let InstalledPackage { kind, name, version, source, licences, .. } = &self.package;
        let kind = match &**kind {
            "oci" => "container",
            "generic" => "application",
            _ => "library",
        };
        let mut component = json!({ "bom-ref": purl, "name": name, "purl": purl, "type": kind, "version": version });
        if let Some(hash) = self.hash {
            component["hashes"] = json!([{ "alg": "SHA-256", "content": hash.hex() }]);
        }
        if !licences.is_empty() {
            // An `id` would have to be on SPDX's list, and packages write what they like.
            let licence = |name| json!({ "license": { "name": name } });
            component["licenses"] = licences.iter().map(licence).collect();
        }
        if let Some((name, version)) = source {
            component["properties"] = json!([
                { "name": "aquasecurity:trivy:SrcName", "value": name },
                { "name": "aquasecurity:trivy:SrcVersion", "value": version },
            ]);
        }
        component
    }
}

/// `more` are packages that are in no layer.
pub(crate) fn cyclonedx(image: &Image, inventory: &Inventory, more: Vec<Line>) -> Value {
    let release = inventory.release.clone().or_else(|| image.settings.release());
    let all = lines(image, inventory, release.as_ref()).into_iter().chain(more);
    let all = BTreeMap::from_iter(all.map(|line| (line.purl(), line)));
    let mut components = Vec::from_iter(all.iter().map(|(purl, line)| line.component(purl)));

    let (of_system, mut of_image): (Vec<&str>, Vec<&str>) = (all.keys().map(String::as_str))
        .partition(|purl| release.is_some() && all[*purl].package.source.is_some());
    let mut dependencies = Vec::new();
    if let Some(Release { id, version }) = &release {
        let system = json!({ "bom-ref": SYSTEM, "name": id, "type": SYSTEM, "version": version });
        components.insert(0, system);
        dependencies.push(json!({ "dependsOn": of_system, "ref": SYSTEM }));
        of_image.insert(0, SYSTEM);
    }
    dependencies.insert(0, json!({ "dependsOn": of_image, "ref": IMAGE }));
    let mut bill = json!({
        "bomFormat": "CycloneDX",
        "components": components,
        "dependencies": dependencies,
        "metadata": {
            "component": { "bom-ref": IMAGE, "name": image.settings.name, "type": "container", "version": image.manifest.digest },
            "tools": { "components": [{ "name": "envc", "type": "application", "version": env!("CARGO_PKG_VERSION") }] },
        },
        "specVersion": "1.5",
        "version": 1,
    });
    if inventory.unread.is_some() {
        bill["compositions"] = json!([{ "aggregate": "incomplete", "assemblies": [IMAGE] }]);
    }
    bill
}

/// What was found, with the lock's hashes, and what only the lock knows of.
fn lines(image: &Image, inventory: &Inventory, release: Option<&Release>) -> Vec<Line> {
    let key = |InstalledPackage { kind, name, version, .. }: &InstalledPackage| {
        let canonical = envc_ecosystems::with_purl_type(kind).map(|it| it.canonical_name(name));
        format!("{kind} {} {version}", canonical.as_ref().unwrap_or(name))
    };
    let locked = Vec::from_iter(image.rootfs.contents.iter().map(|it| Line::locked(it, release)));
    let hashes = BTreeMap::from_iter(locked.iter().map(|line| (key(&line.package), line.hash)));
    let found = BTreeMap::from_iter(inventory.packages.iter().map(|it| (key(it), it)));
    // A step may have removed or upgraded a locked deb, and dpkg's database then has the last word.
    let has_database = found.values().any(|package| package.kind == "deb");
    let is_unseen = |line: &Line| {
        !(found.contains_key(&key(&line.package)) || (has_database && line.package.kind == "deb"))
    };
    let line = |package: &InstalledPackage| Line {
        package: package.clone(),
        hash: hashes.get(&key(package)).copied().flatten(),
        release: release.cloned(),
    };
    inventory.packages.iter().map(line).chain(locked.into_iter().filter(is_unseen)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_urls_are_encoded_and_name_no_registry() {
        let (release, hash) =
            (Release { id: "debian".into(), version: "13".into() }, Digest::of(""));
        for (kind, name, version, expected) in [
            ("deb", "g++", "4:14+b1", "pkg:deb/debian/g%2B%2B@4:14%2Bb1?distro=debian-13"),
            ("npm", "@acme/tool", "1.0.0", "pkg:npm/%40acme/tool@1.0.0"),
            ("pypi", "Typing_Extensions", "4", "pkg:pypi/typing-extensions@4"),
            ("oci", "r.example:5000/a/base:1", "sha256:00", "pkg:oci/base@sha256:00"),
            ("generic", "/opt/a?b/", "", &format!("pkg:generic/a%3Fb?checksum={hash}")),
        ] {
            let component = Component::new(kind, name, version, hash);
            assert_eq!(Line::locked(&component, Some(&release)).purl(), expected);
        }
    }
}
