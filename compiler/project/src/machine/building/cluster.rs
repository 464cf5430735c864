//! The settings of `--runtime kubernetes`.

use envc_error::{Error, Result};
use envc_oci::Reference;
use envc_runner::ClusterSettings;

use crate::Machine;

impl Machine {
    pub(crate) fn cluster(&self) -> ClusterSettings {
        let setting = |name| self.text(name).map(|text| text.trim().to_owned());
        ClusterSettings {
            context: setting("ENVC_KUBE_CONTEXT"),
            namespace: setting("ENVC_KUBE_NAMESPACE"),
            runtime_class: setting("ENVC_KUBE_RUNTIME_CLASS"),
        }
    }

    /// Where an image is pushed for a cluster to pull.
    pub(crate) fn cluster_repository(&self) -> Result<Option<Reference>> {
        let Some(text) = self.text("ENVC_KUBE_REPOSITORY") else { return Ok(None) };
        match Reference::parse(text.trim()) {
            Ok(it) if it.tag.is_none() && it.digest.is_none() => Ok(Some(it)),
            _ => Err(Error::input("ENVC_KUBE_REPOSITORY is not a repository")
                .help("write it like registry.example/team/envs, with no scheme, tag or digest")),
        }
    }
}
