//! Lists that envc keeps in its git directory for a clone. They last as long as the clone does, and
//! each entry is written before the step that it describes, in case envc is killed.

use std::{fs, io};

use envc_error::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk;
use crate::workspace::PrivateClone;

/// `None` if the list was never written.
pub(super) fn read<T: DeserializeOwned>(
    clone: &PrivateClone,
    name: &str,
) -> Result<Option<Vec<T>>> {
    let path = clone.directory.join(name);
    let read = || match disk::present(fs::read(&path))? {
        Some(bytes) => io::Result::Ok(Some(serde_json::from_slice(&bytes)?)),
        None => Ok(None),
    };
    read().could_not(format_args!("read {}", path.display()))
}

pub(super) fn write<T: Serialize>(clone: &PrivateClone, name: &str, list: &[T]) -> Result<()> {
    let path = clone.directory.join(name);
    let write = || envc_store::replace(&path, &serde_json::to_vec(list)?);
    write().could_not(format_args!("write {}", path.display()))
}
