//! Broad mounts.

mod mount_beyond_repo;
mod mount_home;
mod mount_system_path;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Broad mounts",
    rules: &[mount_system_path::RULE, mount_home::RULE, mount_beyond_repo::RULE],
};

/// A hit on a bind that gives the agent `what`.
fn broad(path: &reach::Path<reach::folders::Folder>, what: &str) -> Hit {
    path.can(&format!("{} {what}", if path.to.bind.writable { "write" } else { "read" }))
}
