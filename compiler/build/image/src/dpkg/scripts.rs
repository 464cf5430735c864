//! Runs maintainer scripts and the image's dpkg in the sandbox.

use envc_error::{Context, Error, Result};
use envc_sandbox::{Outcome, Sandbox};

use crate::disk::Disk;
use crate::entry::{Entry, Kind};
use crate::package::Package;
use crate::progress::Progress;
use crate::{Blueprint, tidy};

/// Where dpkg keeps a package's control files while its `preinst` runs; debconf looks there.
const CONTROL_FOLDER: &str = "var/lib/dpkg/tmp.ci";
const AWK: &str = "usr/bin/awk";
const LINES_SHOWN: usize = 15;

const ENVIRONMENT: [(&str, &str); 10] = [
    ("PATH", crate::rootfs::DEFAULT_PATH),
    ("HOME", "/root"),
    ("LC_ALL", "C.UTF-8"),
    ("TZ", "UTC"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("DEBCONF_NONINTERACTIVE_SEEN", "true"),
    // These three otherwise shuffle hash tables differently on every run.
    ("PYTHONHASHSEED", "0"),
    ("PERL_HASH_SEED", "0"),
    ("PERL_PERTURB_KEYS", "0"),
    tidy::DEBCONF_ANSWERS,
];

pub(super) struct Scripts<'a> {
    pub(super) disk: &'a Disk<'a>,
    sandbox: &'a Sandbox<'a>,
    epoch: String,
    pub(super) bar: Progress,
}

/// Runs `work` with a temporary `awk`. Scripts expect one, but it exists only once mawk is
/// configured.
pub(super) fn with_awk(disk: &Disk, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if disk.type_of(AWK).is_some() {
        return work();
    }
    disk.place_empty(&Entry::new(AWK, Kind::Symlink("mawk".into()))).could_not("link awk")?;
    work()?;
    disk.remove(AWK).could_not("unlink awk")
}

impl<'a> Scripts<'a> {
    pub(super) fn new(
        disk: &'a Disk<'a>,
        sandbox: &'a Sandbox<'a>,
        blueprint: &Blueprint,
        bar: Progress,
    ) -> Self {
        Self { disk, sandbox, epoch: blueprint.epoch.to_string(), bar }
    }

    pub(super) fn preinst(&self, package: &Package) -> Result<()> {
        for (name, (mode, bytes)) in &package.control_files {
            let mode = if name == "preinst" { 0o755 } else { *mode };
            self.disk
                .write(format!("{CONTROL_FOLDER}/{name}"), mode, bytes)
                .could_not("write dpkg's database")?;
        }
        let status = self.disk.text("var/lib/dpkg/status").could_not("read dpkg's database")?;
        let dpkg =
            envc_deb::paragraphs(&status).find(|fields| fields.get("Package") == Some("dpkg"));
        let version = dpkg.and_then(|fields| fields.get("Version")).unwrap_or_default();
        let variables = [
            ("DPKG_MAINTSCRIPT_PACKAGE", package.name.as_str()),
            ("DPKG_MAINTSCRIPT_PACKAGE_REFCOUNT", "1"),
            ("DPKG_MAINTSCRIPT_ARCH", package.field("Architecture")),
            ("DPKG_MAINTSCRIPT_NAME", "preinst"),
            ("DPKG_MAINTSCRIPT_DEBUG", "0"),
            ("DPKG_RUNNING_VERSION", version),
            ("DPKG_ADMINDIR", "/var/lib/dpkg"),
            ("DPKG_ROOT", ""),
        ];
        tracing::debug!("running the preinst script of {}", package.name);
        let script = format!("/{CONTROL_FOLDER}/preinst");
        let outcome = self.run(&[&script, "install"], &variables, &package.name)?;
        if outcome.code != 0 {
            return Err(failure(&package.name, &outcome.output));
        }
        self.disk.remove(CONTROL_FOLDER).could_not("write dpkg's database")
    }

    /// Configures a few packages early. Their dependencies are forced, because a cycle may have
    /// left one for later.
    pub(super) fn configure(&self, names: &[&str]) -> Result<()> {
        self.dpkg(&[&["--force-depends", "--no-triggers", "--configure", "--"], names].concat())
    }

    /// Unpacks with the image's own dpkg, since the files may replace installed packages.
    pub(super) fn unpack(&self, paths: &[&str]) -> Result<()> {
        let options = ["--force-depends", "--no-triggers", "--auto-deconfigure", "--unpack", "--"];
        self.dpkg(&[&options, paths].concat())
    }

    pub(super) fn configure_pending(&self) -> Result<()> {
        self.dpkg(&["--configure", "--pending"])
    }

    fn dpkg(&self, arguments: &[&str]) -> Result<()> {
        let command =
            [&["dpkg", "--log=/dev/null", "--abort-after=1", "--force-confold"], arguments]
                .concat();
        let Outcome { code, output } = self.run(&command, &[], "dpkg")?;
        if code == 0 {
            return Ok(());
        }
        let culprit = output.iter().enumerate().find_map(|(at, line)| {
            Some((at, package_after("dpkg: error processing package ", line)?))
        });
        let Some((at, name)) = culprit else { return Err(failure("dpkg", &output)) };
        let start =
            output[..at].iter().rposition(|line| line.starts_with("Setting up ")).unwrap_or(0);
        Err(failure(name, &output[start..output.len().min(at + 2)]))
    }

    fn run(&self, command: &[&str], variables: &[(&str, &str)], subject: &str) -> Result<Outcome> {
        let environment =
            [&ENVIRONMENT[..], &[("SOURCE_DATE_EPOCH", &self.epoch)], variables].concat();
        let mut current = subject.to_owned();
        let outcome = self.sandbox.run(command, &environment, &mut |line| {
            if let Some(name) = package_after("Setting up ", line) {
                self.bar.advance(1);
                self.bar.describe(name);
                tracing::debug!("configuring {name}");
                current = name.into();
            } else if let Some(name) = package_after("Processing triggers for ", line) {
                current = name.into();
            }
        });
        outcome.map_err(|error| Error {
            message: format!("while installing {current}, {}", error.message),
            subject: error.subject.or(Some(current)),
            ..error
        })
    }
}

/// Takes only characters that are valid in a package's name, so that a script cannot write to the
/// terminal.
fn package_after<'a>(prefix: &str, line: &'a str) -> Option<&'a str> {
    let is_other = |c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c);
    line.strip_prefix(prefix).filter(|rest| rest.contains(" ("))?.split(is_other).next()
}

fn failure(name: &str, output: &[String]) -> Error {
    Error::outside(format!("{name} could not be installed"))
        .details(output[output.len().saturating_sub(LINES_SHOWN)..].iter().cloned())
        .help("its script's output is above; scripts run with no network, services or terminal")
        .about(name)
}
