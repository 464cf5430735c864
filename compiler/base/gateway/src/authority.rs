//! The task's certificate authority. Its key exists only in this process's memory.

use std::sync::Arc;

use envc_error::{Error, Result};
use envc_schema::model::Host;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::elliptic_curve::rand_core::OsRng;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;

pub(crate) struct Authority {
    issuer: Issuer<'static, AuthorityKey>,
    pem: String,
}

/// This avoids aws-lc, whose first random number would delay each task by tens of milliseconds.
struct AuthorityKey {
    private: SigningKey,
    public: Box<[u8]>,
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "envc task authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = AuthorityKey::generate();
        let pem = params.self_signed(&key).map_err(failed)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), pem })
    }

    pub(crate) fn pem(&self) -> &str {
        &self.pem
    }

    /// Made anew for each connection: that is cheap, and the guest could fill a cache.
    ///
    /// The serial number comes from the new key, so no two are alike. The validity is rcgen's wide
    /// default: clients limit it only under public authorities, and a guest's clock may be wrong.
    pub(crate) fn config_for(
        &self,
        host: &Host,
        protocols: Vec<Vec<u8>>,
    ) -> Result<Arc<ServerConfig>> {
        let mut params = CertificateParams::new([host.to_string()]).map_err(failed)?;
        params.distinguished_name.push(DnType::CommonName, "envc gateway");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict verification wants it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        let chain = vec![params.signed_by(&key, &self.issuer).map_err(failed)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .map_err(failed)?;
        config.alpn_protocols = protocols;
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}

impl AuthorityKey {
    fn generate() -> Self {
        let private = SigningKey::random(&mut OsRng);
        Self { public: private.verifying_key().to_encoded_point(false).to_bytes(), private }
    }
}

impl rcgen::PublicKeyData for AuthorityKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for AuthorityKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: DerSignature = self.private.sign(message);
        Ok(signature.as_bytes().into())
    }
}

fn failed(cause: impl std::error::Error) -> Error {
    Error::outside(format!("could not make a certificate: {cause}"))
}
