//! Downloads packages on a few threads, and unpacks each in the background as it arrives.

use std::cmp::Reverse;
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use envc_error::{Context, Error, Result};
use envc_fetch::{CONNECTIONS, Fetcher};
use envc_store::Digest;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::package::{Package, Places};
use crate::progress::{Progress, Unit};
use crate::shortcuts::{self, SPOOLS};
use crate::{Blueprint, Cache, PackageFile};

/// Calls `install` with the packages, sorted by name, as soon as all are downloaded. Meanwhile they
/// are unpacked on the pool that it is given, and it unpacks any that it needs sooner.
pub(crate) fn with_packages<T>(
    blueprint: &Blueprint,
    fetcher: &Fetcher,
    cache: Cache,
    install: impl FnOnce(&[&Package], &ThreadPool) -> Result<T>,
) -> Result<T> {
    let store = fetcher.store();
    // Largest first, so that no core is left with a long job at the end.
    let mut queue: Vec<_> = blueprint.packages.iter().map(|file| (file, OnceLock::new())).collect();
    queue.sort_by_key(|(file, _)| Reverse(file.blob.size));
    let missing = blueprint.packages.iter().filter(|file| !store.has(file.blob));
    let bytes = missing.fold(0, |sum, file| file.blob.size.saturating_add(sum));
    tracing::info!("waiting for {} packages, with {bytes} bytes to download", queue.len());
    let downloading = Progress::new("Downloading", bytes, Unit::Bytes);
    let unpacking = Progress::new("Unpacking", queue.len() as u64, Unit::Items);

    let earlier = store.shortcuts(SPOOLS).ok().filter(|_| cache == Cache::Use);
    let shelf = shortcuts::shelf(store, SPOOLS, cache);
    let places = |index: usize, file: &PackageFile| {
        let name = Digest::of(format!("{:?} {}", blueprint.builder(), file.blob.digest)).hex();
        let [earlier, kept] = [&earlier, &shelf].map(|it| Some(it.as_ref()?.join(&name)));
        let draft = store.scratch().join(format!("spool-{index}"));
        Places { deb: store.blob_path(file.blob.digest), draft, earlier, kept }
    };
    let (next, is_over, pool) = (AtomicUsize::new(0), AtomicBool::new(false), background()?);
    pool.in_place_scope_fifo(|scope| {
        let work = || {
            while !is_over.load(Relaxed) {
                let index = next.fetch_add(1, Relaxed);
                let Some((file, slot)) = queue.get(index) else { break };
                let package = fetch(file, fetcher, &downloading)
                    .and_then(|deb| Package::open(deb, file, &blueprint.architecture));
                let Ok(package) = slot.get_or_init(|| Ok(package?.at(places(index, file)))) else {
                    return is_over.store(true, Relaxed);
                };
                let (is_over, unpacking) = (&is_over, &unpacking);
                scope.spawn_fifo(move |_| {
                    if !is_over.load(Relaxed) && package.files().is_ok() {
                        unpacking.advance(1);
                    }
                });
            }
        };
        std::thread::scope(|threads| (0..CONNECTIONS).for_each(|_| drop(threads.spawn(work))));
        let opened = queue.iter().filter_map(|(_, slot)| slot.get());
        let mut packages =
            opened.map(|it| it.as_ref().map_err(Error::clone)).collect::<Result<Vec<_>>>()?;
        packages.sort_by_key(|package| &package.name);
        let installed = install(&packages, &pool);
        is_over.store(true, Relaxed);
        installed
    })
}

/// Scripts run one at a time and bound the build, so other work yields to them.
fn background() -> Result<ThreadPool> {
    let lower_priority = |_| _ = rustix::process::nice(10);
    let pool = ThreadPoolBuilder::new().start_handler(lower_priority).build();
    pool.map_err(std::io::Error::other).could_not("start threads")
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
