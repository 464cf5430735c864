//! `envc push`.

use envc_driver::Failure;
use envc_error::Result;
use envc_oci::{Access, Client, Descriptor, PrivateKey, Pushed, Reference, Repository};
use envc_reporter::Reporter;
use envc_store::Store;
use envc_targets::{Document, Form, Images, StoredImage};
use serde_json::{Value, json};

use crate::building::Described;
use crate::{ArtifactInfo, ArtifactKind, Builder, Location, artifacts, cache};

impl Builder<'_> {
    /// Builds what is `wanted`, and sends it with its documents, which `key` signs.
    pub fn push(
        &self,
        reference: &Reference,
        key: Option<&PrivateKey>,
        wanted: &[ArtifactKind],
    ) -> Result<Vec<ArtifactInfo>, Failure> {
        let Self { store, reporter, .. } = *self;
        let repository = Client::new(store, &self.settings).repository(reference, Access::Push);
        let mut pushed = Vec::new();
        for built in self.build(wanted)? {
            let (images, stored) = (&built.images, built.images.stored(store)?);
            let tag = reference.tag_or_latest();
            if wanted.iter().any(|each| each.form().is_none()) {
                push_images(&repository, tag, images, &stored, key, store, reporter)?;
            }
            for each in wanted {
                let (target, platforms, digest, tag) = match each {
                    ArtifactKind::Container(target) => {
                        (target.name(), stored.platforms(store)?, stored.top.digest, tag.into())
                    }
                    ArtifactKind::Machine(form) => {
                        let described @ (machine, _) = built.machine(*form);
                        let tag = push_machine(
                            &repository,
                            tag,
                            described,
                            &stored.name,
                            key,
                            store,
                            reporter,
                        )?;
                        (form.target(), vec![machine.platform.clone()], machine.digest(), tag)
                    }
                };
                pushed.push(ArtifactInfo {
                    environment: stored.name.clone(),
                    target,
                    platforms,
                    digest: digest.to_string(),
                    location: Location::Reference(format!("{}:{tag}", repository.name())),
                    hermetic: Some(images.is_hermetic()),
                });
            }
        }
        Ok(pushed)
    }
}

/// Tags come last, so that nobody finds an image before its signature.
pub fn push_images(
    repository: &Repository,
    tag: &str,
    images: &Images,
    stored: &StoredImage,
    key: Option<&PrivateKey>,
    store: &Store,
    reporter: &dyn Reporter,
) -> Result<()> {
    reporter.status("Pushing", &format!("{} to {}", stored.name, repository.name()));
    let sent = repository.push(&stored.top)?;
    for image in &images.all {
        let documents = image.documents(store)?;
        let claims = cache::claims(image, &documents);
        attach(repository, &image.descriptor(), documents.clone(), &claims, key)?;
        attest(repository, &image.descriptor(), &documents, key, store, reporter)?;
    }
    if images.all.len() > 1 {
        attach(
            repository,
            &stored.top,
            Vec::new(),
            &json!({ "documents": stored.referrers }),
            key,
        )?;
        // The tag names the index, so that is where cosign looks.
        attest(repository, &stored.top, &stored.referrers, key, store, reporter)?;
    }
    for image in &images.all {
        repository.tag(&image.descriptor(), &cache::tag(image.inputs))?;
    }
    repository.tag(&stored.top, tag)?;
    tell_pushed(&stored.name, &sent, key, reporter);
    Ok(())
}

/// Returns its own tag. It gets the plain `tag` too, unless that names something of another kind.
fn push_machine(
    repository: &Repository,
    tag: &str,
    (machine, documents): &Described,
    name: &str,
    key: Option<&PrivateKey>,
    store: &Store,
    reporter: &dyn Reporter,
) -> Result<String> {
    let name = format!("the {} of {name}", machine.form.target());
    reporter.status("Pushing", &format!("{name} to {}", repository.name()));
    let sent = repository.push(&machine.top)?;
    attach(repository, &machine.top, documents.clone(), &json!({ "documents": documents }), key)?;
    attest(repository, &machine.top, documents, key, store, reporter)?;
    let own = artifacts::tag_of(machine.form, tag);
    repository.tag(&machine.top, &own)?;
    let there = repository.tagged(tag)?.map(|top| repository.manifest(top.blob())).transpose()?;
    if there.is_none_or(|manifest| Form::of(&manifest) == Some(machine.form)) {
        repository.tag(&machine.top, tag)?;
    }
    tell_pushed(&name, &sent, key, reporter);
    Ok(own)
}

fn attach(
    repository: &Repository,
    subject: &Descriptor,
    mut referrers: Vec<Descriptor>,
    claims: &Value,
    key: Option<&PrivateKey>,
) -> Result<()> {
    if let Some(key) = key {
        referrers.extend(repository.sign(subject, claims, key)?);
    }
    repository.attach(subject.digest, &referrers)
}

/// Signs each document as an attestation of its own, which is what `cosign verify-attestation`
/// reads.
fn attest(
    repository: &Repository,
    subject: &Descriptor,
    documents: &[Descriptor],
    key: Option<&PrivateKey>,
    store: &Store,
    reporter: &dyn Reporter,
) -> Result<()> {
    let mut attestations = Vec::new();
    for document in documents {
        let Document { predicate_type, predicate, unread } = Document::read(document, store)?;
        if let Some(database) = unread {
            reporter.warn(&format!(
                "the SBOM lacks the packages in {database}, and is not attested; scan the image itself"
            ));
        } else if let Some(key) = key {
            attestations.extend(repository.attest(subject, predicate_type, &predicate, key)?);
        }
    }
    repository.attach(subject.digest, &attestations)
}

fn tell_pushed(name: &str, sent: &Pushed, key: Option<&PrivateKey>, reporter: &dyn Reporter) {
    let state = if key.is_some() { "signed" } else { "unsigned" };
    let megabytes = sent.bytes.div_ceil(1_000_000);
    reporter
        .status("Pushed", &format!("{name}, {state}; new blobs: {}, {megabytes} MB", sent.blobs));
}
