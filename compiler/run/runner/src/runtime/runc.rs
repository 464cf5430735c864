//! A container of runc's or crun's. The launcher has made the network namespace already, and
//! without root the user namespace.

use std::path::PathBuf;

use envc_error::{Context, Error, Result};
use envc_lints::Target;
use envc_reporter::Reporter;
use envc_sandbox::limits::cgroup::{Controller, GuestCgroups};
use envc_sandbox::limits::{DEFAULT_SHARED_MEMORY, Limits, WatchedGuest};
use envc_sandbox::{CgroupView, IdRange, Launch, RUN_FOLDER, oci};
use envc_schema::grants::Promise;
use oci_spec::runtime::{Capability, LinuxNamespaceType};

use super::{Driver, ImageForms, Runtime, cannot_hold, find_program, not_installed};
use crate::guest::{CERTIFICATES, Guest, is_real_root, own_ids};
use crate::record::Running;
use crate::{TaskOptions, Tasks, disk, limits};

const UNSHARE: &str = "/usr/bin/unshare";

pub(super) const RUNC: Runc = Runc { name: "runc", programs: &[("runc", "--rootless=true")] };
pub(super) const CRUN: Runc =
    Runc { name: "crun", programs: &[("crun", "--cgroup-manager=disabled")] };
pub(super) const EITHER: Runc =
    Runc { name: "runc or crun", programs: &[RUNC.programs[0], CRUN.programs[0]] };

pub(super) struct Runc {
    name: &'static str,
    /// Each with the option that leaves cgroups to envc.
    programs: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Default)]
struct RuncDriver {
    command: Vec<String>,
    is_crun: bool,
    tree: PathBuf,
    limits: Limits,
    shared_memory: Option<u64>,
    records_reads: bool,
    keeps_changes: bool,
}

impl Runtime for Runc {
    fn name(&self) -> &'static str {
        self.name
    }

    fn target(&self) -> Target {
        Target::RUNC
    }

    fn program(&self) -> Result<PathBuf> {
        let found = self.programs.iter().find_map(|(name, _)| find_program(name, name).ok());
        found.ok_or_else(|| not_installed(self.name, self.programs[0].0))
    }

    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        _: &Tasks,
        _: &dyn Reporter,
    ) -> Result<PathBuf> {
        image.tree()
    }

    fn drivers(&self, options: &TaskOptions, _: &Tasks) -> Result<Vec<Box<dyn Driver>>> {
        use Promise::*;
        let mut driver = RuncDriver { tree: options.image.place.clone(), ..RuncDriver::default() };
        for promise in options.environment.grants().promises {
            match promise.value {
                Cpus(count) => driver.limits.cpus = Some(count),
                Memory(bytes) => driver.limits.memory = Some(bytes),
                Processes(count) => driver.limits.processes = Some(count.into()),
                Disk(bytes) => driver.limits.disk = Some(bytes),
                SharedMemory(bytes) => driver.shared_memory = Some(bytes),
                RecordReads => driver.records_reads = true,
                Keep(_) => driver.keeps_changes = true,
                // The launcher has only a loopback, and its filter reports every command.
                ClosedNetwork | RecordCommands => {}
                // The image and the `HostPlan` hold these.
                User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_)
                | Deny(_) | Forward(_) | Publish(_) | Credential(_) | Renew(_) | EndExposure(_)
                | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules | Branch(_)
                | Collect(_) | Mount(_) | Login(_) | Instructions(_) | RecordConnections
                | Timeout(_) => {}
                Isolation(_) | GuestPrivilege(_) | HostPrivilege(_) | Confine(_) => {
                    return Err(cannot_hold(self.target(), &promise));
                }
            }
        }
        let with = |(name, option): &(&str, &str)| {
            let program = find_program(name, name).ok()?.display().to_string();
            let command = vec![program, format!("--root={RUN_FOLDER}/state"), option.to_string()];
            Some(Box::new(RuncDriver { command, is_crun: *name == CRUN.name, ..driver.clone() })
                as _)
        };
        Ok(self.programs.iter().filter_map(with).collect())
    }
}

