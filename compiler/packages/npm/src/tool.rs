//! Programs from the registry, each with a `node_modules` of its own.
//!
//! A locked package's `archive` is its place: the tool's name, and then the folder in each
//! `node_modules` below, with spaces between.

pub(crate) mod install;
pub(crate) mod manifest;
pub(crate) mod resolve;
mod unpacked;
pub(crate) mod versions;

use envc_schema::lock::LockedPackage;

fn belongs_to(package: &LockedPackage, tool: &str) -> bool {
    package.archive.split(' ').next() == Some(tool)
}

/// Where Node.js looks for `folder` from the package at `place`, nearest first.
fn visible_places<'a>(place: &'a str, folder: &'a str) -> impl Iterator<Item = String> + 'a {
    let above = std::iter::successors(Some(place), |place| Some(place.rsplit_once(' ')?.0));
    above.map(move |place| format!("{place} {folder}")).chain([folder.to_owned()])
}
