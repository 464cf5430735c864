//! OpenPGP checks. The `pgp` crate does the mathematics; which key may sign is decided here.

use jiff::Timestamp;
use pgp::composed::{
    CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey,
};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::{KeyDetails, Tag};

#[derive(Clone, Default)]
pub struct Keyring {
    keys: Vec<SignedPublicKey>,
}

/// Why a document is not trusted. It completes "the index …".
pub(crate) type Distrust = String;

impl Keyring {
    /// Reads public keys, armoured or binary. `None` if there is none.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
        let keys: Vec<_> = match str::from_utf8(bytes) {
            Ok(text) => {
                let blocks = text.match_indices(BEGIN).map(|(start, _)| &text[start..]);
                let blocks = blocks.filter_map(|text| SignedPublicKey::from_string_many(text).ok());
                blocks.flat_map(|(keys, _)| keys.map_while(Result::ok)).collect()
            }
            Err(_) => SignedPublicKey::from_bytes_many(bytes).ok()?.map_while(Result::ok).collect(),
        };
        (!keys.is_empty()).then_some(Self { keys })
    }

    /// Adds those of `other`'s keys whose fingerprint is pinned.
    pub(crate) fn add_pinned(&mut self, other: Self, pinned: &[&str]) {
        for key in other.keys {
            let known = self.keys.iter().any(|known| known.fingerprint() == key.fingerprint());
            if !known && pinned.contains(&fingerprint(&key).as_str()) {
                self.keys.push(key);
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn identity(&self) -> String {
        let fingerprints: std::collections::BTreeSet<_> =
            self.keys.iter().map(fingerprint).collect();
        Vec::from_iter(fingerprints).join(",")
    }

    /// Returns exactly the text that was signed.
    pub(crate) fn verify_inline(
        &self,
        document: &[u8],
        now: Timestamp,
    ) -> Result<String, Distrust> {
        let (message, _) = CleartextSignedMessage::from_armor(document).map_err(|_| UNSIGNED)?;
        let text = message.signed_text();
        self.verify(message.signatures(), text.as_bytes(), now).map(|()| text)
    }

    pub(crate) fn verify_detached(
        &self,
        document: &[u8],
        signatures: &[u8],
        now: Timestamp,
    ) -> Result<String, Distrust> {
        let (signatures, _) =
            DetachedSignature::from_reader_many(signatures).map_err(|_| UNSIGNED)?;
        let signatures: Vec<_> = signatures.map_while(Result::ok).map(|s| s.signature).collect();
        self.verify(&signatures, document, now)?;
        Ok(String::from_utf8_lossy(document).into_owned())
    }

    /// One good signature is enough, as for apt.
    fn verify(
        &self,
        signatures: &[Signature],
        data: &[u8],
        now: Timestamp,
    ) -> Result<(), Distrust> {
        let mut distrust = None;
        for signature in signatures {
            for key in &self.keys {
                let subkeys = key.public_subkeys.iter();
                let subkey = subkeys.clone().find(|sub| signature.verify(&sub.key, data).is_ok());
                if subkey.is_some() || signature.verify(&key.primary_key, data).is_ok() {
                    match may_sign(key, subkey, signature, now) {
                        Ok(()) => return Ok(()),
                        Err(why) => {
                            distrust = Some(format!("is signed by {}, {why}", fingerprint(key)));
                        }
                    }
                } else if names(signature, key) || subkeys.clone().any(|s| names(signature, s)) {
                    distrust.get_or_insert_with(|| "does not match its signature".into());
                }
            }
        }
        Err(distrust.unwrap_or_else(|| {
            let issuers = signatures.iter().flat_map(Signature::issuer_fingerprint);
            let issuers: Vec<_> = issuers.map(|issuer| format!(" {issuer:X}")).collect();
            let named = if issuers.is_empty() { "" } else { ", but by" };
            format!("is not signed by a trusted key{named}{}", issuers.join(","))
        }))
    }
}

const UNSIGNED: &str = "has no signature that can be read";

fn fingerprint(key: &SignedPublicKey) -> String {
    format!("{:X}", key.fingerprint())
}

fn names(signature: &Signature, key: &impl KeyDetails) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn may_sign(
    key: &SignedPublicKey,
    subkey: Option<&SignedPublicSubKey>,
    signature: &Signature,
    now: Timestamp,
) -> Result<(), &'static str> {
    use HashAlgorithm::{Sha3_256, Sha3_512, Sha224, Sha256, Sha384, Sha512};
    if !matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text)) {
        return Err("but not as a document");
    }
    let hash = signature.hash_alg();
    if !matches!(hash, Some(Sha224 | Sha256 | Sha384 | Sha512 | Sha3_256 | Sha3_512)) {
        return Err("but with a broken hash function");
    }
    let lifetime = signature.signature_expiration_time().and_then(|time| time.as_secs());
    if signature.created().is_some_and(|made| has_passed(made, lifetime, now)) {
        return Err("but the signature has expired");
    }

    let primary = &key.primary_key;
    if key.details.revocation_signatures.iter().any(|s| s.verify_key(primary).is_ok()) {
        return Err("which is revoked");
    }
    let own = newest_self_signature(key).ok_or("which has no valid self-signature")?;
    check_expiry(primary, own, now)?;
    let Some(subkey) = subkey else {
        // Old keys state no flags, and may then do anything.
        let flags = own.key_flags();
        return if flags.sign() || !flags.certify() { Ok(()) } else { Err("which may not sign") };
    };

    let genuine = |s: &&Signature| s.verify_subkey_binding(primary, &subkey.key).is_ok();
    let (bindings, revocations): (Vec<_>, Vec<_>) = (subkey.signatures.iter().filter(genuine))
        .partition(|s| s.typ() == Some(SignatureType::SubkeyBinding));
    if !revocations.is_empty() {
        return Err("with a revoked subkey");
    }
    let binding = bindings.into_iter().max_by_key(|s| s.created()).filter(|binding| {
        let consent = binding.embedded_signature();
        binding.key_flags().sign()
            && consent.is_some_and(|s| s.verify_primary_key_binding(&subkey.key, primary).is_ok())
    });
    check_expiry(&subkey.key, binding.ok_or("with a subkey that is not bound to it")?, now)
}

/// The one on a user id if there is any: Debian's direct signatures only name revokers.
fn newest_self_signature(key: &SignedPublicKey) -> Option<&Signature> {
    let primary = &key.primary_key;
    let on_users = key.details.users.iter().flat_map(|user| {
        user.signatures.iter().filter(|s| {
            s.typ() != Some(SignatureType::CertRevocation)
                && names(s, primary)
                && s.verify_certification(primary, Tag::UserId, &user.id).is_ok()
        })
    });
    let direct = key.details.direct_signatures.iter().filter(|s| s.verify_key(primary).is_ok());
    on_users.max_by_key(|s| s.created()).or_else(|| direct.max_by_key(|s| s.created()))
}

fn check_expiry(
    key: &impl KeyDetails,
    own: &Signature,
    now: Timestamp,
) -> Result<(), &'static str> {
    let lifetime = own.key_expiration_time().and_then(|time| time.as_secs());
    if has_passed(key.created_at(), lifetime, now) { Err("which has expired") } else { Ok(()) }
}

fn has_passed(start: pgp::types::Timestamp, lifetime: Option<u32>, now: Timestamp) -> bool {
    lifetime
        .is_some_and(|seconds| i64::from(start.as_secs()) + i64::from(seconds) < now.as_second())
}
