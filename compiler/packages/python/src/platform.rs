//! The Python that wheels are chosen for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use envc_error::{Error, Result};
use pep508_rs::pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree};

use crate::syntax;

/// One CPython on one kind of Linux.
pub(crate) struct PythonPlatform {
    pub(crate) version: Version,
    machine: &'static str,
    markers: MarkerEnvironment,
    /// Each supported tag, with its place in pip's order of preference.
    tags: BTreeMap<String, usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum CLibrary {
    /// The N of 2.N.
    Glibc(u64),
    /// 1.2, which Alpine has had since 3.13.
    Musl,
    /// Only pure wheels fit.
    Unknown,
}

/// What a wheel's file name says.
pub(crate) struct WheelName<'a> {
    pub(crate) package: String,
    pub(crate) version: Version,
    build: u64,
    tags: [&'a str; 3],
}

impl PythonPlatform {
    /// `version` is three numbers, and `abi_flags` is as in `sys.abiflags`.
    pub(crate) fn new(
        version: &str,
        abi_flags: &str,
        architecture: &str,
        library: CLibrary,
    ) -> Result<Self> {
        let unknown = || {
            Error::input(format!("`{version}` is not a version of Python 3"))
                .help("install a released CPython 3, with `apt python3` or `conda python`")
        };
        let parsed: Version = version.parse().map_err(|_| unknown())?;
        let &[3, minor @ ..100, ..] = parsed.release() else { return Err(unknown()) };
        let machine = if architecture == "arm64" { "aarch64" } else { "x86_64" };
        let markers = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: version,
            os_name: "posix",
            platform_machine: machine,
            platform_python_implementation: "CPython",
            // These two are the builder's kernel, which must not decide what is installed.
            platform_release: "",
            platform_version: "",
            platform_system: "Linux",
            python_full_version: version,
            python_version: &format!("3.{minor}"),
            sys_platform: "linux",
        };
        let markers = markers.try_into().map_err(|_| unknown())?;
        let mut tags = tags(minor, abi_flags, &platforms(machine, library));
        if matches!(library, CLibrary::Musl) {
            // Unlike pip's order. An image that has a pure wheel must keep its digest.
            tags.sort_by_key(|tag| !tag.ends_with("-any"));
        }
        Ok(Self { version: parsed, machine, markers, tags: tags.into_iter().zip(0..).collect() })
    }

    pub(crate) fn meets(&self, marker: &MarkerTree, extras: &[ExtraName]) -> bool {
        marker.evaluate(&self.markers, extras)
    }

    /// Like pip, it passes over a `Requires-Python` that it cannot read.
    pub(crate) fn is_within(&self, range: &str) -> bool {
        range.parse::<VersionSpecifiers>().ok().is_none_or(|range| range.contains(&self.version))
    }

    /// The file that fits best. The order of `files` does not matter.
    pub(crate) fn best<T>(
        &self,
        files: impl IntoIterator<Item = T>,
        name_of: impl Fn(&T) -> &str,
    ) -> Option<T> {
        let ranked = files.into_iter().filter_map(|file| {
            let name = name_of(&file);
            Some(((self.rank(&WheelName::parse(name)?)?, name.to_owned()), file))
        });
        ranked.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, file)| file)
    }

    /// Lower is better, and `None` does not fit.
    pub(crate) fn rank(&self, wheel: &WheelName) -> Option<(usize, Reverse<u64>)> {
        let [pythons, abis, platforms] = wheel.tags.map(|set| set.split('.'));
        let pairs = pythons.flat_map(|python| abis.clone().map(move |abi| (python, abi)));
        let tags = pairs.flat_map(|(python, abi)| {
            platforms.clone().map(move |platform| format!("{python}-{abi}-{platform}"))
        });
        Some((*tags.filter_map(|tag| self.tags.get(&tag)).min()?, Reverse(wheel.build)))
    }
}

impl fmt::Display for PythonPlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python {} on {}", self.version, self.machine)
    }
}

impl<'a> WheelName<'a> {
    /// A name that passes is safe as one component of a path.
    pub(crate) fn parse(file: &'a str) -> Option<Self> {
        let is_plain = file.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
        let stem = file.strip_suffix(".whl").filter(|_| is_plain && file.len() < 256)?;
        let (package, version, build, tags) = match stem.split('-').collect::<Vec<_>>()[..] {
            [package, version, a, b, c] => (package, version, "", [a, b, c]),
            [package, version, build, a, b, c] => (package, version, build, [a, b, c]),
            _ => return None,
        };
        let build = build.split(|c: char| !c.is_ascii_digit()).next()?.parse().unwrap_or(0);
        let (package, version) = (syntax::normalized(package)?, version.parse().ok()?);
        Some(Self { package, version, build, tags })
    }
}

fn platforms(machine: &str, library: CLibrary) -> Vec<String> {
    let names = match library {
        CLibrary::Glibc(newest) => manylinux(newest),
        CLibrary::Musl => Vec::from_iter((0..=2).rev().map(|minor| format!("musllinux_1_{minor}"))),
        CLibrary::Unknown => return Vec::new(),
    };
    names.into_iter().chain(["linux".into()]).map(|name| format!("{name}_{machine}")).collect()
}

fn manylinux(newest: u64) -> Vec<String> {
    let names = (5..=newest.min(200)).rev().flat_map(|minor| {
        let older_name = match minor {
            17 => Some("manylinux2014"),
            12 => Some("manylinux2010"),
            5 => Some("manylinux1"),
            _ => None,
        };
        [format!("manylinux_2_{minor}")].into_iter().chain(older_name.map(String::from))
    });
    names.collect()
}

fn tags(minor: u64, abi_flags: &str, platforms: &[String]) -> Vec<String> {
    let own = format!("cp3{minor}");
    // A free-threaded Python lacks the stable ABI.
    let stable = (2..=minor).rev().filter(|_| !abi_flags.contains('t'));
    let mut stable = stable.map(|minor| format!("cp3{minor}-abi3"));
    let older = (0..minor).rev().map(|minor| format!("py3{minor}-none"));
    let pure = [format!("py3{minor}-none"), "py3-none".into()].into_iter().chain(older);

    let mut native = vec![format!("{own}-{own}{abi_flags}")];
    native.extend(stable.next().into_iter().chain([format!("{own}-none")]));
    native.extend(stable.chain(pure.clone()));
    let native =
        native.iter().flat_map(|start| platforms.iter().map(move |p| format!("{start}-{p}")));
    let anywhere = [format!("{own}-none")].into_iter().chain(pure).map(|start| start + "-any");
    native.chain(anywhere).collect()
}
