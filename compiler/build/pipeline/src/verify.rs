//! `envc verify`.

use std::path::Path;

use envc_driver::Failure;
use envc_error::{Error, Result};
use envc_image::Cache;
use envc_oci::{Access, Client, Descriptor, Reference};
use envc_store::Digest;
use envc_targets::{Difference, Form, Machine};
use serde::Serialize;

use crate::{ArtifactKind, Builder, pull};

#[derive(Serialize)]
pub struct Verification {
    pub environment: String,
    pub target: &'static str,
    pub against: Digest,
    pub rebuilt: Digest,
    pub differences: Vec<Difference>,
}

impl Builder<'_> {
    /// Rebuilds, and compares with the path or the reference `against`, or else with the stored build.
    pub fn verify(
        mut self,
        against: Option<&str>,
        mut wanted: Vec<ArtifactKind>,
    ) -> Result<Vec<Verification>, Failure> {
        let Self { selection, store, .. } = self;
        if against.is_some() && (selection.chosen().len() > 1 || wanted.len() > 1) {
            return Err(Error::input("--against names one artifact")
                .help("choose one environment with --environment, and one --target")
                .into());
        }
        let given = against.map(|against| fetch(against, wanted.first(), &self)).transpose()?;
        let is_vm_only = selection.chosen().iter().any(|each| each.vm_only().is_some());
        match &given {
            Some(Other::Image(_)) => wanted = vec![ArtifactKind::OCI],
            Some(Other::Machine(machine)) => wanted = vec![ArtifactKind::Machine(machine.form)],
            Some(Other::Files(form, _)) => wanted = vec![ArtifactKind::Machine(*form)],
            None if !wanted.is_empty() => {}
            None if is_vm_only => wanted.push(ArtifactKind::Machine(Form::Vm)),
            None => wanted.push(ArtifactKind::OCI),
        }
        let stored = given.is_none().then(|| self.build(&wanted));
        let stored = stored.transpose()?.unwrap_or_default();
        let mut results = Vec::new();
        self.cache = Cache::Leave;
        for (at, again) in self.build(&wanted)?.iter().enumerate() {
            let top = again.images.stored(store)?.top;
            let other_top = match (&given, stored.get(at)) {
                (Some(Other::Image(top)), _) => Some(top.clone()),
                (_, Some(built)) => Some(built.images.stored(store)?.top),
                (_, None) => None,
            };
            let in_image = || match &other_top {
                Some(other) => envc_targets::compare(other, &top, self.platform.is_some(), store),
                None => Ok(Vec::new()),
            };
            for each in &wanted {
                let (target, against, rebuilt, differences) = match *each {
                    ArtifactKind::Container(target) => {
                        let against = other_top.as_ref().unwrap_or(&top).digest;
                        (target.name(), against, top.digest, in_image()?)
                    }
                    ArtifactKind::Machine(form) => {
                        let machine = &again.machine(form).0;
                        let other = match &given {
                            Some(Other::Machine(other)) => other.clone(),
                            Some(Other::Files(_, path)) => {
                                Machine::import(form, path, &machine.platform, store)?
                            }
                            _ => stored[at].machine(form).0.clone(),
                        };
                        let mut differences = machine.differences(&other);
                        differences.extend(in_image()?);
                        (form.target(), other.digest(), machine.digest(), differences)
                    }
                };
                let environment = again.environment.name.value.clone();
                results.push(Verification { environment, target, against, rebuilt, differences });
            }
        }
        Ok(results)
    }
}

/// What `--against` names.
enum Other<'a> {
    Image(Descriptor),
    /// Only its manifest is fetched.
    Machine(Machine),
    Files(Form, &'a Path),
}

/// Only what names its registry is a reference, so that a mistyped path is not sent to Docker Hub.
fn fetch<'a>(
    against: &'a str,
    wanted: Option<&ArtifactKind>,
    builder: &Builder,
) -> Result<Other<'a>> {
    let Builder { selection, store, ref settings, .. } = *builder;
    let path = Path::new(against);
    if path.exists() {
        return match wanted.map_or_else(|| Form::at(path), ArtifactKind::form) {
            Some(form) => Ok(Other::Files(form, path)),
            None => {
                envc_targets::import(path, &selection.chosen()[0].name, store).map(Other::Image)
            }
        };
    }
    let names_registry = |found: &Reference| {
        against.to_ascii_lowercase().starts_with(&format!("{}/", found.registry))
    };
    let reference = Reference::parse(against)
        .ok()
        .filter(|found| names_registry(found) && !against.starts_with('.'));
    let reference = reference.ok_or_else(|| {
        Error::input("--against names neither a file nor an image in a registry").help(
            "give what `envc build` wrote, or a reference like registry.example/team/name:tag",
        )
    })?;
    let repository = Client::new(store, settings).repository(&reference, Access::Pull);
    let top = match wanted {
        Some(wanted) => pull::find(&repository, &reference, wanted.form())?,
        None => repository.named(&reference)?,
    };
    match Form::of(&repository.manifest(top.blob())?) {
        Some(_) => Machine::read(top.blob(), store).map(Other::Machine),
        None => repository.pull(&top).map(|()| Other::Image(top)),
    }
}
