//! `envc push`.

use envc_driver::Failure;
use envc_error::Result;
use envc_oci::{Access, Client, Descriptor, PrivateKey, Pushed, Reference, Repository};
use envc_reporter::{Reporter, waiting_for};
use envc_store::Store;
use envc_targets::{Document, Form, Image, Images, StoredImage};
use serde_json::{Value, json};

use crate::building::Described;
use crate::{ArtifactInfo, ArtifactKind, Builder, Location, artifacts, cache};

/// Sends to one repository. Each of `keys` signs what it sends.
pub struct Pusher<'a> {
    repository: Repository<'a>,
    keys: &'a [PrivateKey],
    store: &'a Store,
    reporter: &'a dyn Reporter,
}

impl Builder<'_> {
    pub fn pusher<'p>(&'p self, reference: &Reference, keys: &'p [PrivateKey]) -> Pusher<'p> {
        let Self { store, reporter, .. } = *self;
        let repository = Client::new(store, &self.settings).repository(reference, Access::Push);
        Pusher { repository, keys, store, reporter }
    }

    /// Whether the repository shows that it has `image`. Some registries refuse to read one that
    /// does not exist yet, so a failure is left for the push to report.
    pub fn is_pushed(&self, image: &Image, reference: &Reference) -> bool {
        let repository =
            Client::new(self.store, &self.settings).repository(reference, Access::Pull);
        let digest = image.manifest.digest;
        let found = waiting_for("the registry", || repository.tagged(&digest.to_string()));
        found.is_ok_and(|top| top.is_some_and(|top| top.digest == digest))
    }

    /// Builds what is `wanted`, and sends it with its documents, which `keys` sign.
    pub fn push(
        &self,
        reference: &Reference,
        keys: &[PrivateKey],
        wanted: &[ArtifactKind],
    ) -> Result<Vec<ArtifactInfo>, Failure> {
        let (store, pusher) = (self.store, self.pusher(reference, keys));
        let mut pushed = Vec::new();
        for built in self.build(wanted)? {
            let (images, stored) = (&built.images, built.images.stored(store)?);
            let tag = reference.tag_or_latest();
            if wanted.iter().any(|each| each.form().is_none()) {
                pusher.images(tag, images, &stored)?;
            }
            for each in wanted {
                let (target, platforms, digest, tag) = match each {
                    ArtifactKind::Container(target) => {
                        (target.name(), stored.platforms(store)?, stored.top.digest, tag.into())
                    }
                    ArtifactKind::Machine(form) => {
                        let described @ (machine, _) = built.machine(*form);
                        let tag = pusher.machine(tag, described, &stored.name)?;
                        (form.target(), vec![machine.platform.clone()], machine.digest(), tag)
                    }
                };
                pushed.push(ArtifactInfo {
                    environment: stored.name.clone(),
                    target,
                    platforms,
                    digest: digest.to_string(),
                    location: Location::Reference(format!("{}:{tag}", reference.repository())),
                    hermetic: Some(images.is_hermetic()),
                });
            }
        }
        Ok(pushed)
    }
}

impl Pusher<'_> {
    /// Tags come last, so that nobody finds an image before its signature.
    pub fn images(&self, tag: &str, images: &Images, stored: &StoredImage) -> Result<()> {
        let sent = self.send(&stored.name, &stored.top)?;
        for image in &images.all {
            let documents = image.documents(self.store)?;
            self.attach(&image.descriptor(), &documents, &cache::claims(image, &documents))?;
            self.attest(&image.descriptor(), &documents)?;
        }
        if images.all.len() > 1 {
            self.attach(&stored.top, &[], &json!({ "documents": stored.referrers }))?;
            // The tag names the index, so that is where cosign looks.
            self.attest(&stored.top, &stored.referrers)?;
        }
        for image in &images.all {
            self.repository.tag(&image.descriptor(), &cache::tag(image.inputs))?;
        }
        self.repository.tag(&stored.top, tag)?;
        self.tell_pushed(&stored.name, sent);
        Ok(())
    }

    /// With no signature, so it must not get the tag that `cache` looks for. It gets another, since
    /// a registry may drop what has none.
    pub fn bare_image(&self, image: &Image) -> Result<()> {
        let (name, top) = ("the image", image.descriptor());
        let sent = self.send(name, &top)?;
        self.repository.tag(&top, &format!("run-{}", top.digest.hex()))?;
        self.tell_pushed(name, sent);
        Ok(())
    }

    /// Returns its own tag. It gets the plain `tag` too, unless that names another kind of thing.
    fn machine(&self, tag: &str, (machine, documents): &Described, name: &str) -> Result<String> {
        let name = format!("the {} of {name}", machine.form.target());
        let sent = self.send(&name, &machine.top)?;
        self.attach(&machine.top, documents, &json!({ "documents": documents }))?;
        self.attest(&machine.top, documents)?;
        let (repository, own) = (&self.repository, artifacts::tag_of(machine.form, tag));
        repository.tag(&machine.top, &own)?;
        let there = repository.tagged(tag)?.map(|top| repository.manifest(top.blob()));
        if there.transpose()?.is_none_or(|manifest| Form::of(&manifest) == Some(machine.form)) {
            repository.tag(&machine.top, tag)?;
        }
        self.tell_pushed(&name, sent);
        Ok(own)
    }

    fn send(&self, name: &str, top: &Descriptor) -> Result<Pushed> {
        self.reporter.status("Pushing", &format!("{name} to {}", self.repository.name()));
        waiting_for("the upload to the registry", || self.repository.push(top))
    }

    fn attach(&self, subject: &Descriptor, documents: &[Descriptor], claims: &Value) -> Result<()> {
        let mut referrers = documents.to_vec();
        for key in self.keys {
            referrers.extend(self.repository.sign(subject, claims, key)?);
        }
        self.repository.attach(subject.digest, &referrers)
    }

    /// Signs each document as an attestation of its own, which `cosign verify-attestation` reads.
    fn attest(&self, subject: &Descriptor, documents: &[Descriptor]) -> Result<()> {
        let Self { ref repository, keys, store, reporter } = *self;
        let mut attestations = Vec::new();
        for document in documents {
            let Document { predicate_type, predicate, unread } = Document::read(document, store)?;
            if let Some(database) = unread {
                reporter.warn(&format!(
                    "the SBOM lacks the packages in {database}, and is not attested; scan the image itself"
                ));
                continue;
            }
            for key in keys {
                attestations.extend(repository.attest(subject, predicate_type, &predicate, key)?);
            }
        }
        repository.attach(subject.digest, &attestations)
    }

    fn tell_pushed(&self, name: &str, Pushed { blobs, bytes }: Pushed) {
        let state = if self.keys.is_empty() { "unsigned" } else { "signed" };
        let text = format!("{name}, {state}; new blobs: {blobs}, {} MB", bytes.div_ceil(1_000_000));
        self.reporter.status("Pushed", &text);
    }
}
