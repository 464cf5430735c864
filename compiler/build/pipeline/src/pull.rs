//! `envc pull`.

use envc_error::{Error, Result};
use envc_fetch::FetchSettings;
use envc_oci::{
    Access, Client, Descriptor, Platform, PublicKey, PulledImage, Reference, Repository,
};
use envc_reporter::waiting_for;
use envc_targets::{ContainerForm, Form, Machine, StoredImage, layers_of};

use crate::{ArtifactInfo, ArtifactKind, Writer, artifacts};

/// With `keys`, refuses what none of them signed.
pub fn pull(
    reference: &Reference,
    keys: &[PublicKey],
    wanted: &[ArtifactKind],
    settings: &FetchSettings,
    writer: &Writer,
) -> Result<Vec<ArtifactInfo>> {
    let Writer { store, reporter, .. } = *writer;
    let repository = Client::new(store, settings).repository(reference, Access::Pull);
    let name = reference.path.rsplit('/').next().unwrap_or_default();
    let fetch = |top: &Descriptor| {
        let referrers = referrers(&repository, top, keys)?;
        let trust = match keys.len() {
            0 => "without a check of who made it",
            1 => "which that key signed",
            _ => "which one of those keys signed",
        };
        reporter.status("Pulling", &format!("{reference}, {trust}"));
        waiting_for("the download from the registry", || {
            [top].into_iter().chain(&referrers).try_for_each(|root| repository.pull(root))
        })?;
        Ok::<_, Error>(referrers)
    };
    let image = || {
        let mut top = find(&repository, reference, None)?;
        let referrers = fetch(&top)?;
        if let Ok(PulledImage { architecture, .. }) = PulledImage::read(store, top.blob()) {
            top.platform = Some(Platform { architecture, os: "linux".into(), variant: None });
        }
        let (name, promises) = (name.into(), Vec::new());
        let stored = StoredImage { name, top, referrers, names_user: false, promises };
        if wanted.contains(&ArtifactKind::Container(ContainerForm::Bundle)) {
            envc_image::check_layers(&layers_of(&stored.native(store)?), store)?;
        }
        Ok::<_, Error>(stored)
    };
    let write = || {
        let (mut pulled, mut written) = (None, Vec::new());
        for each in wanted {
            written.push(match *each {
                ArtifactKind::Container(target) => {
                    let stored = pulled.take().map_or_else(image, Ok)?;
                    writer.container(target, pulled.insert(stored))?
                }
                ArtifactKind::Machine(form) => {
                    let top = find(&repository, reference, Some(form))?;
                    let machine = Machine::read(top.blob(), store)?;
                    fetch(&top).and_then(|_| writer.machine(&machine, name))?
                }
            });
        }
        Ok::<_, Error>(written)
    };
    store.repairing(write)
}

/// The machine of that form at or beside `reference`, or with no form the container image.
pub(crate) fn find(
    repository: &Repository,
    reference: &Reference,
    form: Option<Form>,
) -> Result<Descriptor> {
    let own_tag = |form| repository.tagged(&artifacts::tag_of(form, reference.tag_or_latest()));
    let beside = form.filter(|_| reference.digest.is_none()).map(own_tag).transpose()?.flatten();
    let top = beside.map_or_else(|| repository.named(reference), Ok)?;
    let flags = |form: Option<Form>| match form {
        None => "--target oci",
        Some(Form::Vm) => "--target vm",
        Some(Form::RawDisk) => "--target disk",
        Some(Form::Qcow2Disk) => "--target disk --disk-format qcow2",
    };
    match Form::of(&repository.manifest(top.blob())?) {
        found if found == form => Ok(top),
        found => Err(Error::input(format!("{reference} was not pushed with {}", flags(form)))
            .help(format!("push it so, or take what is there with {}", flags(found)))),
    }
}

/// With a key, only those that its signature names: anyone who can push can attach others.
fn referrers(
    repository: &Repository,
    top: &Descriptor,
    keys: &[PublicKey],
) -> Result<Vec<Descriptor>> {
    let mut all = Vec::new();
    if !keys.is_empty() {
        for mut claims in repository.signed_claims(top.digest, keys)? {
            let named = claims.get_mut("documents").map(|list| serde_json::from_value(list.take()));
            let named = named.transpose().map_err(|_| {
                Error::outside(
                    "the image's signature lists its documents in a form that envc cannot read",
                )
                .help("pull it with the version of envc that pushed it")
            })?;
            all.extend::<Vec<Descriptor>>(named.unwrap_or_default());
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
