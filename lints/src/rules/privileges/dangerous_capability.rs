use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "dangerous-capability",
    severity: Error,
    properties: &[],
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

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::held(cx, |it| {
        matches!(it, Privilege::Capability(_) | Privilege::Device(_))
    }));
}
