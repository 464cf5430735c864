//! `envc pull`.

use std::path::PathBuf;

use envc_error::Result;
use envc_registry::{
    Access, Client, Descriptor, Platform, PublicKey, PulledImage, Reference, Repository,
};
use envc_targets::Stored;

use crate::artifacts::{self, Format, TargetName};
use crate::pipeline::machine;
use crate::terminal::{Exit, status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The image, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    /// What to make of it; separate several with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "oci")]
    target: Vec<TargetName>,
    /// Write the artifacts here [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Refuse an image that this public key did not sign
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How to print the artifacts
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments) -> Result<Exit> {
    let reference = Reference::parse(&arguments.reference)?;
    let key = arguments.key.as_deref().map(PublicKey::read).transpose()?;
    let folder = arguments.out.as_deref().map(artifacts::output_folder).transpose()?;
    let store = machine::open_store()?;
    let repository = Client::new(&store, false).repository(&reference, Access::Pull);

    let mut top = repository.named(&reference)?;
    let referrers = referrers(&repository, &top, key.as_ref())?;
    status(
        "Pulling",
        format_args!(
            "{reference}, {}",
            if key.is_some() { "which that key signed" } else { "without a check of who made it" }
        ),
    );
    for root in [&top].into_iter().chain(&referrers) {
        repository.pull(root)?;
    }
    if let Ok(PulledImage { architecture, .. }) = PulledImage::read(&store, top.blob()) {
        top.platform = Some(Platform { architecture, os: "linux".into(), variant: None });
    }
    let name = reference.path.rsplit('/').next().unwrap_or_default().into();
    let stored = Stored { name, top, referrers, names_user: false };
    #[cfg(target_os = "linux")]
    if arguments.target.contains(&TargetName::Bundle) {
        stored.check_layers(&store)?;
    }
    let write = |target| artifacts::write(target, &stored, &store, folder.as_deref(), false);
    let written: Vec<_> =
        artifacts::targets(&arguments.target).map(write).collect::<Result<_>>()?;
    Ok(artifacts::print(&written, arguments.format))
}

/// With a key, only those that its signature names: anyone who can push can attach others.
fn referrers(
    repository: &Repository,
    top: &Descriptor,
    key: Option<&PublicKey>,
) -> Result<Vec<Descriptor>> {
    let mut all = Vec::new();
    if let Some(key) = key {
        for mut claims in repository.signed_claims(top.digest, key)? {
            let named = claims.get_mut("documents").map(|list| serde_json::from_value(list.take()));
            all.extend::<Vec<Descriptor>>(named.and_then(Result::ok).unwrap_or_default());
        }
    } else {
        for subject in repository.manifest(top.blob())?.manifests.iter().chain([top]) {
            all.extend(repository.referrers(subject.digest)?);
        }
    }
    all.sort_by_key(|entry| entry.digest);
    all.dedup_by_key(|entry| entry.digest);
    // Described afresh, since a list may carry annotations such as a tag.
    let described =
        |entry: &Descriptor| Ok(repository.manifest(entry.blob())?.descriptor(entry.blob()));
    let mut all: Vec<_> = all.iter().map(described).collect::<Result<_>>()?;
    all.iter_mut()
        .for_each(|entry| drop(entry.annotations.remove("org.opencontainers.image.ref.name")));
    all.retain(|entry| entry.artifact_type.is_some());
    Ok(all)
}
