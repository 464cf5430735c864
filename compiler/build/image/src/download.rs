//! Downloads packages on a few threads, and unpacks each on the CPU pool as it arrives.

use std::cmp::Reverse;
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use envc_error::{Error, Result};
use envc_fetch::{CONNECTIONS, Fetcher};

use crate::package::Package;
use crate::progress::{Progress, Unit};
use crate::{Blueprint, PackageFile};

/// The packages, sorted by name.
pub(crate) fn fetch_and_unpack(blueprint: &Blueprint, fetcher: &Fetcher) -> Result<Vec<Package>> {
    let store = fetcher.store();
    // Largest first, so that no core is left with a long job at the end.
    let mut queue: Vec<_> = blueprint.packages.iter().map(|file| (file, OnceLock::new())).collect();
    queue.sort_by_key(|(file, _)| Reverse(file.blob.size));
    let missing = blueprint.packages.iter().filter(|file| !store.has(file.blob));
    let bytes = missing.fold(0, |sum, file| file.blob.size.saturating_add(sum));
    tracing::info!("waiting for {} packages, with {bytes} bytes to download", queue.len());
    let downloading = Progress::new("Downloading", bytes, Unit::Bytes);
    let unpacking = Progress::new("Unpacking", queue.len() as u64, Unit::Items);

    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    rayon::in_place_scope_fifo(|pool| {
        let work = || {
            while !failed.load(Relaxed) {
                let index = next.fetch_add(1, Relaxed);
                let Some((file, slot)) = queue.get(index) else { break };
                let deb = fetch(file, fetcher, &downloading);
                failed.fetch_or(deb.is_err(), Relaxed);
                let (failed, unpacking) = (&failed, &unpacking);
                pool.spawn_fifo(move |_| {
                    if deb.is_err() || !failed.load(Relaxed) {
                        let spool = store.scratch().join(format!("spool-{index}"));
                        let package = deb.and_then(|deb| {
                            Package::unpack(deb, file, &blueprint.architecture, &spool)
                        });
                        failed.fetch_or(slot.get_or_init(|| package).is_err(), Relaxed);
                        unpacking.advance(1);
                    }
                });
            }
        };
        std::thread::scope(|threads| (0..CONNECTIONS).for_each(|_| drop(threads.spawn(work))));
    });

    let mut packages =
        queue.into_iter().filter_map(|(_, slot)| slot.into_inner()).collect::<Result<Vec<_>>>()?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(packages)
}

impl PackageFile {
    /// Opens it from the store, and downloads it first if necessary.
    pub fn open(&self, fetcher: &Fetcher) -> Result<File> {
        fetch(self, fetcher, &Progress::default())
    }
}

fn fetch(file: &PackageFile, fetcher: &Fetcher, bar: &Progress) -> Result<File> {
    let shown = AtomicU64::new(0);
    let show =
        |received: u64| bar.advance(received.saturating_sub(shown.fetch_max(received, Relaxed)));
    let found = fetcher.blob(file.blob, &file.addresses, &show);
    let PackageFile { name, version, addresses, .. } = file;
    found.map_err(|error| error.about(name))?.ok_or_else(|| {
        let message =
            format!("the locked package {name} {version} is not in the store or at any source");
        let help = "if those are the right sources, they no longer have it: run `envc lock \
            --update`, or set ENVC_SOURCE_APT_SNAPSHOT to an archive that keeps old versions";
        let tried = addresses.iter().map(|address| format!("tried {address}"));
        Error::outside(message).details(tried).help(help).about(name)
    })
}
