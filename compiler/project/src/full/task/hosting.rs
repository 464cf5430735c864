//! Puts an image where a cluster's nodes can pull it.

use envc_error::{Error, Result};
use envc_oci::Reference;
use envc_pipeline::Builder;
use envc_schema::model::Environment;
use envc_targets::Image;

use crate::Machine;

/// The definition's `cache`, and then the user's own repository. There is at least one.
pub(super) fn repositories(environment: &Environment, machine: &Machine) -> Result<Vec<Reference>> {
    let cache = environment.image.cache.as_ref().map(|cache| Reference::parse(&cache.reference));
    let all = Vec::from_iter(cache.transpose()?.into_iter().chain(machine.cluster_repository()?));
    if all.is_empty() {
        return Err(Error::input("a cluster pulls the image from a registry, and none is named")
            .help("set ENVC_KUBE_REPOSITORY, as in registry.example/team/envs, or add `cache` to `image`"));
    }
    Ok(all)
}

/// Its reference in the first of `repositories` that has it. If none does, the last gets it.
pub(super) fn hosted(
    image: &Image,
    repositories: &[Reference],
    builder: &Builder,
) -> Result<String> {
    let named =
        |reference: &Reference| format!("{}@{}", reference.repository(), image.manifest.digest);
    if let Some(found) = repositories.iter().find(|reference| builder.is_pushed(image, reference)) {
        return Ok(named(found));
    }
    let last = repositories.last().ok_or_else(|| Error::input("no registry is named"))?;
    builder.pusher(last, &[]).bare_image(image).map_err(|mut error| {
        let help = error.help.take().map(|help| help + "\n").unwrap_or_default();
        error.help(help + "ENVC_KUBE_REPOSITORY names another repository to push to")
    })?;
    Ok(named(last))
}
