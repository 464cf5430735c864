//! Signatures and attestations as cosign 3 stores them: a referrer that holds a Sigstore bundle, in which a DSSE
//! envelope holds an in-toto statement about the manifest. There is no transparency log.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use envc_error::{Error, Result};
use envc_store::Digest;
use serde_json::{Value, json};

use crate::{Descriptor, Manifest, PrivateKey, PublicKey, Repository, media};

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PREDICATE_TYPE: &str = "dev.sigstore.bundle.predicateType";
const SIGNATURE: &str = "https://sigstore.dev/cosign/sign/v1";

impl Repository<'_> {
    /// A referrer in the store that signs `subject` and `claims`, an object. `None` if the registry
    /// has such a signature already.
    pub fn sign(
        &self,
        subject: &Descriptor,
        claims: &Value,
        key: &PrivateKey,
    ) -> Result<Option<Descriptor>> {
        self.attest(subject, SIGNATURE, claims, key)
    }

    /// The same for a statement of any in-toto predicate type.
    pub fn attest(
        &self,
        subject: &Descriptor,
        kind: &str,
        claims: &Value,
        key: &PrivateKey,
    ) -> Result<Option<Descriptor>> {
        let public = key.public()?;
        let old = self.statements(subject.digest, kind, std::slice::from_ref(&public));
        if old.is_ok_and(|old| old.contains(claims)) {
            return Ok(None);
        }
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "predicate": claims,
            "predicateType": kind,
            "subject": [{ "annotations": {}, "digest": { "sha256": subject.digest.hex() } }],
        })
        .to_string();
        let signature = key.sign(&signed_form(statement.as_bytes()))?;
        let hint = BASE64_STANDARD.encode(public.fingerprint().bytes());
        let bundle = json!({
            "dsseEnvelope": {
                "payload": BASE64_STANDARD.encode(statement),
                "payloadType": media::IN_TOTO,
                "signatures": [{ "sig": BASE64_STANDARD.encode(signature) }],
            },
            "mediaType": BUNDLE,
            "verificationMaterial": { "publicKey": { "hint": hint } },
        });
        let annotations =
            [("dev.sigstore.bundle.content", "dsse-envelope"), (PREDICATE_TYPE, kind)];
        let content = bundle.to_string();
        // envc must be able to read a signature back.
        if kind == SIGNATURE {
            crate::manifest::check_small(self.store.put(content.as_bytes())?)?;
        }
        Manifest::referrer(self.store, subject, BUNDLE, &content, &annotations).map(Some)
    }

    /// The claims of each valid signature of `subject` by any of `keys`. There is at least one.
    pub fn signed_claims(&self, subject: Digest, keys: &[PublicKey]) -> Result<Vec<Value>> {
        self.statements(subject, SIGNATURE, keys)
    }

    /// Signs with `keys` each statement that one of `trusted` made about `top` or its platforms.
    /// The old signatures stay. Gives the number of new ones.
    pub fn countersign(
        &self,
        top: &Descriptor,
        trusted: &[PublicKey],
        keys: &[PrivateKey],
    ) -> Result<usize> {
        self.signed_claims(top.digest, trusted)?;
        let mut count = 0;
        for subject in self.manifest(top.blob())?.manifests.iter().chain([top]) {
            let mut kinds = BTreeSet::from([SIGNATURE.to_owned()]);
            for entry in self.referrers(subject.digest)? {
                kinds.extend(self.manifest(entry.blob())?.annotations.remove(PREDICATE_TYPE));
            }
            let mut added = Vec::new();
            for kind in &kinds {
                // What only other keys have said is not repeated.
                let (mut all, _, faults) = self.read_statements(subject.digest, kind, trusted)?;
                if all.is_empty() && !faults.is_empty() {
                    return Err(Error::outside("a signature cannot be read")
                        .details(faults)
                        .help("try again, or push the image with the new key"));
                }
                all.dedup();
                for (claims, key) in all.iter().flat_map(|it| keys.iter().map(move |key| (it, key)))
                {
                    added.extend(self.attest(subject, kind, claims, key)?);
                }
            }
            self.attach(subject.digest, &added)?;
            count += added.len();
        }
        Ok(count)
    }

    /// The valid claims, the number of bundles that were read, and why others could not be.
    fn read_statements(
        &self,
        subject: Digest,
        kind: &str,
        keys: &[PublicKey],
    ) -> Result<(Vec<Value>, usize, Vec<String>)> {
        let (mut valid, mut seen, mut faults) = (Vec::new(), 0, Vec::new());
        // Some clients list a referrer under the type of its configuration.
        let may_be_one = |entry: &Descriptor| {
            entry.artifact_type.as_deref().is_none_or(|kind| [BUNDLE, media::EMPTY].contains(&kind))
        };
        for entry in self.referrers(subject)?.into_iter().filter(may_be_one) {
            // One that is broken must not hide one that is sound.
            match self.bundle(&entry, kind) {
                Ok(None) => {}
                Ok(Some(bundle)) => {
                    seen += 1;
                    valid.extend(keys.iter().find_map(|key| claims(&bundle, subject, kind, key)));
                }
                Err(error) => faults.push(error.message),
            }
        }
        Ok((valid, seen, faults))
    }

    fn statements(&self, subject: Digest, kind: &str, keys: &[PublicKey]) -> Result<Vec<Value>> {
        let (valid, seen, faults) = self.read_statements(subject, kind, keys)?;
        if !valid.is_empty() {
            return Ok(valid);
        }
        let fault = match seen + faults.len() {
            0 => "has no signature",
            _ if keys.len() > 1 => "has no valid signature by any of these keys",
            _ => "has no valid signature by this key",
        };
        Err(Error::outside(format!("{}@{subject} {fault}", self.name()))
            .details(faults)
            .help("check the public key, or sign the image with `envc push --key`"))
    }

    fn bundle(&self, entry: &Descriptor, kind: &str) -> Result<Option<Vec<u8>>> {
        let Manifest { layers, annotations, .. } = self.manifest(entry.blob())?;
        let may_be_it = annotations.get(PREDICATE_TYPE).is_none_or(|own| own == kind);
        let bundle = layers.iter().find(|layer| may_be_it && layer.media_type == BUNDLE);
        bundle.map(|layer| self.small_blob(layer)).transpose()
    }
}

fn claims(bundle: &[u8], subject: Digest, kind: &str, key: &PublicKey) -> Option<Value> {
    let envelope = serde_json::from_slice::<Value>(bundle).ok()?.get_mut("dsseEnvelope")?.take();
    let binary = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
    let payload = binary(&envelope["payload"])?;
    let signature = binary(&envelope["signatures"][0]["sig"])?;
    key.verifies(&signed_form(&payload), &signature).then_some(())?;

    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let is_subject = |each: &Value| each["digest"]["sha256"] == subject.hex();
    let is_about = statement["subject"].as_array()?.iter().any(is_subject);
    (is_about && statement["predicateType"] == kind).then(|| statement["predicate"].clone())
}

/// DSSE's pre-authentication encoding.
fn signed_form(payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {} {} ", media::IN_TOTO.len(), media::IN_TOTO, payload.len());
    [head.as_bytes(), payload].concat()
}
