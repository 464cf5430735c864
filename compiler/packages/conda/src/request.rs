use envc_error::{Error, Result};
use envc_packages::ImageContext;
use envc_schema::model::Platform;
use rattler_conda_types::GenericVirtualPackage;

/// For a base whose C library is not in the lock. The build checks the real one.
const ASSUMED_GLIBC: &str = "2.28";
/// The kernel is the host's, so this is a promise about every host.
const OLDEST_KERNEL: &str = "5.10";

/// All of a definition that decides its conda packages. Nothing comes from the machine that locks.
pub(crate) struct CondaRequest {
    /// Match specifications, in the order written.
    pub(crate) specs: Vec<String>,
    pub(crate) subdir: &'static str,
    processor: &'static str,
    pub(crate) glibc: String,
}

impl CondaRequest {
    /// `None` if the image has no conda packages.
    pub(crate) fn of(ImageContext { image, platform, locked, .. }: &ImageContext) -> Option<Self> {
        let specs = Vec::from_iter(image.conda.iter().map(|spec| spec.value.clone()));
        let (subdir, processor) = match platform {
            Platform::Amd64 => ("linux-64", "x86_64"),
            Platform::Arm64 => ("linux-aarch64", "aarch64"),
        };
        let libc = locked.packages.iter().find(|deb| deb.name == "libc6");
        let glibc = libc.and_then(|deb| deb.version.split(['-', '+', '~']).next());
        let glibc = glibc.unwrap_or(ASSUMED_GLIBC).into();
        (!specs.is_empty()).then_some(Self { specs, subdir, processor, glibc })
    }

    /// Changes when the lock must. Order does not count.
    pub(crate) fn fingerprint(&self) -> String {
        let mut specs = self.specs.clone();
        specs.sort();
        format!("conda {} {}\n{}", self.subdir, self.glibc, specs.join("\n"))
    }

    pub(crate) fn virtual_packages(&self) -> Result<Vec<GenericVirtualPackage>> {
        let make = |(name, version, build): (&str, &str, &str)| {
            Some(GenericVirtualPackage {
                name: name.parse().ok()?,
                version: version.parse().ok()?,
                build_string: build.parse().ok()?,
            })
        };
        let all = [
            ("__unix", "0", "0"),
            ("__linux", OLDEST_KERNEL, "0"),
            ("__glibc", &self.glibc, "0"),
            ("__archspec", "1", self.processor),
        ];
        all.into_iter().map(make).collect::<Option<_>>().ok_or_else(|| {
            Error::input(format!("`{}` is not a version of the C library", self.glibc))
                .help("run `envc lock --update`")
        })
    }
}
