//! An image's bill of materials and its provenance. Like the image, they depend only on its
//! inputs, so they have no time, serial number or source address.

use envc_error::Result;
use envc_image::Component;
use envc_registry::{Descriptor, Manifest, media, tree};
use envc_store::{Digest, Store};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Image, Settings};

const RECORD_KIND: &str = "documents";
const CYCLONEDX: &str = "application/vnd.cyclonedx+json";
const PROVENANCE: &str = "https://slsa.dev/provenance/v1";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const IN_PURL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');

impl Image {
    /// Puts them in the store, as referrers of the manifest.
    pub fn documents(&self, store: &Store) -> Result<Vec<Descriptor>> {
        let key = Digest::of(serde_json::to_vec(self).unwrap_or_default());
        let is_whole = |root: &Descriptor| {
            let parts = tree(root, |blob| Manifest::read(store, blob));
            parts.is_ok_and(|parts| parts.iter().all(|part| store.has(part.blob())))
        };
        let known = store.record::<Vec<Descriptor>>(RECORD_KIND, key);
        if let Some(known) = known.filter(|known| known.iter().all(is_whole)) {
            return Ok(known);
        }
        let put = |kind, content: Value, annotations| {
            Manifest::referrer(store, &self.descriptor(), kind, &content.to_string(), annotations)
        };
        let made = vec![
            put(CYCLONEDX, self.bill(), &[])?,
            put(media::IN_TOTO, self.provenance(), &[("in-toto.io/predicate-type", PROVENANCE)])?,
        ];
        store.put_record(RECORD_KIND, key, &made).map(|()| made)
    }

    fn bill(&self) -> Value {
        let component = |component: &Component| {
            let kind = match &*component.kind {
                "oci" => "container",
                "generic" => "application",
                _ => "library",
            };
            json!({
                "hashes": [{ "alg": "SHA-256", "content": component.hash.hex() }],
                "name": name_of(component),
                "purl": purl(component, &self.settings),
                "type": kind,
                "version": component.version,
            })
        };
        json!({
            "bomFormat": "CycloneDX",
            "components": Vec::from_iter(self.rootfs.contents.iter().map(component)),
            "metadata": {
                "component": { "name": self.settings.name, "type": "container", "version": self.manifest.digest },
                "tools": { "components": [{ "name": "envc", "type": "application", "version": VERSION }] },
            },
            "specVersion": "1.5",
            "version": 1,
        })
    }

    fn provenance(&self) -> Value {
        let dependency = |component: &Component| json!({ "digest": { "sha256": component.hash.hex() }, "uri": purl(component, &self.settings) });
        json!({
            "_type": "https://in-toto.io/Statement/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": "urn:envc:build:1",
                    "externalParameters": {
                        "environment": self.settings.name,
                        "inputs": self.inputs,
                        "platform": format!("linux/{}", self.settings.architecture),
                    },
                    "internalParameters": { "hermetic": self.rootfs.hermetic },
                    "resolvedDependencies": Vec::from_iter(self.rootfs.contents.iter().map(dependency)),
                },
                "runDetails": { "builder": { "id": "urn:envc", "version": { "envc": VERSION } } },
            },
            "predicateType": PROVENANCE,
            "subject": [{ "digest": { "sha256": self.manifest.digest.hex() }, "name": self.settings.name }],
        })
    }
}

/// A base image is named without its registry.
fn name_of(Component { kind, name, .. }: &Component) -> &str {
    if kind != "oci" {
        return name;
    }
    let last = name.rsplit('/').next().unwrap_or_default();
    last.split([':', '@']).next().unwrap_or_default()
}

fn purl(component: &Component, settings: &Settings) -> String {
    let Component { kind, version, hash, .. } = component;
    let encode = |text: &str| utf8_percent_encode(text, IN_PURL).to_string();
    let name = name_of(component);
    let (name, qualifier) = match (&**kind, &settings.distribution) {
        ("deb", Some((vendor, suite))) => {
            (format!("{vendor}/{}", encode(name)), format!("?distro={}", encode(suite)))
        }
        ("npm", _) => (Vec::from_iter(name.split('/').map(encode)).join("/"), String::new()),
        ("pypi", _) => (encode(&name.to_lowercase().replace('_', "-")), String::new()),
        ("generic", _) => {
            let last = name.rsplit('/').find(|part| !part.is_empty());
            (encode(last.unwrap_or("download")), format!("?checksum={hash}"))
        }
        _ => (encode(name), String::new()),
    };
    let at = if version.is_empty() { "" } else { "@" };
    format!("pkg:{kind}/{name}{at}{}{qualifier}", encode(version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_urls_are_encoded_and_name_no_registry() {
        let settings = Settings {
            distribution: Some(("debian".into(), "trixie".into())),
            ..Settings::default()
        };
        let hash = Digest::of("");
        for (kind, name, version, expected) in [
            ("deb", "g++", "4:14+b1", "pkg:deb/debian/g%2B%2B@4:14%2Bb1?distro=trixie"),
            ("npm", "@acme/tool", "1.0.0", "pkg:npm/%40acme/tool@1.0.0"),
            ("pypi", "Typing_Extensions", "4", "pkg:pypi/typing-extensions@4"),
            ("oci", "r.example:5000/a/base:1", "sha256:00", "pkg:oci/base@sha256:00"),
            ("generic", "/opt/a?b/", "", &format!("pkg:generic/a%3Fb?checksum={hash}")),
        ] {
            let component =
                Component { kind: kind.into(), name: name.into(), version: version.into(), hash };
            assert_eq!(purl(&component, &settings), expected);
        }
    }
}
