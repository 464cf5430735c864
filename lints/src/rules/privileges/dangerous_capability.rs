use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "dangerous-capability",
    severity: Error,
    properties: &[],
    summary: "A capability or device reaches past the sandbox",
    why: "It lets the guest act on the kernel or the hardware that it shares with the host.",
    fix: "Remove it. For work that needs it, add `isolation vm`.",
    container_fix: ContainerFix::All(
        "Remove it. For work that needs it, build a VM. If a firewall needs `NET_ADMIN`, set its \
        rules in a sidecar whose network the agent joins.",
    ),
    details: "`ALL`, `SYS_ADMIN`, `SYS_MODULE`, `SYS_RAWIO`, `DAC_READ_SEARCH`, `BPF`, `MAC_ADMIN` \
        and raw disks or memory are errors. `SYS_PTRACE` is a note. Other devices, and other \
        capabilities beyond a container's usual set, are warnings. With `isolation vm`, only \
        devices are reported.",
    cases: r#"
        error: privileges { capability CAP_SYS_ADMIN }
        error: privileges { device "/dev/nvme0n1" }
        warning: privileges { capability net_admin }
        error: isolation vm; privileges { device "/dev/sda" }
        warning: privileges { device "/dev/kvm" }
        note: privileges { capability SYS_PTRACE }
        note: devcontainer: "capAdd": ["SYS_PTRACE"]
        error: service: cap_add: [CAP_SYS_ADMIN]
        passes: isolation vm; privileges { capability SYS_ADMIN }
        passes: privileges { capability CHOWN NET_BIND_SERVICE }
        passes: privileges { device "/dev/net/tun" }
        passes: devcontainer: "runArgs": ["--device=/dev/net/tun"]
        passes: service: cap_drop: [ALL]
            cap_add: [CHOWN, SETUID]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::held(cx, |it| {
        matches!(it, Privilege::Capability(_) | Privilege::Device(_))
    }));
}
