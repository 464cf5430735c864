use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-system-path",
    severity: Error,
    properties: &[Property::RootCause],
    summary: "A system folder of the host is mounted",
    why: "System folders hold password hashes, keys, other processes' memory and raw devices. \
        Write access to one is control of the host.",
    fix: "Mount only the one file that is needed, read-only.",
    container_fix: ContainerFix::Same,
    details: "Reported for `/`, a drive, `/etc`, `/proc`, `/sys`, `/dev`, `/boot`, `/root`, \
        `/usr`, `/var` and a runtime's storage in any mode; for anything writable inside the \
        system's folders; and for the sensitive files in them, such as `/etc/shadow`, a process or \
        a disk.",
    cases: r#"
        error: mount "/" at="/host"
        error: mount "/usr/" at="/mnt/usr"
        error: mount "C:/" at="/c"
        error: mount "/etc/cron.d" at="/c" writable=#true
        error: mount "/proc/1/root" at="/r"
        error: mount "/dev/sda" at="/disk"
        error: mount "/System/Volumes/Data" at="/data"
        error: mount "/opt" at="/opt" writable=#true
        error: devcontainer: "mounts": ["type=bind,source=/etc,target=/host-etc,readonly"]
        error: service: volumes: ["/usr:/mnt/usr"]
        passes: mount "/etc/localtime" at="/etc/localtime"
        passes: mount "/dev/null" at="/workspace/.env"
        passes: mount "/etcetera" at="/etc/app"
        passes: mount "/var/www/site" at="/site" writable=#true
        passes: mount "/root/data" at="/data"
        passes: devcontainer: "mounts": ["type=bind,source=/etc/localtime,target=/etc/localtime,readonly"]
        passes: service: volumes: ["/usr/local/cache"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in cx.reach.folders.iter().filter(|path| path.to.is_system) {
        hits.push(super::broad(path, &format!("the host's `{}`", path.to.bind.absolute)));
    }
}
