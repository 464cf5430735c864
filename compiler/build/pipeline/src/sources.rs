//! The kinds of package that are locked besides debs.

use std::path::PathBuf;

use envc_error::Result;
use envc_fetch::Fetcher;
use envc_schema::lock::{LockedEnvironment, LockedPackage};
use envc_schema::model::{Environment, Platform};

/// In the order of locking.
pub(crate) const SOURCES: &[Source] = &[CONDA, NPM, crate::python::SOURCE];

const NPM: Source = Source {
    kind: "npm",
    wanted: |question| envc_npm::wanted(&question.environment.image),
    solve: |question, kept, fetcher| {
        let Question { environment, platform, folders, .. } = question;
        envc_npm::lock(&environment.image, platform.architecture(), kept, folders, fetcher)
    },
};

const CONDA: Source = Source {
    kind: "conda",
    wanted: |question| conda(question).map(|request| request.fingerprint()),
    solve: |question, keep, fetcher| {
        conda(question).map_or(Ok(Vec::new()), |it| envc_conda::resolve(&it, keep, fetcher))
    },
};

pub(crate) struct Source {
    /// One of [`envc_schema::lock::SOURCES`].
    pub(crate) kind: &'static str,
    /// All that decides its packages, as text. `None` if the environment asks for none.
    pub(crate) wanted: fn(&Question) -> Option<String>,
    /// Keeps the versions that it is given, where it can. An error's subject is a `conda`
    /// specification or a tool's name.
    pub(crate) solve: fn(&Question, &[LockedPackage], &Fetcher) -> Result<Vec<LockedPackage>>,
}

pub(crate) struct Question<'a> {
    pub(crate) environment: &'a Environment,
    pub(crate) platform: Platform,
    /// With the base, the debs and the earlier sources.
    pub(crate) locked: &'a LockedEnvironment,
    /// Where the project may have a .npmrc.
    pub(crate) folders: &'a [PathBuf],
}

fn conda(Question { environment, platform, locked, .. }: &Question) -> Option<envc_conda::Request> {
    let specs: Vec<_> = environment.image.conda.iter().map(|spec| spec.value.clone()).collect();
    (!specs.is_empty()).then(|| envc_conda::Request::new(specs, *platform, &locked.packages))
}
