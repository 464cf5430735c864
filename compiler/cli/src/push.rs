//! `envc push`.

use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_image::Cache;
use envc_registry::{Access, Client, Descriptor, PrivateKey, Reference, Repository};
use envc_store::Store;
use envc_targets::{Images, Stored};
use serde_json::{Value, json};

use crate::artifacts::{self, Entry, Format, Place, TargetName};
use crate::build::passes_check;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Selection, cache, machine};
use crate::terminal::{Exit, status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    selection: Selection,
    /// These are forms of one image, so each pushes that image; `envc pull` makes the form
    #[arg(long, value_enum, value_delimiter = ',', default_value = "oci")]
    target: Vec<TargetName>,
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
        for (_, images) in arguments.flags.build(subject, &store, Cache::Use)? {
            let stored = images.stored(&store)?;
            let tag = reference.tag_or_latest();
            push(&repository, tag, &images, &stored, key.as_ref(), &store)?;
            for target in artifacts::targets(&arguments.target) {
                pushed.push(Entry {
                    environment: stored.name.clone(),
                    target: target.name(),
                    platforms: stored.platforms(&store)?,
                    digest: stored.top.digest.to_string(),
                    place: Place::Reference(format!("{}:{tag}", repository.name())),
                    hermetic: Some(images.is_hermetic()),
                });
            }
        }
        Ok(artifacts::print(&pushed, arguments.format))
    })
}

/// Tags come last, so that nobody finds an image before its signature.
fn push(
    repository: &Repository,
    tag: &str,
    images: &Images,
    stored: &Stored,
    key: Option<&PrivateKey>,
    store: &Store,
) -> Result<()> {
    status("Pushing", format_args!("{} to {}", stored.name, repository.name()));
    let sent = repository.push(&stored.top)?;
    let attach = |subject: &Descriptor, mut referrers: Vec<Descriptor>, claims: Value| {
        if let Some(key) = key {
            referrers.extend(repository.sign(subject, &claims, key)?);
        }
        repository.attach(subject.digest, &referrers)
    };
    for image in &images.all {
        let documents = image.documents(store)?;
        let claims = cache::claims(image, &documents);
        attach(&image.descriptor(), documents, claims)?;
    }
    if images.all.len() > 1 {
        attach(&stored.top, Vec::new(), json!({ "documents": stored.referrers }))?;
    }
    for image in &images.all {
        repository.tag(&image.descriptor(), &cache::tag(image.inputs))?;
    }
    repository.tag(&stored.top, tag)?;
    let state = if key.is_some() { "signed" } else { "unsigned" };
    let megabytes = sent.bytes.div_ceil(1_000_000);
    status(
        "Pushed",
        format_args!("{}, {state}; new blobs: {}, {megabytes} MB", stored.name, sent.blobs),
    );
    Ok(())
}
