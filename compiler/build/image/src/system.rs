//! The first layers of an image that starts from a distribution's packages.
//!
//! Packages are unpacked into spool files, which nothing changes afterwards. So the layers of
//! package files can be compressed from the spools while the packages are installed on disk and
//! their scripts run. What the disk then has that those layers lack is the last layer.

use std::sync::atomic::{AtomicBool, Ordering};

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_sandbox::{Ids, Owners, Sandbox};
use envc_store::Store;
use rayon::ThreadPoolBuilder;

use crate::disk::Disk;
use crate::layer::shipped::Shipped;
use crate::package::Package;
use crate::progress::{Progress, Unit};
use crate::{Blueprint, Cache, Layer, Rootfs, account, download, dpkg, layer, tidy};

/// Whether scripts could be run here.
pub fn probe(store: &Store, ids: Ids) -> Result<()> {
    let (owners, root) = (Owners::new(ids), store.scratch().join("root"));
    lay_out(&root, &owners, &Package::skeleton(""))?;
    Sandbox::new(&root, &owners, "").map(drop)
}

fn lay_out<'a>(root: &std::path::Path, owners: &'a Owners, skeleton: &Package) -> Result<Disk<'a>> {
    let disk = Disk::create(root, owners).could_not("make the build folder")?;
    let placed = skeleton.entries.iter().try_for_each(|entry| disk.place_empty(entry));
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
    let root = store.scratch().join("root");
    let skeleton = Package::skeleton(&blueprint.architecture);
    let disk = lay_out(&root, &owners, &skeleton)?;
    let sandbox = Sandbox::new(&root, &owners, &blueprint.architecture)?;

    let packages = download::fetch_and_unpack(blueprint, fetcher)?;
    let order = dpkg::Order::on_top_of("", &packages, &blueprint.architecture);
    let shipped = Shipped::new([&skeleton].into_iter().chain(order.packages()))?;

    let failed = AtomicBool::new(false);
    let mut finishing = None;
    let (package_layers, finished) = std::thread::scope(|scope| {
        let package_layers = scope
            .spawn(|| in_background(|| shipped.write_layers((blueprint, cache), store, &failed)));
        let mut finish = || {
            tidy::prevent(&disk)?;
            tracing::info!("installing {} packages", packages.len());
            dpkg::install(&order, blueprint, &disk, &sandbox)?;
            let bar = finishing.insert(Progress::new("Finishing", 3, Unit::Items));
            let account = account::create(&disk, blueprint)?;
            let warnings = tidy::clean(&disk, &|path| shipped.has(path))?;
            bar.advance(1);
            let last_layer = layer::changes::write(&disk, &shipped, blueprint.epoch, store)?;
            bar.advance(1);
            Ok((last_layer, account, warnings))
        };
        let finished = finish().inspect_err(|_: &Error| failed.store(true, Ordering::Relaxed));
        disk.discard();
        tracing::debug!("waiting for the layers to be compressed");
        (package_layers.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), finished)
    });
    let (last_layer, account, warnings) = finished?;
    let mut layers = package_layers?;
    layers.push(last_layer);
    Ok(Rootfs { warnings, ..Rootfs::new(blueprint, layers, account) })
}

/// Scripts run one at a time and bound the build, so compression yields to them.
fn in_background(compress: impl FnOnce() -> Result<Vec<Layer>> + Send) -> Result<Vec<Layer>> {
    let lower_priority = |_| _ = rustix::process::nice(10);
    let pool = ThreadPoolBuilder::new().start_handler(lower_priority).build();
    let pool = pool.map_err(std::io::Error::other).could_not("start threads")?;
    pool.install(compress)
}
