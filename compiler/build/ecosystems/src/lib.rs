//! The table of ecosystems.
#![cfg(target_os = "linux")]

use envc_packages::Ecosystem;
use envc_schema::model::Registry;

pub fn of(registry: Registry) -> &'static dyn Ecosystem {
    match registry {
        Registry::Apt => &envc_apt::Apt,
        Registry::Cargo => &envc_cargo::Cargo,
        Registry::Conda => &envc_conda::Conda,
        Registry::Gem => &envc_gem::Gem,
        Registry::Go => &envc_go::Go,
        Registry::Maven => &envc_maven::Maven,
        Registry::Npm => &envc_npm::Npm,
        Registry::Python => &envc_python::Python,
    }
}

pub fn all() -> impl Iterator<Item = &'static dyn Ecosystem> {
    Registry::all().map(of)
}

pub fn with_purl_type(kind: &str) -> Option<&'static dyn Ecosystem> {
    all().find(|ecosystem| ecosystem.purl_type() == kind)
}

/// The path and text of each file that a guest needs to use `registries`.
pub fn guest_files(registries: impl IntoIterator<Item = Registry>) -> Vec<(String, String)> {
    let distinct = std::collections::BTreeSet::from_iter(registries);
    distinct.into_iter().flat_map(|registry| of(registry).guest_files()).collect()
}
