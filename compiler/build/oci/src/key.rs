//! P-256 keys in PEM files, as cosign and OpenSSL write them.

use std::path::Path;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, ParsedPublicKey,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use envc_error::{Error, Result};
use envc_schema::{Disk, Files};
use envc_store::Digest;
use serde_json::Value;

const LARGEST_FILE: usize = 64 << 10;
/// scrypt's N × r × p. cosign's is 2^19, and this takes 1 GiB.
const MOST_WORK: u64 = 1 << 23;
const MAKE_ONE: &str = "`cosign generate-key-pair` makes cosign.key and cosign.pub";

pub struct PrivateKey(EcdsaKeyPair);

/// In DER, as a SubjectPublicKeyInfo.
pub struct PublicKey(Vec<u8>);

impl PrivateKey {
    /// `password` is for cosign's encrypted files.
    pub fn read(path: &Path, password: Option<&[u8]>) -> Result<Self> {
        let wrong = |fault: &str| wrong(path, fault);
        let only = <[_; 1]>::try_from(blocks(path, "PRIVATE KEY")?);
        let [block] = only.map_err(|_| wrong("holds more than one private key"))?;
        let der = match block {
            (label, sealed) if label.contains("SIGSTORE") || label.contains("COSIGN") => {
                let sealed = Sealed::parse(&sealed).ok_or_else(|| wrong("is damaged"))?;
                let fault = password.map_or("has a password", |_| "has another password");
                let locked = || wrong(fault).help("set COSIGN_PASSWORD to it");
                sealed.open(password.unwrap_or_default()).ok_or_else(locked)?
            }
            (label, _) if label.contains("ENCRYPTED") => {
                return Err(wrong("is encrypted, and not by cosign")
                    .help("decrypt it, and give it to `cosign import-key-pair`"));
            }
            (_, der) => der,
        };
        let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, &der);
        pair.map(Self).map_err(|_| wrong("is not a P-256 key"))
    }

    pub fn public(&self) -> Result<PublicKey> {
        Ok(PublicKey(self.0.public_key().as_der().map_err(Error::outside)?.as_ref().into()))
    }

    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.sign(&SystemRandom::new(), message).map_err(Error::outside)?.as_ref().into())
    }
}

impl PublicKey {
    /// Every key of the files, each of which has at least one.
    pub fn read_all(files: &[impl AsRef<Path>]) -> Result<Vec<Self>> {
        let mut keys = Vec::new();
        for path in files {
            for (_, der) in blocks(path.as_ref(), "PUBLIC KEY")? {
                if ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &der).is_err() {
                    return Err(wrong(path.as_ref(), "is not a P-256 key"));
                }
                keys.push(Self(der));
            }
        }
        Ok(keys)
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.0);
        key.is_ok_and(|key| key.verify_sig(message, signature).is_ok())
    }
}

fn wrong(path: &Path, fault: &str) -> Error {
    Error::input(format!("{} {fault}", path.display())).help(MAKE_ONE)
}

/// The label and the content of each block whose label ends in `kind`. There is at least one.
fn blocks(path: &Path, kind: &str) -> Result<Vec<(String, Vec<u8>)>> {
    // A key that was given in place of its file's name must not be repeated.
    if path.to_string_lossy().contains("-----") {
        let error = Error::input("this is a key, not a file's name");
        return Err(error.help("save it, and name the file"));
    }
    let wrong = |fault: &str| wrong(path, fault);
    let bytes =
        Disk.read(path, LARGEST_FILE).map_err(|e| wrong(&format!("cannot be read: {e}")))?;
    let text = envc_schema::decode(&bytes).unwrap_or_default();
    let blocks = text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));
    let mut found = Vec::new();
    for (label, rest) in blocks.filter(|(label, _)| label.ends_with(kind)) {
        let body = rest.split_once("-----END").map(|(body, _)| body.split_whitespace());
        let der = body.and_then(|body| BASE64_STANDARD.decode(body.collect::<String>()).ok());
        found.push((label.to_owned(), der.ok_or_else(|| wrong("is damaged"))?));
    }
    if found.is_empty() {
        return Err(wrong(&format!("holds no {} in PEM", kind.to_ascii_lowercase())));
    }
    Ok(found)
}

/// A PKCS #8 key in a NaCl secretbox, whose key comes from scrypt.
struct Sealed {
    cost: scrypt::Params,
    salt: Vec<u8>,
    nonce: [u8; 24],
    content: Vec<u8>,
}

impl Sealed {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let json: Value = serde_json::from_slice(bytes).ok()?;
        let binary = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
        let number = |name| u32::try_from(json["kdf"]["params"][name].as_u64()?).ok();
        let (n, r, p) = (number("N")?, number("r")?, number("p")?);
        let work = (u64::from(n) * u64::from(r)).checked_mul(p.into())?;
        let is_known =
            json["kdf"]["name"] == "scrypt" && json["cipher"]["name"] == "nacl/secretbox";
        (is_known && n.is_power_of_two() && work <= MOST_WORK).then_some(())?;
        Some(Self {
            cost: scrypt::Params::new(n.ilog2() as u8, r, p, 32).ok()?,
            salt: binary(&json["kdf"]["salt"])?,
            nonce: binary(&json["cipher"]["nonce"])?.try_into().ok()?,
            content: binary(&json["ciphertext"])?,
        })
    }

    fn open(&self, password: &[u8]) -> Option<Vec<u8>> {
        let mut key = [0; 32];
        scrypt::scrypt(password, &self.salt, &self.cost, &mut key).ok()?;
        XSalsa20Poly1305::new(&key.into()).decrypt(&self.nonce.into(), &*self.content).ok()
    }
}
