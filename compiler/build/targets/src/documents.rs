//! An image's bill of materials and its provenance. They have no time, serial number or address of
//! a package source, so one commit always gives the same.

use envc_error::{Context, Result};
use envc_image::Component;
use envc_oci::{Descriptor, Manifest, media};
use envc_store::{Digest, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::inventory::{self, Inventory};
use crate::sbom::{self, Line};
use crate::stored::is_whole;
use crate::{BUILDER, Image};

const RECORD_KIND: &str = "documents";
const CYCLONEDX: &str = "application/vnd.cyclonedx+json";
const BILL: &str = "https://cyclonedx.org/bom";
const PROVENANCE: &str = "https://slsa.dev/provenance/v1";
/// The annotation of a bill that lacks the packages in this database.
const UNREAD: &str = "envc.sbom.unread";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The checkout that an image was built from. It is no part of the image.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// With no login. Absent if the checkout has no remote on a server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    pub commit: String,
    /// The definition, from the repository's root.
    pub path: String,
    /// Whether a file that the build read differs from the commit's.
    pub uncommitted_changes: bool,
}

/// One of an image's referrers, as an attestation has it.
pub struct Document {
    pub predicate_type: &'static str,
    pub predicate: Value,
    /// A database of packages that a bill lacks, since envc cannot read it.
    pub unread: Option<String>,
}

impl Document {
    pub fn read(referrer: &Descriptor, store: &Store) -> Result<Self> {
        let mut bytes = Vec::new();
        for layer in Manifest::read(store, referrer.blob())?.layers {
            store.copy_verified(layer.blob(), &mut bytes)?;
        }
        let content = serde_json::from_slice::<Value>(&bytes);
        let mut content = content.could_not("read the image's documents")?;
        let (predicate_type, predicate) = match Self::is_bill(referrer) {
            true => (BILL, content),
            false => (PROVENANCE, content["predicate"].take()),
        };
        Ok(Self { predicate_type, predicate, unread: referrer.annotations.get(UNREAD).cloned() })
    }

    pub fn is_bill(referrer: &Descriptor) -> bool {
        referrer.artifact_type.as_deref() == Some(CYCLONEDX)
    }
}

impl Image {
    /// Puts them in the store, as referrers of the manifest.
    pub fn documents(&self, store: &Store) -> Result<Vec<Descriptor>> {
        self.documents_with(&[], || Ok(Vec::new()), store)
    }

    /// With packages that are in no layer. `describe` gives their lines, if those are needed.
    pub(crate) fn documents_with(
        &self,
        more: &[Component],
        describe: impl FnOnce() -> Result<Vec<Line>>,
        store: &Store,
    ) -> Result<Vec<Descriptor>> {
        let key = Digest::of(json!((VERSION, inventory::REVISION, self, more)).to_string());
        let known = store.record::<Vec<Descriptor>>(RECORD_KIND, key);
        if let Some(known) = known.filter(|known| known.iter().all(|it| is_whole(it, store))) {
            return Ok(known);
        }
        let (inventory, more) = (Inventory::of(&self.rootfs.layers, store)?, describe()?);
        let put = |kind: &str, content: Value, annotations: &[(&str, &str)]| {
            Manifest::referrer(store, &self.descriptor(), kind, &content.to_string(), annotations)
        };
        let (provenance, unread) = (self.provenance(&more), inventory.unread.as_deref());
        let unread = Vec::from_iter(unread.map(|path| (UNREAD, path)));
        let made = vec![
            put(CYCLONEDX, sbom::cyclonedx(self, &inventory, more), &unread)?,
            put(media::IN_TOTO, provenance, &[("in-toto.io/predicate-type", PROVENANCE)])?,
        ];
        store.put_record(RECORD_KIND, key, &made).map(|()| made)
    }

    fn provenance(&self, more: &[Line]) -> Value {
        let release = self.settings.release();
        let locked = self.rootfs.contents.iter().map(|each| Line::locked(each, release.as_ref()));
        let locked = Vec::from_iter(locked);
        let dependency = |line: &Line| json!({ "digest": { "sha256": line.hash.map(|hash| hash.hex()) }, "uri": line.purl() });
        let mut dependencies = Vec::from_iter(locked.iter().chain(more).map(dependency));
        let mut parameters = json!({
            "environment": self.settings.name,
            "inputs": self.inputs,
            "platform": format!("linux/{}", self.settings.architecture),
        });
        if let Some(origin) = &self.origin {
            parameters["source"] = json!(origin);
            let mut checkout = json!({ "digest": { "gitCommit": origin.commit } });
            if let Some(repository) = &origin.repository {
                checkout["uri"] = format!("git+{repository}").into();
            }
            dependencies.insert(0, checkout);
        }
        json!({
            "_type": "https://in-toto.io/Statement/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": "urn:envc:build:1",
                    "externalParameters": parameters,
                    "internalParameters": { "hermetic": self.rootfs.hermetic },
                    "resolvedDependencies": dependencies,
                },
                "runDetails": { "builder": { "id": BUILDER, "version": { "envc": VERSION } } },
            },
            "predicateType": PROVENANCE,
            "subject": [{ "digest": { "sha256": self.manifest.digest.hex() }, "name": self.settings.name }],
        })
    }
}
