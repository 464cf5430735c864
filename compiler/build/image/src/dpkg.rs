//! Installs packages as dpkg would, without dpkg on the host.
//!
//! envc does what `dpkg --unpack` does: it runs each `preinst`, places the files, and writes the
//! database. The image's own dpkg does the rest, inside the sandbox.

mod database;
mod files;
pub(crate) mod on_base;
mod order;
mod scripts;

use std::collections::BTreeSet;

use envc_error::{Context, Error, Result};
use envc_sandbox::Sandbox;

use crate::Blueprint;
use crate::disk::Disk;
use crate::package::Package;
use crate::progress::{Progress, Unit};
use database::Database;
use files::Files;
pub(crate) use order::Order;
use scripts::{Scripts, with_awk};

/// Nothing else can be configured without these, and they depend on each other without declaring
/// it.
const CONFIGURED_FIRST: [&str; 3] = ["mawk", "base-passwd", "base-files"];

pub(crate) fn install(
    order: &Order,
    blueprint: &Blueprint,
    disk: &Disk,
    sandbox: &Sandbox,
) -> Result<()> {
    let has_dpkg = order.packages().any(|package| package.name == "dpkg");
    let needs_dpkg =
        order.packages().find(|package| package.control_files.contains_key("postinst"));
    if let (false, Some(package)) = (has_dpkg, needs_dpkg) {
        let message = format!("{} has a script to run, but the image has no dpkg", package.name);
        return Err(Error::input(message).help("add `dpkg` to `apt`").about(&package.name));
    }
    let bar = Progress::new("Installing", 2 * order.packages().count() as u64, Unit::Percent);
    let mut installer = Installer {
        has_dpkg,
        files: Files::new(disk, &blueprint.architecture),
        database: Database::create(disk, has_dpkg).could_not("write dpkg's database")?,
        scripts: Scripts::new(disk, sandbox, blueprint, bar),
        configured: BTreeSet::new(),
    };
    installer.bootstrap(&order.essential)?;
    for step in &order.rest {
        installer.configure(&step.configure_first)?;
        installer.preinst(step.package)?;
        installer.unpack(step.package)?;
    }
    if has_dpkg { installer.scripts.configure_pending() } else { Ok(()) }
}

struct Installer<'a> {
    has_dpkg: bool,
    files: Files<'a>,
    database: Database<'a>,
    scripts: Scripts<'a>,
    configured: BTreeSet<&'a str>,
}

impl<'a> Installer<'a> {
    /// The Essential packages' scripts need those packages, so here the files come first.
    fn bootstrap(&mut self, essential: &[&'a Package]) -> Result<()> {
        essential.iter().try_for_each(|package| self.unpack(package))?;
        let named = |name| essential.iter().copied().find(|package| package.name == name);
        let others = essential.iter().copied().filter(|package| package.name != "base-passwd");
        let mut packages = named("base-passwd").into_iter().chain(others);
        let disk = self.scripts.disk;
        with_awk(disk, || packages.try_for_each(|package| self.preinst(package)))?;
        for package in CONFIGURED_FIRST.into_iter().filter_map(named) {
            self.configure(&[package])?;
        }
        self.configure(essential)
    }

    fn preinst(&mut self, package: &Package) -> Result<()> {
        if package.control_files.contains_key("preinst") {
            self.scripts.preinst(package)?;
            self.files.reread_settings()?;
        }
        Ok(())
    }

    fn unpack(&mut self, package: &'a Package) -> Result<()> {
        let placed = self.files.place(package)?;
        self.scripts.bar.advance(1);
        self.database.add(package, &placed).could_not("write dpkg's database")
    }

    fn configure(&mut self, packages: &[&'a Package]) -> Result<()> {
        let names = packages.iter().map(|package| package.name.as_str());
        let names: Vec<_> = names.filter(|name| self.configured.insert(name)).collect();
        if names.is_empty() || !self.has_dpkg {
            return Ok(());
        }
        self.scripts.configure(&names)?;
        self.files.reread_settings()
    }
}
