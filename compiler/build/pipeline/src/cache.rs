//! `cache`: a signed image from a registry, in place of a build.

use envc_driver::Failure;
use envc_error::{Error, Result};
use envc_image::Rootfs;
use envc_oci::{Access, Client, Descriptor, PublicKey, Reference};
use envc_reporter::waiting_for;
use envc_schema::model::{Cache, Environment};
use envc_schema::{Problem, Spanned};
use envc_store::Digest;
use envc_targets::{Image, Settings};
use serde_json::{Value, json};

use crate::Builder;

const RECORD_KIND: &str = "pulled";

pub(crate) fn tag(inputs: Digest) -> String {
    format!("envc-{}", inputs.hex())
}

/// What a signature says of an image.
pub(crate) fn claims(image: &Image, documents: &[Descriptor]) -> Value {
    json!({ "documents": documents, "inputs": image.inputs, "tree": image.rootfs })
}

impl Builder<'_> {
    /// The reference by digest of `image`, if the environment's cache has it. A digest needs no
    /// signature.
    pub fn in_cache(&self, environment: &Environment, image: &Image) -> Result<Option<String>> {
        let Some(cache) = environment.image.cache.as_ref().filter(|_| !self.settings.offline)
        else {
            return Ok(None);
        };
        let (reference, digest) = (Reference::parse(&cache.reference)?, image.manifest.digest);
        Ok(self
            .is_pushed(image, &reference)
            .then(|| format!("{}@{digest}", reference.repository())))
    }

    /// `None` means that the image must be built.
    pub(crate) fn pulled(
        &self,
        cache: &Spanned<Cache>,
        settings: &Settings,
        inputs: Digest,
    ) -> Result<Option<Rootfs>, Failure> {
        let keys = PublicKey::read_all(&[&cache.signer.absolute])
            .map_err(|error| Failure::at(error, Some(cache.signer.span)))?;
        // Kept apart from built trees and by signer, or one repository could plant an image for another.
        let signers = Vec::from_iter(keys.iter().map(|key| key.fingerprint().to_string()));
        let record = Digest::of(format!("{inputs} {}", signers.join(" ")));
        let known = self.store.record::<Rootfs>(RECORD_KIND, record);
        let known =
            known.filter(|rootfs| rootfs.layers.iter().all(|layer| self.store.has(layer.blob)));
        if known.is_some() || self.settings.offline {
            return Ok(known);
        }
        let pull = || {
            let Some(rootfs) = self.pull(cache, &keys, settings, inputs)? else { return Ok(None) };
            rootfs.warnings.iter().for_each(|text| self.reporter.warn(text));
            self.store.put_record(RECORD_KIND, record, &rootfs).map(|()| Some(rootfs))
        };
        pull().map_err(|mut error: Error| {
            let help = error.help.take().map(|help| help + "\n").unwrap_or_default();
            let error = error.help(help + "`envc build --no-cache` builds it here instead");
            Failure::at(error, Some(cache.span))
        })
    }

    fn pull(
        &self,
        cache: &Spanned<Cache>,
        keys: &[PublicKey],
        settings: &Settings,
        inputs: Digest,
    ) -> Result<Option<Rootfs>> {
        let reference = Reference::parse(&cache.reference)?;
        if reference.tag.is_some() || reference.digest.is_some() {
            return Err(Error::input("a cache is a repository, and envc chooses the tag")
                .help(format!("write \"{}\"", reference.repository())));
        }
        let repository =
            Client::new(self.store, &self.settings).repository(&reference, Access::Pull);
        let (name, at) = (&settings.name, repository.name());
        let top = match repository.tagged(&tag(inputs)) {
            Ok(Some(top)) => top,
            Ok(None) => {
                self.reporter
                    .status("Missed", &format!("{at} has no {name} for this definition and lock"));
                return Ok(None);
            }
            Err(Error { message, help, .. }) => {
                let problem =
                    Problem::at(cache.span, format!("building without the cache: {message}"));
                self.reporter.warning(&Problem { help, ..problem }, &self.selection.sources);
                return Ok(None);
            }
        };

        let refuse = |fault: &str| {
            Error::outside(format!("{at}@{} {fault}", top.digest))
                .help("push the image of this definition again, with --key")
        };
        let all = repository.signed_claims(top.digest, keys)?;
        let claims = all.into_iter().find(|claims| claims["inputs"] == inputs.to_string());
        let mut claims =
            claims.ok_or_else(|| refuse("was signed, but not for this definition and lock"))?;
        let rootfs: Rootfs = serde_json::from_value(claims["tree"].take())
            .map_err(|_| refuse("was signed by another version of envc"))?;
        let image = Image::new(settings.clone(), rootfs.clone(), inputs, self.store)?;
        if image.descriptor().digest != top.digest {
            return Err(refuse("is not the image that its signature describes"));
        }
        self.reporter
            .status("Pulling", &format!("{name} from {at}, signed by {}", cache.signer.path));
        waiting_for("the download from the cache", || repository.pull(&top))?;
        envc_image::check_layers(&rootfs.layers, self.store).map(|()| Some(rootfs))
    }
}
