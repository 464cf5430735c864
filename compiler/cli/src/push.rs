//! `envc push`.

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_image::Cache;
use envc_oci::{Access, Client, Descriptor, PrivateKey, Pushed, Reference, Repository};
use envc_store::Store;
use envc_targets::{Document, Form, Images, Stored};
use serde_json::{Value, json};

use crate::artifacts::{self, Entry, Format, Place, Targets, Wanted};
use crate::build::passes_check;
use crate::pipeline::building::Described;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Selection, cache, machine, warn};
use crate::terminal::{Exit, status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    targets: Targets,
    /// Sign with this private key; COSIGN_PASSWORD opens an encrypted one
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    /// How to print what was pushed
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        let reference = Reference::parse(&arguments.reference)?;
        if reference.digest.is_some() {
            return Err(Error::input("a push goes to a tag, not to a digest")
                .help("leave out the `@` and what follows it")
                .into());
        }
        if arguments.flags.offline {
            return Err(Error::input("a push needs the network")
                .help("leave out --offline")
                .into());
        }
        if subject.chosen.len() > 1 {
            return Err(Error::input(
                "a reference names one image, and this file has several environments",
            )
            .help("choose one with --environment")
            .into());
        }
        let password = std::env::var_os("COSIGN_PASSWORD");
        let read =
            |path| PrivateKey::read(path, password.as_ref().map(|text| text.as_encoded_bytes()));
        let key = arguments.key.as_deref().map(read).transpose()?;
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }

        let store = machine::open_store()?;
        let repository = Client::new(&store, false).repository(&reference, Access::Push);
        let mut pushed = Vec::new();
        let wanted = arguments.targets.wanted()?;
        for built in arguments.flags.build(subject, &wanted, &store, Cache::Use)? {
            let (images, stored) = (&built.images, built.images.stored(&store)?);
            let tag = reference.tag_or_latest();
            if wanted.iter().any(|each| each.form().is_none()) {
                push(&repository, tag, images, &stored, key.as_ref(), &store)?;
            }
            for each in &wanted {
                let (target, platforms, digest, tag) = match each {
                    Wanted::Container(target) => {
                        (target.name(), stored.platforms(&store)?, stored.top.digest, tag.into())
                    }
                    Wanted::Machine(form) => {
                        let described @ (machine, _) = built.machine(*form);
                        let tag = push_machine(
                            &repository,
                            tag,
                            described,
                            &stored.name,
                            key.as_ref(),
                            &store,
                        )?;
                        (form.target(), vec![machine.platform.clone()], machine.digest(), tag)
                    }
                };
                pushed.push(Entry {
                    environment: stored.name.clone(),
                    target,
                    platforms,
                    digest: digest.to_string(),
                    place: Place::Reference(format!("{}:{tag}", repository.name())),
                    hermetic: Some(images.is_hermetic()),
                });
            }
        }
        Ok(artifacts::print(&pushed, arguments.format))
    })
}

/// Tags come last, so that nobody finds an image before its signature.
pub(crate) fn push(
    repository: &Repository,
    tag: &str,
    images: &Images,
    stored: &Stored,
    key: Option<&PrivateKey>,
    store: &Store,
) -> Result<()> {
    status("Pushing", format_args!("{} to {}", stored.name, repository.name()));
    let sent = repository.push(&stored.top)?;
    for image in &images.all {
        let documents = image.documents(store)?;
        let claims = cache::claims(image, &documents);
        attach(repository, &image.descriptor(), documents.clone(), &claims, key)?;
        attest(repository, &image.descriptor(), &documents, key, store)?;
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
        attest(repository, &stored.top, &stored.referrers, key, store)?;
    }
    for image in &images.all {
        repository.tag(&image.descriptor(), &cache::tag(image.inputs))?;
    }
    repository.tag(&stored.top, tag)?;
    tell_pushed(&stored.name, &sent, key);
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
) -> Result<String> {
    let name = format!("the {} of {name}", machine.form.target());
    status("Pushing", format_args!("{name} to {}", repository.name()));
    let sent = repository.push(&machine.top)?;
    attach(repository, &machine.top, documents.clone(), &json!({ "documents": documents }), key)?;
    attest(repository, &machine.top, documents, key, store)?;
    let own = artifacts::tag_of(machine.form, tag);
    repository.tag(&machine.top, &own)?;
    let there = repository.tagged(tag)?.map(|top| repository.manifest(top.blob())).transpose()?;
    if there.is_none_or(|manifest| Form::of(&manifest) == Some(machine.form)) {
        repository.tag(&machine.top, tag)?;
    }
    tell_pushed(&name, &sent, key);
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

/// Signs each document as an attestation of its own, which is what `cosign verify-attestation` reads.
fn attest(
    repository: &Repository,
    subject: &Descriptor,
    documents: &[Descriptor],
    key: Option<&PrivateKey>,
    store: &Store,
) -> Result<()> {
    let mut attestations = Vec::new();
    for document in documents {
        let Document { predicate_type, predicate, unread } = Document::read(document, store)?;
        if let Some(database) = unread {
            warn(&format!(
                "the SBOM lacks the packages in {database}, and is not attested; scan the image itself"
            ));
        } else if let Some(key) = key {
            attestations.extend(repository.attest(subject, predicate_type, &predicate, key)?);
        }
    }
    repository.attach(subject.digest, &attestations)
}

fn tell_pushed(name: &str, sent: &Pushed, key: Option<&PrivateKey>) {
    let state = if key.is_some() { "signed" } else { "unsigned" };
    let megabytes = sent.bytes.div_ceil(1_000_000);
    status("Pushed", format_args!("{name}, {state}; new blobs: {}, {megabytes} MB", sent.blobs));
}
