//! envc as a library. It never prints: work is told to a [`Reporter`], and results are returned.
//!
//! A [`Machine`] holds the settings. A [`Project`] is one definition, which can be checked, locked,
//! built and started. [`check`], [`diff`], [`fmt`] and [`init`] work on a whole repository.
//!
//! A program that builds or starts anything must call `become_helper_if_asked` first in `main`,
//! since envc's helper processes are that same program under other names.

#[cfg(all(feature = "full", target_os = "linux"))]
mod full;
mod machine;

use std::path::Path;

use envc_driver::Selection;
pub use envc_driver::fleet;
pub use envc_driver::load::Options;
pub use envc_driver::{Failure, FailureKind, check, diff, fmt, init};
pub use envc_driver::{baseline, show};
use envc_lints::Finding;
pub use envc_reporter::Reporter;
use envc_schema::Sources;
#[cfg(all(feature = "full", target_os = "linux"))]
pub use full::*;
pub use machine::Machine;

pub struct Project<'a> {
    selection: Selection,
    #[cfg_attr(not(all(feature = "full", target_os = "linux")), expect(dead_code))]
    machine: &'a Machine,
    reporter: &'a dyn Reporter,
}

impl<'a> Project<'a> {
    /// Reads the definition at `path`, or the envc.kdl in that folder, and runs the rules on it.
    /// With no `environment`, the project has all of the file's.
    pub fn open(
        path: &Path,
        environment: Option<&str>,
        machine: &'a Machine,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Failure> {
        #[cfg(all(feature = "full", target_os = "linux"))]
        let place = full::agent::assumed_place(path, machine)?;
        #[cfg(not(all(feature = "full", target_os = "linux")))]
        let place = None;
        let selection = Selection::open_as(path, place, environment, &machine.check_options())?;
        Ok(Self { selection, machine, reporter })
    }

    /// The worst first. Their spans are in [`Self::sources`].
    pub fn findings(&self) -> &[Finding] {
        &self.selection.findings
    }

    pub fn sources(&self) -> &Sources {
        &self.selection.sources
    }

    /// Fails if a finding is an error. Everything that builds or starts the project asks this first.
    pub fn check(&self) -> Result<(), Failure> {
        self.with_sources(|| self.selection.check(self.reporter))
    }

    /// Lets a failure of `work` show the lines that it is about.
    fn with_sources<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        work().map_err(|failure| failure.within(self.selection.sources.clone()))
    }
}
