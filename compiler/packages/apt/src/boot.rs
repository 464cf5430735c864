//! The packages that boot a VM. Only their files are used, so what they depend on is not wanted.

use envc_deb::{compare_versions, relations};
use envc_error::{Error, Result};
use envc_fetch::Fetcher;

use crate::distribution::{DEBIAN, Suite};
use crate::index::{Id, Index};
use crate::{AptRequest, Resolution};

impl AptRequest {
    /// A kernel does not care whose programs it runs, so every image gets the same release's.
    pub fn for_boot(&self) -> Self {
        Self {
            suite: Suite::BOOT,
            key: self.key.clone().filter(|_| *self.suite.distribution == DEBIAN),
            repositories: Vec::new(),
            packages: Default::default(),
            architecture: self.architecture,
            base: None,
        }
    }
}

/// The newest kernel, first process and UEFI stub.
pub fn resolve_boot(request: &AptRequest, fetcher: &Fetcher) -> Result<Resolution> {
    let opened = crate::open(request, fetcher)?;
    let index = Index::new(&opened, request.architecture);
    let newest = |name: &str, ids: &[Id]| {
        let found = ids.iter().map(|id| &index.packages[*id]);
        found.max_by(|a, b| compare_versions(a.version, b.version)).ok_or_else(|| {
            Error::outside(format!("a VM needs the package `{name}`, which the archive lacks"))
                .help(format!("use a full mirror of Debian {}", request.suite.codename))
        })
    };
    let named = |name: &str| newest(name, index.named(name));
    let latest = named(&format!("linux-image-cloud-{}", request.architecture))?;
    let kernel = relations(latest.field("Depends")).find(|r| r.name.starts_with("linux-image-"));
    let kernel =
        kernel.map_or(Ok(latest), |kernel| newest(kernel.name, &index.matching(&kernel)))?;
    let chosen = [named("busybox-static")?, kernel, named("systemd-boot-efi")?];
    let packages = chosen.iter().map(|package| package.locked()).collect::<Result<_>>()?;
    Ok(Resolution::new(&opened, packages))
}
