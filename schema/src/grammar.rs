//! Which nodes may stand where, and what they take.

use crate::syntax::Shape;

const fn bare(usage: &'static str) -> Shape {
    Shape::new(usage)
}

const fn one(usage: &'static str) -> Shape {
    Shape::new(usage).arguments(1, 1)
}

const fn many(usage: &'static str) -> Shape {
    Shape::new(usage).arguments(1, usize::MAX)
}

const VERSION: Shape = one("envc 1");

pub(crate) const DEFINITION: &[Shape] = &[
    VERSION,
    many(r#"import "shared.envc.kdl""#),
    one("environment agent { … }").children(BODY),
    one("template rust { … }").children(BODY),
];

const BODY: &[Shape] = &[
    many("use rust"),
    one(r#"description "Fixes flaky tests""#),
    bare("image { debian trixie }").children(IMAGE),
    one("isolation vm"),
    one("user agent uid=1000").optional(&["uid"]),
    bare(r#"env LANG="C.UTF-8""#).optional(Shape::ANY),
    one(r#"service db { run "start-db" }"#)
        .children(&[one(r#"run "start-db""#), one(r#"ready "pg_isready""#)]),
    many(r#"setup "make migrate""#),
    many(r#"command "bash" "-l""#),
    bare(r#"workspace "." at="/workspace" mode=clone"#)
        .arguments(0, 1)
        .optional(&["at", "mode"])
        .children(&[
            many(r#"only "src""#),
            many(r#"hide "**/.env""#),
            many(r#"protect ".github""#),
            one("submodules #true"),
        ]),
    one(r#"mount "~/datasets" at="/data""#).required(&["at"]).optional(&["writable"]),
    many(r#"keep "~/.cache/notes""#),
    bare(r#"network { allow "api.example" }"#).children(&[
        ALLOW,
        many(r#"deny "vault.example""#).optional(&["port"]),
        one(r#"forward search host="127.0.0.1:7700" port=7700"#).required(&["host", "port"]),
        many("publish 5173"),
    ]),
    one("credential model { … }").children(CREDENTIAL),
    bare(r#"handoff branch="agent/{task}""#)
        .optional(&["branch"])
        .children(&[many(r#"collect "report""#)]),
    bare("audit commands=#true reads=#true network=#true")
        .optional(&["commands", "reads", "network"]),
    bare(r#"resources cpus=2 memory="4GiB""#).optional(&[
        "cpus",
        "memory",
        "processes",
        "shm",
        "timeout",
    ]),
    bare("privileges { capability SYS_PTRACE }").children(&[
        bare("privileged"),
        many("capability SYS_PTRACE"),
        bare("namespace network=host").optional(&["network", "pid", "ipc"]),
        one("seccomp unconfined"),
        many(r#"device "/dev/kvm""#),
    ]),
    WAIVE.optional(&["on", "until"]),
    one(r#"todo "Choose the hosts that it needs""#),
];

const WAIVE: Shape =
    one(r#"waive agent-is-root reason="Tests an installer""#).required(&["reason"]);

const ALLOW: Shape = bare(r#"allow "api.example" port=443"#)
    .arguments(0, usize::MAX)
    .optional(&["registry", "port", "methods", "path", "git", "address"]);

const IMAGE: &[Shape] = &[
    one("debian trixie").optional(&["key"]),
    one("ubuntu noble").optional(&["key"]),
    one(r#"from "registry.example/base:stable""#),
    many(r#"platform "linux/amd64""#),
    one(r#"repository "https://apt.example" suite=stable key="keys/apt.asc""#)
        .required(&["suite", "key"])
        .optional(&["components"]),
    many("apt git curl"),
    many(r#"conda "nodejs=22""#),
    bare(r#"tool npm="prettier""#).optional(&["npm", "python"]),
    one(r#"download "https://dl.example/tool" sha256="…" to="/opt/tool""#)
        .required(&["sha256", "to"])
        .optional(&["unpack", "platform"]),
    one(r#"copy "config/gitconfig" to="/etc/gitconfig""#).required(&["to"]),
    bare(r#"dependencies cargo="Cargo.lock""#).optional(&["cargo", "npm", "python"]),
    one(r#"step "generate" { run "make" }"#).children(&[
        many(r#"input "Makefile""#),
        many(r#"run "make""#),
        one("user agent"),
        ALLOW,
        many(r#"discard "/root/.cache""#),
    ]),
    one(r#"cache "registry.example/envs" signer="keys/ci.pub""#).required(&["signer"]),
    one(r#"max-age "14d""#),
];

const CREDENTIAL: &[Shape] = &[
    bare("from env=MODEL_API_KEY").optional(&["env", "file", "json", "command"]),
    one(r#"inject "api.example" bearer=#true as=MODEL_API_KEY"#)
        .optional(&["header", "bearer", "basic", "as"]),
    bare("expose env=MODEL_API_KEY").optional(&["env", "file"]),
    many(r#"scope "inference""#),
    one(r#"ttl "4h""#),
    one("during run"),
];

pub(crate) const POLICY: &[Shape] = &[
    VERSION,
    bare("policy { … }").children(&[
        bare("level agent-is-root error").arguments(2, 2),
        many("forbid runtime-socket"),
        bare(r#"limits waiver="90d""#).optional(&["waiver", "credential", "image-age"]),
        many(r#"images "registry.example/team/*""#),
        bare(r#"egress { allow "*.corp.example" }"#).children(&[ALLOW]),
        many(r#"production "*.prod.example" "PROD_*""#),
        WAIVE.optional(&["on", "until", "file"]),
    ]),
];
