//! The parts of an OCI runtime's `config.json` that a task and a bundle have in common.
//!
//! The defaults of `oci-spec` grant capabilities and set limits, so each of those is replaced here.

use std::path::PathBuf;

use oci_spec::runtime::{
    Capability, Linux, LinuxCapabilities, LinuxIdMapping, LinuxIdMappingBuilder,
    LinuxNamespaceBuilder, LinuxNamespaceType, Mount, Process, ProcessBuilder, Root, Spec,
    SpecBuilder, UserBuilder,
};
use oci_spec::{Result, runtime};

use crate::{GUEST_ROOT, IdRange};

const MASKED: [&str; 5] =
    ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"];
/// The parts of `/proc` that no confined guest can write.
pub const READ_ONLY: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// It can never gain a privilege.
pub fn process(
    (uid, gid): (u32, u32),
    [arguments, variables]: [&[String]; 2],
    folder: PathBuf,
    capability: Option<Capability>,
) -> Result<Process> {
    let held = || Some(runtime::Capabilities::from_iter(capability));
    let mut capabilities = LinuxCapabilities::default();
    capabilities.set_bounding(held()).set_effective(held()).set_permitted(held());
    capabilities.set_inheritable(None).set_ambient(None);
    let user = UserBuilder::default().uid(uid).gid(gid).build()?;
    let process = ProcessBuilder::default().user(user).args(arguments).env(variables).cwd(folder);
    let mut process = process.capabilities(capabilities).no_new_privileges(true).build()?;
    process.set_rlimits(None);
    Ok(process)
}

/// With the `ranges` of users and groups, it also has a user namespace.
pub fn linux(
    namespaces: &[LinuxNamespaceType],
    ranges: Option<[&[IdRange]; 2]>,
    seccomp: serde_json::Value,
) -> Result<Linux> {
    let kinds = namespaces.iter().copied().chain(ranges.map(|_| LinuxNamespaceType::User));
    let namespaces = kinds.map(|kind| LinuxNamespaceBuilder::default().typ(kind).build());
    let mut linux = Linux::default();
    linux.set_namespaces(Some(namespaces.collect::<Result<_>>()?)).set_resources(None);
    linux.set_masked_paths(Some(MASKED.map(String::from).into()));
    linux.set_readonly_paths(Some(READ_ONLY.map(String::from).into()));
    linux.set_seccomp(Some(serde_json::from_value(seccomp)?));
    if let Some([users, groups]) = ranges {
        linux.set_uid_mappings(Some(mappings(users)?)).set_gid_mappings(Some(mappings(groups)?));
    }
    Ok(linux)
}

fn mappings(ranges: &[IdRange]) -> Result<Vec<LinuxIdMapping>> {
    let mapping = |&IdRange { inside, outside, count }| {
        LinuxIdMappingBuilder::default().container_id(inside).host_id(outside).size(count).build()
    };
    ranges.iter().map(mapping).collect()
}

/// Its root is read-only. `in_memory` has the place and the options of each tmpfs beside `/dev`.
pub fn spec(
    process: Process,
    linux: Linux,
    size_of_dev: &str,
    in_memory: &[(&str, String)],
) -> Result<Spec> {
    let mount = |at: &str, kind: &str, options: &str| {
        let mut mount = Mount::default();
        mount.set_destination(at.into()).set_typ(Some(kind.into())).set_source(Some(kind.into()));
        mount.set_options(Some(options.split(',').map(String::from).collect()));
        mount
    };
    let mut mounts = vec![
        mount("/proc", "proc", "nosuid,noexec,nodev"),
        mount("/dev", "tmpfs", &format!("nosuid,mode=755,size={size_of_dev}")),
        mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
    ];
    mounts.extend(in_memory.iter().map(|(at, options)| mount(at, "tmpfs", options)));
    let mut root = Root::default();
    root.set_path(GUEST_ROOT.into()).set_readonly(Some(true));
    let spec =
        SpecBuilder::default().version("1.0.2").hostname(crate::network::GUEST_NAME).root(root);
    spec.process(process).mounts(mounts).linux(linux).build()
}
