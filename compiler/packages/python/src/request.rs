//! The tools that a definition asks for, and the Python that the lock gives them.

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_packages::ImageContext;
use envc_schema::lock::{LockedEnvironment, LockedPackage};
use envc_schema::model::{Platform, Registry, Tool};
use envc_store::Digest;

use crate::index::Index;
use crate::platform::{CLibrary, PythonPlatform};
use crate::resolve::resolve;

/// Assumed of a base image whose glibc is not in the lock. The build checks it.
const USUAL_GLIBC: u64 = 28;

pub(crate) struct PythonRequest {
    tools: Vec<Tool>,
    python: LockedPython,
    platform: Platform,
}

pub(crate) struct LockedPython {
    pub(crate) program: &'static str,
    version: String,
    abi_flags: &'static str,
    glibc: u64,
}

impl PythonRequest {
    pub(crate) fn of(context: &ImageContext) -> Result<Option<Self>> {
        let own = context.image.tools.iter().filter(|tool| tool.registry == Registry::Python);
        Self::new(own.map(|tool| tool.value.clone()).collect(), context.platform, context.locked)
    }

    /// The lock must hold its debs and conda packages already. `None` if there are no tools.
    pub(crate) fn new(
        mut tools: Vec<Tool>,
        platform: Platform,
        entry: &LockedEnvironment,
    ) -> Result<Option<Self>> {
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let Some(first) = tools.first() else { return Ok(None) };
        let python = LockedPython::of(entry).map_err(|error| error.about(&first.name))?;
        Ok(Some(Self { tools, python, platform }))
    }

    /// The `wheel` lines are stale when this changes.
    pub(crate) fn fingerprint(&self) -> Digest {
        let LockedPython { version, abi_flags, glibc, .. } = &self.python;
        let tools: Vec<_> = self.tools.iter().map(|tool| (&tool.name, &tool.version)).collect();
        Digest::of(serde_json::json!([tools, version, abi_flags, glibc]).to_string())
    }

    /// The `wheel` lines. Those in `locked` stay wherever they still fit.
    pub(crate) fn resolve(
        &self,
        fetcher: &Fetcher,
        locked: &[LockedPackage],
    ) -> Result<Vec<LockedPackage>> {
        let LockedPython { version, abi_flags, glibc, .. } = &self.python;
        let target = PythonPlatform::new(
            version,
            abi_flags,
            self.platform.architecture(),
            CLibrary::Glibc(*glibc),
        )?;
        let (index, mut lines) = (Index::new(fetcher), Vec::new());
        for tool in &self.tools {
            lines.extend(resolve(&index, &target, tool, locked).map_err(|e| e.about(&tool.name))?);
        }
        Ok(lines)
    }
}

impl LockedPython {
    /// conda's, or else the distribution's.
    pub(crate) fn of(entry: &LockedEnvironment) -> Result<Self> {
        let find = |kind, name| entry.packages_of(kind).iter().find(|one| one.name == name);
        let glibc = find("deb", "libc6").and_then(|libc| {
            upstream(&libc.version).strip_prefix("2.")?.split('.').next()?.parse().ok()
        });
        let (program, version, abi_flags) = match (find("conda", "python"), find("deb", "python3"))
        {
            (Some(conda), _) => {
                let is_free_threaded =
                    conda.path.rsplit_once('.').is_some_and(|(stem, _)| stem.ends_with('t'));
                ("/opt/conda/bin/python3", &*conda.version, if is_free_threaded { "t" } else { "" })
            }
            (None, Some(deb)) => ("/usr/bin/python3", upstream(&deb.version), ""),
            (None, None) => {
                return Err(Error::input("a `tool python=` needs a Python, and the lock has none")
                    .help("add `apt python3` or `conda \"python=3.12\"` to the image"));
            }
        };
        let glibc = glibc.unwrap_or(USUAL_GLIBC);
        Ok(Self { program, version: version.into(), abi_flags, glibc })
    }
}

/// The leading numbers of a deb's version, after any epoch.
fn upstream(version: &str) -> &str {
    let version = version.split_once(':').map_or(version, |(_, rest)| rest);
    version.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or_default()
}
