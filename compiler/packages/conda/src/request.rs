use envc_error::{Error, Result};
use envc_schema::lock::LockedPackage;
use envc_schema::model::Platform;
use rattler_conda_types::GenericVirtualPackage;

/// For a base whose C library is not in the lock. The build checks the real one.
const ASSUMED_GLIBC: &str = "2.28";
/// The kernel is the host's, so this is a promise about every host.
const OLDEST_KERNEL: &str = "5.10";

/// All of a definition that decides its conda packages. Nothing comes from the machine that locks.
pub struct Request {
    /// Match specifications, in the order written.
    pub(crate) specs: Vec<String>,
    pub(crate) subdir: &'static str,
    processor: &'static str,
    pub(crate) glibc: String,
}

impl Request {
    /// `debs` are the image's locked Debian packages.
    pub fn new(specs: Vec<String>, platform: Platform, debs: &[LockedPackage]) -> Self {
        let (subdir, processor) = match platform {
            Platform::Amd64 => ("linux-64", "x86_64"),
            Platform::Arm64 => ("linux-aarch64", "aarch64"),
        };
        let libc = debs.iter().find(|deb| deb.name == "libc6");
        let glibc = libc.and_then(|deb| deb.version.split(['-', '+', '~']).next());
        Self { specs, subdir, processor, glibc: glibc.unwrap_or(ASSUMED_GLIBC).into() }
    }

    /// Changes when the lock must. Order does not count.
    pub fn fingerprint(&self) -> String {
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
