use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "dangerous-capability",
    severity: Error,
    summary: "A capability or device reaches past the sandbox",
    why: "It lets the guest act on the kernel or the hardware that it shares with the host.",
    fix: "Remove it. For work that needs it, add `isolation vm`.",
    container_fix: ContainerFix::All("Remove it. For work that needs it, build a VM."),
    details: "`ALL`, `SYS_ADMIN`, `SYS_MODULE`, `SYS_RAWIO`, `DAC_READ_SEARCH`, `BPF`, `MAC_ADMIN` \
        and raw disks or memory are errors. `SYS_PTRACE` is a note. Other devices, and other \
        capabilities beyond a container's usual set, are warnings. With `isolation vm`, only \
        devices are reported.",
    fires: &[
        (Error, "privileges { capability CAP_SYS_ADMIN }"),
        (Error, r#"privileges { device "/dev/nvme0n1" }"#),
        (Warning, "privileges { capability net_admin }"),
        (Error, r#"isolation vm; privileges { device "/dev/sda" }"#),
        (Warning, r#"privileges { device "/dev/kvm" }"#),
        (Note, "privileges { capability SYS_PTRACE }"),
        (Note, r#"devcontainer: "capAdd": ["SYS_PTRACE"]"#),
        (Error, "service: cap_add: [CAP_SYS_ADMIN]"),
    ],
    passes: &[
        "isolation vm; privileges { capability SYS_ADMIN }",
        "privileges { capability CHOWN NET_BIND_SERVICE }",
        r#"privileges { device "/dev/net/tun" }"#,
        r#"devcontainer: "runArgs": ["--device=/dev/net/tun"]"#,
        "service: cap_drop: [ALL]
cap_add: [CHOWN, SETUID]",
    ],
    check,
};

const ESCAPES: &str = "ALL SYS_ADMIN SYS_MODULE SYS_RAWIO DAC_READ_SEARCH BPF MAC_ADMIN";
const USUAL: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE \
    NET_RAW \
    SETFCAP SETGID SETPCAP SETUID SYS_CHROOT /dev/net/tun /dev/null /dev/zero /dev/random \
    /dev/urandom";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for privilege in cx.host_privileges() {
        let (kind, name) = match &privilege.value {
            Privilege::Capability(name) => ("capability", name),
            Privilege::Device(path) => ("device", path),
            _ => continue,
        };
        let is_in = |list: &str| list.split(' ').any(|entry| entry == name);
        let severity = match name.as_str() {
            _ if is_in(USUAL) => continue,
            _ if is_in(ESCAPES) || crate::places::is_raw_device(name) => Error,
            "SYS_PTRACE" => Note,
            _ => Warning,
        };
        hits.push(
            super::holds(privilege.span, &format!("the {kind} `{name}`"))
                .on(name)
                .severity(severity),
        );
    }
}
