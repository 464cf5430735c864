//! What starts a guest. A runtime is one module here, and one entry of [`RUNTIMES`].
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod engine;
mod kubernetes;
mod monitored;
mod qemu;
pub(crate) mod remote;
mod runc;

use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use envc_error::{Error, Result};
use envc_lints::{Target, Topic};
use envc_reporter::Reporter;
use envc_sandbox::Launch;
use envc_sandbox::limits::cgroup::GuestCgroups;
use envc_sandbox::limits::{Limits, WatchedGuest};
use envc_schema::grants::Promise;
use envc_schema::model::Environment;
use envc_store::Digest;

use crate::guest::Guest;
use crate::record::Running;
use crate::{Task, TaskOptions, Tasks};
pub use engine::DOCKER;
pub use kubernetes::ClusterSettings;

pub const RUNTIMES: &[&dyn Runtime] = &[
    &runc::RUNC,
    &runc::CRUN,
    &engine::DOCKER,
    &engine::PODMAN,
    &qemu::Qemu,
    &kubernetes::Kubernetes,
];

/// The one with this name, or else the default for `environment`.
pub fn choose(name: Option<&str>, environment: &Environment) -> Result<&'static dyn Runtime> {
    let Some(name) = name else {
        return Ok(if environment.vm_only().is_some() { &qemu::Qemu } else { &runc::EITHER });
    };
    RUNTIMES.iter().copied().find(|runtime| runtime.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(RUNTIMES.iter().map(|runtime| runtime.name()));
        Error::input(format!("there is no runtime `{name}`"))
            .help(format!("choose one of {}", names.join(", ")))
    })
}

pub trait Runtime: Sync {
    /// What `--runtime` calls it.
    fn name(&self) -> &'static str;

    /// Says which promises it holds.
    fn target(&self) -> Target;

    /// Fails if it is not installed.
    fn program(&self) -> Result<PathBuf>;

    /// Those that make its program print its version, and make no connection.
    fn version_arguments(&self) -> &'static [&'static str] {
        &["--version"]
    }

    /// Whether it takes its image from [`ImageForms::in_registry`].
    fn needs_registry(&self) -> bool {
        false
    }

    /// Fails if the user could not start a task in its cluster, and fills in which that is.
    fn reach(&self, _cluster: &mut ClusterSettings) -> Result<()> {
        Ok(())
    }

    /// Whether the lock and the image need a kernel.
    fn boots_a_kernel(&self) -> bool {
        false
    }

    /// Whether it can show the guest envc's files as its own. If not, root must give them to it.
    fn maps_owners(&self) -> bool {
        true
    }

    /// The ids that the guest has, given those of the image's user.
    fn guest_ids(&self, of_image: (u32, u32)) -> (u32, u32) {
        of_image
    }

    /// Whether its guest is on a machine that shares no file with envc.
    fn is_remote(&self) -> bool {
        false
    }

    /// The runtime to use instead, if this one turns out to be on such a machine. `image` is from
    /// [`Runtime::prepare_image`].
    fn if_elsewhere(&self, _image: &Path, _tasks: &Tasks) -> Result<Option<&'static dyn Runtime>> {
        Ok(None)
    }

    /// Puts the image in the form that it starts from. Returns its folder, or its id in the
    /// runtime.
    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        tasks: &Tasks,
        reporter: &dyn Reporter,
    ) -> Result<PathBuf>;

    /// Matches each promise to the means that holds it. Returns each way of starting the task that
    /// is worth a try, in order.
    fn drivers(&self, options: &TaskOptions, tasks: &Tasks) -> Result<Vec<Box<dyn Driver>>>;
}

/// A built image. Each form is made when it is asked for.
pub trait ImageForms {
    /// The folder that it is unpacked in.
    fn tree(&self) -> Result<PathBuf>;
    /// Its reference by digest in a registry, to which it is pushed if need be.
    fn in_registry(&self) -> Result<String>;
    /// Those of its configuration and of its manifest.
    fn digests(&self) -> [Digest; 2];
    fn archive(&self) -> Result<PathBuf>;
    /// Its reference by digest, if the definition's `cache` has it.
    fn in_cache(&self) -> Result<Option<String>>;
    /// The folder of its `vm` artifact, with the unpacked kernel beside it as [`VM_KERNEL`].
    fn vm(&self) -> Result<PathBuf>;
}

pub const VM_KERNEL: &str = "vmlinux";

/// One attempt to start one task. Its methods are called in this order.
///
/// The gateway, the log and the clone are the host's work. A guest that envc cannot reach into,
/// here or on another machine, needs only one stream of bytes to the monitor.
pub trait Driver: Sync {
    /// What the host watches for.
    fn limits(&self) -> Limits;

    /// Whether a monitor and a guest init stand between envc and the guest.
    fn is_monitored(&self) -> bool;

    /// Puts the launcher in cgroups, and adds each to `made` as it is made.
    fn limit_launcher(&self, _pid: u32, _made: &mut Vec<PathBuf>) -> Result<GuestCgroups> {
        Ok(Default::default())
    }

    /// The image's root certificates, unless the guest init adds them.
    fn certificates(&self) -> Result<String> {
        Ok(String::new())
    }

    /// Adds its own part to what is launched and watched. Returns the command that the launcher
    /// runs.
    fn configure(
        &mut self,
        guest: &Guest,
        launch: &mut Launch,
        watched: &mut WatchedGuest,
    ) -> Result<Running>;

    /// Starts what runs outside the launcher. That must hold `lock` until the guest is gone.
    fn start(&mut self, _monitor: &UnixListener, _lock: &File) -> Result<()> {
        Ok(())
    }

    /// What keeps the clone in step, if the guest has a copy of it.
    fn mirror(&self) -> Option<Arc<remote::Mirror>> {
        None
    }

    /// Returns once the guest is gone, with the reason if it failed.
    fn stop(&mut self, _task: &Task) -> Option<Error> {
        None
    }

    /// Why the host may lack some of the work of a guest that had copies.
    fn unsaved(&mut self) -> Option<Error> {
        None
    }
}

fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut places = folders.chain(["/usr/sbin".into()]).map(|folder| folder.join(name));
    places.find(|path| path.is_file()).ok_or_else(|| not_installed(name, package))
}

fn not_installed(name: &str, package: &str) -> Error {
    Error::outside(format!("{name} is not installed"))
        .help(format!("install the package `{package}`"))
}

fn cannot_hold(target: Target, promise: &Promise) -> Error {
    let Topic { action, help, .. } = Topic::of(promise);
    Error::input(format!("target-cannot-enforce: {} cannot {action}", target.name)).help(help)
}
