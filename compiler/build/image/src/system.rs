//! The first layers of an image that starts from a distribution's packages.
//!
//! Packages are unpacked into spool files, which nothing changes afterwards. So the layers of
//! package files can be compressed from the spools while the packages are installed on disk and
//! their scripts run. A script waits only for the packages that come before it. What the disk
//! then has that those layers lack is the last layer.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_sandbox::{Ids, Owners, Sandbox};
use envc_store::Store;

use crate::disk::Disk;
use crate::layer::shipped::Shipped;
use crate::package::Package;
use crate::progress::{Progress, Unit};
use crate::tree::snapshot::Snapshot;
use crate::tree::spare::Spare;
use crate::{Blueprint, Cache, Rootfs, account, download, dpkg, layer, tidy};

/// Whether scripts could be run here.
pub fn probe(store: &Store, ids: Ids) -> Result<()> {
    let (owners, root) = (Owners::new(ids), store.scratch().join("root"));
    lay_out(&root, &owners, &Package::skeleton(""))?;
    Sandbox::new(&root, &owners, "").map(drop)
}

fn lay_out<'a>(root: &Path, owners: &'a Owners, skeleton: &Package) -> Result<Disk<'a>> {
    let disk = Disk::create(root, owners).could_not("make the build folder")?;
    let placed = skeleton.files()?.entries.iter().try_for_each(|entry| disk.place_empty(entry));
    placed.could_not("make the build folder").map(|()| disk)
}

pub(crate) fn assemble(
    blueprint: &Blueprint,
    fetcher: &Fetcher,
    ids: Ids,
    cache: Cache,
) -> Result<Rootfs> {
    let store = fetcher.store();
    let owners = Owners::new(ids);
    let spare = Spare::new(store, &owners, cache).could_not("make the build folder")?;
    let root = spare.root();
    let skeleton = Package::skeleton(&blueprint.architecture);
    let disk = lay_out(&root, &owners, &skeleton)?;
    let sandbox = Sandbox::new(&root, &owners, &blueprint.architecture)?;

    download::with_packages(blueprint, fetcher, cache, |packages, background| {
        let order = dpkg::Order::on_top_of("", packages, &blueprint.architecture);
        let (forecast, failed) = (OnceLock::new(), AtomicBool::new(false));
        let shipped = || {
            let all = [&skeleton].into_iter().chain(order.packages());
            forecast.get_or_init(|| Shipped::new(all)).as_ref().map_err(Error::clone)
        };
        let compress = || shipped()?.write_layers((blueprint, cache), store, &failed);
        let mut finishing = None;
        let mut finish = || {
            tidy::prevent(&disk)?;
            tracing::info!("installing {} packages", packages.len());
            let installed = dpkg::install(&order, blueprint, &disk, &sandbox);
            // A package that is refused explains whatever else has failed.
            let shipped = shipped().and_then(|shipped| installed.map(|()| shipped))?;
            let bar = finishing.insert(Progress::new("Finishing", 3, Unit::Items));
            let account = account::create(&disk, blueprint)?;
            let warnings = tidy::clean(&disk, &|path| shipped.has(path))?;
            bar.advance(1);
            let last = layer::changes::write(&disk, shipped, blueprint, store)?;
            let time = |path: &Path| {
                shipped
                    .time_of(path)
                    .filter(|_| !last.changed.contains(path))
                    .unwrap_or(blueprint.epoch)
            };
            let snapshot = (!last.has_split_links).then(|| Snapshot::with_times(&disk, time));
            bar.advance(1);
            Ok((last.layer, account, warnings, snapshot.and_then(|it| it.ok())))
        };
        let (package_layers, finished) = std::thread::scope(|scope| {
            let package_layers = scope.spawn(|| background.install(compress));
            let finished = finish().inspect_err(|_: &Error| failed.store(true, Ordering::Relaxed));
            tracing::debug!("waiting for the layers to be compressed");
            (package_layers.join().unwrap_or_else(|panic| resume_unwind(panic)), finished)
        });
        let (last_layer, account, warnings, snapshot) = finished?;
        let layers = [package_layers?, vec![last_layer]].concat();
        snapshot.inspect(|snapshot| spare.note(&layers, snapshot));
        spare.leave(&disk, &layers, false);
        Ok(Rootfs { warnings, ..Rootfs::new(blueprint, layers, account) })
    })
}
