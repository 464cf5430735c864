use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-system-path",
    severity: Error,
    summary: "A system folder of the host is mounted",
    why: "System folders hold password hashes, keys, other processes' memory and raw devices. \
        Write access to one is control of the host.",
    fix: "Mount only the one file that is needed, read-only.",
    container_fix: ContainerFix::Same,
    details: "Reported for `/`, a drive, `/etc`, `/proc`, `/sys`, `/dev`, `/boot`, `/root`, \
        `/usr`, `/var` and a runtime's storage in any mode; for anything writable inside the \
        system's folders; and for the sensitive files in them, such as `/etc/shadow`, a \
        process or a disk.",
    fires: &[
        (Error, r#"mount "/" at="/host""#),
        (Error, r#"mount "/usr/" at="/mnt/usr""#),
        (Error, r#"mount "C:/" at="/c""#),
        (Error, r#"mount "/etc/cron.d" at="/c" writable=#true"#),
        (Error, r#"mount "/proc/1/root" at="/r""#),
        (Error, r#"mount "/dev/sda" at="/disk""#),
        (Error, r#"mount "/System/Volumes/Data" at="/data""#),
        (Error, r#"mount "/opt" at="/opt" writable=#true"#),
        (Error, r#"devcontainer: "mounts": ["type=bind,source=/etc,target=/host-etc,readonly"]"#),
        (Error, r#"service: volumes: ["/usr:/mnt/usr"]"#),
    ],
    passes: &[
        r#"mount "/etc/localtime" at="/etc/localtime""#,
        r#"mount "/dev/null" at="/workspace/.env""#,
        r#"mount "/etcetera" at="/etc/app""#,
        r#"mount "/var/www/site" at="/site" writable=#true"#,
        r#"mount "/root/data" at="/data""#,
        r#"devcontainer: "mounts": ["type=bind,source=/etc/localtime,target=/etc/localtime,readonly"]"#,
        r#"service: volumes: ["/usr/local/cache"]"#,
    ],
    check,
};

/// Not to be mounted whole.
const WHOLE: &str =
    "/etc /proc /sys /dev /boot /usr /var /var/lib /bin /sbin /lib /private C:/Windows";
/// Not to be written in any part.
const NO_WRITES: &str = "/etc /proc /sys /boot /usr /bin /sbin /lib /lib64 /nix /snap \
    /opt/homebrew \
    /home/linuxbrew /Applications /Library C:/Windows";
/// Not to be seen in any part.
const NO_READS: &str = "/var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/kubelet \
    ~/.local/share/containers ~/.local/share/docker /etc/shadow /etc/gshadow /etc/ssl/private \
    /proc/kcore /run/secrets /dev/input /dev/pts";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for bind in &cx.binds.all {
        let source = &bind.source;
        let is_inside =
            |list: &str| list.split_whitespace().any(|entry| contains(&place(entry), source));
        let is_whole = (source.parts.is_empty()
            && matches!(source.anchor, Anchor::Root | Anchor::Drive(_)))
            || bind.absolute == place("/root")
            || (bind.writable && ["/opt", "/dev/shm"].map(place).contains(source))
            || WHOLE.split_whitespace().any(|entry| contains(source, &place(entry)));
        let is_process = is_inside("/proc")
            && source
                .parts
                .get(1)
                .is_some_and(|name| name == "self" || name.parse::<u32>().is_ok());
        let is_sensitive =
            is_process || is_inside(NO_READS) || crate::places::is_raw_device(&source.to_string());
        // A checkout may well live in `/usr/src`.
        let is_part =
            !cx.is_in_repository(bind) && (is_sensitive || (bind.writable && is_inside(NO_WRITES)));
        if is_whole || is_part {
            hits.push(super::broad(bind, &format!("the host's `{}`", bind.absolute)));
        }
    }
}
