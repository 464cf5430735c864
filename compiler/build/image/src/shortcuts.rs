//! Whether a build may use and leave the store's shortcuts, and how many of them stay.

use std::path::PathBuf;

use envc_store::Store;

use crate::Cache;

pub(crate) const SPOOLS: &str = "packages";
pub(crate) const TREES: &str = "trees";
const MOST_SPOOL_BYTES: u64 = 4 << 30;
const MOST_TREES: u64 = 3;
/// With less than this free, room is worth more than time.
const LEAST_FREE_BYTES: u64 = 8 << 30;

/// Where to leave one of this `kind`, if any should be left.
pub(crate) fn shelf(store: &Store, kind: &str, cache: Cache) -> Option<PathBuf> {
    let disk = rustix::fs::statvfs(store.scratch()).ok()?;
    let has_room = disk.f_bavail.saturating_mul(disk.f_frsize) >= LEAST_FREE_BYTES;
    (has_room && cache != Cache::Leave).then(|| store.shortcuts(kind).ok())?
}

pub(crate) fn trim(store: &Store) {
    let spools = store.trim_shortcuts(SPOOLS, MOST_SPOOL_BYTES, std::fs::Metadata::len);
    if let Err(cause) = spools.and(store.trim_shortcuts(TREES, MOST_TREES, |_| 1)) {
        tracing::info!("could not drop the store's old shortcuts: {cause}");
    }
}