impl Driver for RuncDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_monitored(&self) -> bool {
        false
    }

    fn limit_launcher(&self, pid: u32, made: &mut Vec<PathBuf>) -> Result<GuestCgroups> {
        let held = limits::apply(&self.limits, &Controller::ALL, pid, made)?;
        Ok(held.with_rlimit(self.limits.process_ceiling()))
    }

    fn certificates(&self) -> Result<String> {
        disk::text(&self.tree, &CERTIFICATES[1..]).could_not("read the image's certificates")
    }

    fn configure(
        &mut self,
        guest: &Guest,
        launch: &mut Launch,
        watched: &mut WatchedGuest,
    ) -> Result<Running> {
        // Without root, a runtime can start only the namespace's own root. So the first program
        // makes one more user namespace, in which that same id is the user's.
        let (uid, gid) = if is_real_root() { guest.ids } else { (0, 0) };
        let wrapper =
            if uid == guest.ids.0 { Vec::new() } else { self.wrapper(guest.ids, launch)? };
        launch.config = self.config(guest, (uid, gid), &wrapper).map_err(Error::outside)?;
        let (image, keeps_changes) = (self.tree.clone(), self.keeps_changes);
        launch.root = envc_sandbox::Root::Overlay { image, keeps_changes };
        launch.cgroup_view = Some(CgroupView::new(&self.limits, &watched.held));
        // The overlay's changes are in the launcher's memory if the task's folder cannot take them.
        let in_memory = PathBuf::from(format!("/proc/{}/cwd", guest.launcher));
        watched.folders.push(in_memory.join("upper"));
        watched.memory_folder = Some(in_memory);
        // crun's `exec` also joins the user namespace that the wrapper made, where runc's does not.
        // The wrapper must still run, to use up the one `unshare` that the watcher allows.
        let (uid, gid) = if self.is_crun { guest.ids } else { (uid, gid) };
        // Unless it is told, crun's `exec` starts as root, in `/`, and free to gain privileges.
        let folder = guest.plan.workspace.display();
        let options =
            vec![format!("--user={uid}:{gid}"), format!("--cwd={folder}"), "--no-new-privs".into()];
        let runtime = envc_sandbox::filtered(&self.command, self.records_reads);
        Ok(Running { launcher: guest.launcher, runtime, options, wrapper })
    }
}

impl RuncDriver {
    /// The image's own program is preferred, since the guest then sees nothing of envc's.
    fn wrapper(&self, (user, group): (u32, u32), launch: &mut Launch) -> Result<Vec<String>> {
        let program =
            disk::text(&self.tree, &UNSHARE[1..]).could_not("read the image's unshare")?;
        // BusyBox's lacks this option, and so does util-linux's before 2.35.
        if program.contains("map-user") {
            let maps = [format!("--map-user={user}"), format!("--map-group={group}")];
            return Ok([&[UNSHARE.into()], &maps[..], &["--".into()]].concat());
        }
        let (mounts, words) = envc_monitor::user_mapper((user, group))?;
        launch.mounts.extend(mounts);
        Ok(words)
    }

    fn config(
        &self,
        guest: &Guest,
        ids: (u32, u32),
        wrapper: &[String],
    ) -> oci_spec::Result<String> {
        use LinuxNamespaceType::{Ipc, Mount, Pid, Uts};
        let (is_wrapped, arguments) = (!wrapper.is_empty(), [wrapper, &guest.arguments].concat());
        // Mapping the outer root to the user takes this one. It is gone before the guest's first
        // line.
        let capability = is_wrapped.then_some(Capability::Setfcap);
        let folder = guest.plan.workspace.clone();
        let mut process = oci::process(ids, [&arguments, &guest.variables], folder, capability)?;
        process.set_terminal(Some(guest.has_terminal));
        // A user namespace that changes no id keeps a host account with the guest's uid from its
        // memory, variables and files. The runtime then binds the host's devices, which uid 0 owns.
        let unchanged = |range: IdRange| IdRange { outside: range.inside, ..range };
        let [users, groups] =
            ["uid", "gid"].map(|kind| Vec::from_iter(own_ids(kind).into_iter().map(unchanged)));
        let ranges = (ids.0 != 0).then_some([&users[..], &groups]);
        let linux =
            oci::linux(&[Pid, Ipc, Uts, Mount], ranges, envc_sandbox::runtime_profile(is_wrapped))?;
        let size = self.shared_memory.unwrap_or(DEFAULT_SHARED_MEMORY);
        let shm = ("/dev/shm", format!("nosuid,nodev,mode=1777,size={size}"));
        let mut spec = oci::spec(process, linux, "1m", &[shm])?;
        spec.set_version("1.1.0".into());
        spec.root_mut().iter_mut().for_each(|root| _ = root.set_readonly(None));
        Ok(serde_json::to_string(&spec)?)
    }
}
