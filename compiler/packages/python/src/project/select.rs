//! From pins to verified wheels.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_store::Blob;
use pep508_rs::pep440_rs::Version;

use super::requirements::GENERATE;
use super::{Files, NEEDS_A_WHEEL, Pin, Project};
use crate::index::{Index, Named};
use crate::platform::{PythonPlatform, WheelName};
use crate::wheel::Wheel;

pub(crate) struct Selected {
    pub(crate) wheel: Wheel,
    pub(crate) version: String,
    pub(crate) blob: Blob,
    /// A requirements file names it.
    pub(crate) is_for_pip: bool,
}

/// One wheel of each package that `projects` need on `target`, in the order of their names.
pub(crate) fn select(
    projects: &[Project],
    index: &Index,
    target: &PythonPlatform,
) -> Result<Vec<Selected>> {
    let mut pins = BTreeMap::<&str, Pin>::new();
    for project in projects {
        for pin in project.pins(target)? {
            match pins.get_mut(pin.name) {
                Some(first) => first.merge(pin)?,
                None => drop(pins.insert(pin.name, pin)),
            }
        }
    }
    // Every choice is made first, so that a mistake shows before a long download.
    let choices = envc_fetch::each(&Vec::from_iter(pins.values()), |&pin| {
        Ok((pin, pin.choose(index, target)?))
    })?;
    envc_fetch::each(&choices, |(pin, named)| {
        let open = || {
            let (blob, content) = index.open(pin.name, named)?;
            let mut wheel = Wheel::open(pin.name, &named.file, content)?;
            if pin.is_for_pip {
                pin.check(&mut wheel, target, |name| name == "pip" || pins.contains_key(name))?;
            }
            Ok(Selected { wheel, version: pin.version.into(), blob, is_for_pip: pin.is_for_pip })
        };
        open().map_err(|error| pin.locate(error))
    })
}

impl Pin<'_> {
    fn merge(&mut self, other: Self) -> Result<()> {
        if self.version.parse::<Version>().ok() != other.version.parse().ok() {
            let Self { name, version, place, .. } = self;
            let message = format!("`{name}` is {} here, and {version} at {place}", other.version);
            return Err(other.locate(Error::input(message).help("pin one version in both places")));
        }
        self.is_for_pip |= other.is_for_pip;
        self.extras.extend(other.extras);
        Ok(())
    }

    /// Unlike uv.lock, a requirements file may be incomplete or meant for another Python, and
    /// pip would then turn to the network.
    fn check(
        &self,
        wheel: &mut Wheel,
        target: &PythonPlatform,
        is_pinned: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let metadata = wheel.metadata()?;
        let extras: Vec<_> = self.extras.iter().filter_map(|extra| extra.parse().ok()).collect();
        let mut needed =
            metadata.requirements.iter().filter(|one| target.meets(&one.marker, &extras));
        let lack = match needed.find(|one| !is_pinned(one.name.as_ref())) {
            _ if !target.is_within(&metadata.requires_python) => {
                format!("Python {}", metadata.requires_python)
            }
            Some(missing) => format!("`{}`, which is not pinned", missing.name),
            None => return Ok(()),
        };
        let message = format!("`{}` {} needs {lack}", self.name, self.version);
        Err(Error::input(message).help(format!("for {target}, {GENERATE}")))
    }

    /// The wheel that fits `target` best, of those that the lock file allows.
    fn choose(&self, index: &Index, target: &PythonPlatform) -> Result<Named> {
        let Self { name, version, .. } = self;
        let refuse = |why: &str| {
            self.locate(Error::input(format!("`{name}` {version} {why}")).help(NEEDS_A_WHEEL))
        };
        let files = match self.files {
            Files::Named(files) => files.clone(),
            Files::Hashed(hashes) => index.names(name, hashes).map_err(|e| self.locate(e))?,
            Files::Refused(why) => return Err(refuse(why)),
            Files::Local => Vec::new(),
        };
        let wheels = files.iter().filter_map(|named| Some((named, WheelName::parse(&named.file)?)));
        let wheels: Vec<_> = wheels.collect();
        let is_pinned = |wheel: &WheelName| {
            // `==1.0` also takes `1.0+cpu`.
            let plain = wheel.version.clone().without_local();
            let pinned = version.parse::<Version>();
            wheel.package == *name && pinned.is_ok_and(|v| v == wheel.version || v == plain)
        };
        if let Some((other, _)) = wheels.iter().find(|(_, wheel)| !is_pinned(wheel)) {
            let error = Error::input(format!("`{name}` {version} has the hash of {}", other.file));
            let error = error.help("generate the file again, so that its hashes match");
            return Err(self.locate(error));
        }
        if wheels.is_empty() {
            return Err(refuse("is pinned only as source"));
        }
        let best = target.best(&files, |named| &named.file);
        best.cloned().ok_or_else(|| refuse(&format!("has no wheel for {target}")))
    }

    fn locate(&self, error: Error) -> Error {
        Error { message: format!("{}: {}", self.place, error.message), ..error }
    }
}
