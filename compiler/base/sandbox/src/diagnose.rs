//! Why this machine refuses a sandbox, and how to fix it. The kernel says only "not permitted".

use std::io;

use envc_error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetupStep {
    UserNamespace,
    IdMap,
    Namespaces,
    Mounts,
    Proc,
    Overlay,
    Filter,
}

fn is_confined_by_apparmor() -> bool {
    let label = std::fs::read_to_string("/proc/self/attr/apparmor/current");
    label.is_ok_and(|label| label.trim_end().ends_with("(enforce)"))
}

pub(crate) fn diagnose(step: SetupStep, cause: &io::Error) -> Error {
    let setting = |name| std::fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default();
    let is = |name, value| setting(name).trim() == value;
    let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
    let action = match step {
        SetupStep::UserNamespace => "create a user namespace",
        SetupStep::IdMap => "write the user namespace's uid_map",
        SetupStep::Namespaces => "create the sandbox's namespaces",
        SetupStep::Mounts => "mount the sandbox's root",
        SetupStep::Proc => "mount /proc in the sandbox",
        SetupStep::Overlay => "mount the guest's overlay",
        SetupStep::Filter => "install the sandbox's seccomp filter",
    };
    let help = match step {
        SetupStep::UserNamespace | SetupStep::Namespaces
            if cause.kind() == io::ErrorKind::StorageFull =>
        {
            "this machine allows no more namespaces: run `sudo sysctl user.max_user_namespaces=15000`, \
             and check the other `user.max_*_namespaces` settings"
        }
        SetupStep::UserNamespace if is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are off for ordinary users: run \
             `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        SetupStep::UserNamespace | SetupStep::IdMap | SetupStep::Namespaces | SetupStep::Mounts
            // Where seccomp refuses `unshare`, the error is EPERM.
            if is_denied
                && (step != SetupStep::UserNamespace || cause.raw_os_error() == Some(libc::EACCES))
                && is("kernel/apparmor_restrict_unprivileged_userns", "1") =>
        {
            "AppArmor restricts user namespaces, as on Ubuntu 24.04: install envc's .deb, which \
             has a profile for it, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        }
        SetupStep::IdMap if is_denied && is_confined_by_apparmor() => {
            "the AppArmor profile that envc is under denies it: install envc's .deb, which has a \
             profile of its own, or start a container with `--security-opt apparmor=unconfined`"
        }
        SetupStep::UserNamespace => {
            "a container's seccomp profile or a chroot forbids `unshare`: build on the host, or \
             start the container with `--security-opt seccomp=unconfined`"
        }
        SetupStep::IdMap => {
            "/proc must be writable, and root in a container needs the SETFCAP capability"
        }
        SetupStep::Proc => {
            "parts of /proc are masked, as in most containers: start it with \
             `--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=ALL` (Podman)"
        }
        SetupStep::Namespaces | SetupStep::Mounts => {
            "a security module forbids it: in a container, add `--security-opt apparmor=unconfined`"
        }
        SetupStep::Overlay => {
            "envc needs Linux 5.12 or later with overlayfs, and for `keep`, an ENVC_STATE on a \
             local file system such as ext4"
        }
        SetupStep::Filter if cause.kind() == io::ErrorKind::ResourceBusy => {
            "this machine has a seccomp listener of its own, as WSL2 does with mirrored networking, \
             so a build needs subordinate ids: install `newuidmap` (package uidmap), and run `sudo \
             usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`"
        }
        SetupStep::Filter => "envc needs Linux 5.8 or later, with seccomp",
    };
    let cause = match cause.kind() {
        io::ErrorKind::StorageFull => "the limit on namespaces is reached".to_owned(),
        _ => cause.to_string(),
    };
    Error::outside(format!("could not {action}: {cause}")).help(help)
}

pub(crate) trait During<T> {
    fn during(self, step: SetupStep) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: SetupStep) -> Result<T, Error> {
        self.map_err(|cause| diagnose(step, &cause.into()))
    }
}
