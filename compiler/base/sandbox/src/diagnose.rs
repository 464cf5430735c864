//! Why this machine refuses a sandbox, and the mend. The kernel says only "not permitted".

use std::io;

use envc_error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    UserNamespace,
    IdMap,
    Namespaces,
    Mounts,
    Proc,
    Overlay,
    Filter,
}

pub(crate) fn diagnose(step: Step, cause: &io::Error) -> Error {
    let setting = |name| std::fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default();
    let is = |name, value| setting(name).trim() == value;
    let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
    let action = match step {
        Step::UserNamespace => "create a user namespace",
        Step::IdMap => "write the user namespace's uid_map",
        Step::Namespaces => "create the sandbox's namespaces",
        Step::Mounts => "mount the sandbox's root",
        Step::Proc => "mount /proc in the sandbox",
        Step::Overlay => "mount the guest's overlay",
        Step::Filter => "install the sandbox's seccomp filter",
    };
    let help = match step {
        Step::UserNamespace | Step::Namespaces if cause.kind() == io::ErrorKind::StorageFull => {
            "this machine allows no more namespaces: run `sudo sysctl user.max_user_namespaces=15000`, \
             and check the other `user.max_*_namespaces` settings"
        }
        Step::UserNamespace if is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are off for ordinary users: run \
             `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        Step::IdMap | Step::Namespaces | Step::Mounts
            if is_denied && is("kernel/apparmor_restrict_unprivileged_userns", "1") =>
        {
            "AppArmor restricts user namespaces, as on Ubuntu 24.04: install envc's .deb, which \
             has a profile for it, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        }
        Step::UserNamespace => {
            "a container's seccomp profile or a chroot forbids `unshare`: build on the host, or \
             start the container with `--security-opt seccomp=unconfined`"
        }
        Step::IdMap => {
            "/proc must be writable, and root in a container needs the SETFCAP capability"
        }
        Step::Proc => {
            "parts of /proc are masked, as in most containers: start it with \
             `--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=ALL` (Podman)"
        }
        Step::Namespaces | Step::Mounts => {
            "a security module forbids it: in a container, add `--security-opt apparmor=unconfined`"
        }
        Step::Overlay => {
            "envc needs Linux 5.12 or later with overlayfs, and for `keep`, an ENVC_STATE on a \
             local file system such as ext4"
        }
        Step::Filter if cause.kind() == io::ErrorKind::ResourceBusy => {
            "something around envc already listens to seccomp: give your user ranges in \
             /etc/subuid and /etc/subgid, and install `newuidmap`"
        }
        Step::Filter => "envc needs Linux 5.8 or later, with seccomp",
    };
    let cause = match cause.kind() {
        io::ErrorKind::StorageFull => "the limit on namespaces is reached".to_owned(),
        _ => cause.to_string(),
    };
    Error::outside(format!("could not {action}: {cause}")).help(help)
}

pub(crate) trait During<T> {
    fn during(self, step: Step) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, Error> {
        self.map_err(|cause| diagnose(step, &cause.into()))
    }
}
