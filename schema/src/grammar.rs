//! Which nodes may stand where, what they take and what they mean. The book's reference and an
//! editor's help both come from here.

use crate::syntax::Shape;

const fn bare(usage: &'static str, about: &'static str) -> Shape {
    Shape { about, ..Shape::new(usage) }
}

const fn one(usage: &'static str, about: &'static str) -> Shape {
    bare(usage, about).arguments(1, 1)
}

const fn many(usage: &'static str, about: &'static str) -> Shape {
    bare(usage, about).arguments(1, usize::MAX)
}

const VERSION: Shape = one("envc 1", "The version of the language");

pub(crate) const DEFINITION: &[Shape] = &[
    VERSION,
    many(r#"import "shared.envc.kdl""#, "Adds the templates of another file of the repository"),
    one("environment agent { … }", "What an agent's environment holds and may reach")
        .children(BODY),
    one("template rust { … }", "Nodes that environments share through `use`").children(BODY),
];

const BODY: &[Shape] = &[
    many("use rust", "Applies templates, in order. Those named `envc:…` come with envc"),
    one(r#"description "Fixes flaky tests""#, "What the environment is for"),
    bare("image { debian trixie }", "What is installed").children(IMAGE),
    one("isolation vm", "It runs only in a VM, where the agent may be root"),
    one(
        "user agent uid=1000",
        "The agent's account; by default `agent`, 1000. Only `root` has uid 0",
    )
    .optional(&["uid"]),
    bare(r#"env LANG="C.UTF-8""#, "Variables. Values are literal, but for `$PATH`")
        .optional(Shape::ANY),
    one(r#"service db { run "start-db" }"#, "A process beside the agent, in the guest").children(
        &[
            one(r#"run "start-db""#, "The shell command that starts it"),
            one(r#"ready "pg_isready""#, "A command that succeeds once it is up"),
        ],
    ),
    many(r#"setup "make migrate""#, "Shell commands that run first"),
    many(
        r#"command "bash" "-l""#,
        "What starts. A single string that is more than a path runs under `/bin/sh -c`",
    ),
    bare(
        r#"workspace "." at="/workspace" mode=clone"#,
        "By default the definition's folder, at `/workspace`, as a private `clone`. `mode=bind` \
         gives the host's own files, writable",
    )
    .arguments(0, 1)
    .optional(&["at", "mode"])
    .children(&[
        many(r#"only "src""#, "Gitignore patterns for what alone is visible"),
        many(r#"hide "**/.env""#, "Gitignore patterns for what is not visible"),
        many(r#"protect ".github""#, "Gitignore patterns for what cannot be changed"),
        one("submodules #true", "Clones submodules too"),
    ]),
    one(
        r#"mount "~/datasets" at="/data""#,
        "A path of the host, read-only unless `writable=#true`",
    )
    .required(&["at"])
    .optional(&["writable"]),
    many(r#"keep "~/.cache/notes""#, "Guest paths that a resumed task gets back"),
    bare(r#"network { allow "api.example" }"#, "What the guest may reach. All else is refused")
        .children(NETWORK),
    one("credential model { … }", "A secret of the host, and how the guest may use it")
        .children(CREDENTIAL),
    bare(r#"handoff branch="agent/{task}""#, "The branch that returns the work")
        .optional(&["branch"])
        .children(&[many(r#"collect "report""#, "Files to return beside the branch")]),
    bare("audit commands=#true reads=#true network=#true", "What is logged; by default all of it")
        .optional(&["commands", "reads", "network"]),
    bare(r#"resources cpus=2 memory="4GiB""#, "The most that a task may use").optional(&[
        "cpus",
        "memory",
        "processes",
        "shm",
        "disk",
        "timeout",
    ]),
    bare(
        "privileges { capability SYS_PTRACE }",
        "Ways out of confinement, said so as to be reviewed",
    )
    .children(&[
        bare("privileged", "Every capability and device"),
        many("capability SYS_PTRACE", "Linux capabilities"),
        bare("namespace network=host", "Shares the host's namespaces")
            .optional(&["network", "pid", "ipc"]),
        one("seccomp unconfined", "No filter on system calls"),
        many(r#"device "/dev/kvm""#, "Devices of the host"),
    ]),
    WAIVE.optional(&["on", "until"]),
    one(
        r#"todo "Choose the hosts that it needs""#,
        "Fails `check` until it is deleted. `init --from` writes these",
    ),
];

const WAIVE: Shape = one(
    r#"waive agent-is-root reason="Tests an installer""#,
    "Accepts a rule's findings. `on=` narrows it to one subject, and `until=` is its last day",
)
.required(&["reason"]);

const ALLOW: Shape = bare(
    r#"allow "api.example" port=443"#,
    "Hosts, on port 443 or `port=` (a number or `\"*\"`). `methods=\"GET HEAD\"`, `path=` and \
     `git=fetch` or `git=push` narrow it. A push reaches only the task's own branch, and those in \
     `branches=\"fix/* docs\"`. `address=` names a private address that the host may \
     resolve to. Or `registry=`: downloads from this machine's source for `apt`, `cargo`, \
     `conda`, `npm` or `python`",
)
.arguments(0, usize::MAX)
.optional(&["registry", "port", "methods", "path", "git", "branches", "address"]);

const NETWORK: &[Shape] = &[
    ALLOW,
    many(r#"deny "vault.example""#, "Wins over `allow`. Every port, or `port=`")
        .optional(&["port"]),
    one(
        r#"forward search host="127.0.0.1:7700" port=7700"#,
        "One service that the host reaches, on the guest's loopback",
    )
    .required(&["host", "port"]),
    many("publish 5173", "Guest ports, on the host's loopback"),
];

const IMAGE: &[Shape] = &[
    one(
        "debian trixie",
        "The base: `bookworm` or `trixie`. `key=` replaces the archive's keys, for a mirror that \
         signs with its own",
    )
    .optional(&["key"]),
    one("ubuntu noble", "The base: `jammy`, `noble` or `resolute`").optional(&["key"]),
    one(r#"from "registry.example/base:stable""#, "An OCI image as the base"),
    many(r#"platform "linux/amd64""#, "`\"linux/amd64\"`, `\"linux/arm64\"` or both"),
    one(
        r#"repository "https://apt.example" suite=stable key="keys/apt.asc""#,
        "A further apt archive. `components=` is a list with spaces, by default `main`. A suite \
         that ends in `/` is a flat repository, with no components. The URL cannot hold a login",
    )
    .required(&["suite", "key"])
    .optional(&["components"]),
    many("apt git curl", "Packages, as `name` or `\"name=version\"`"),
    many(r#"conda "nodejs=22""#, "Packages from conda-forge"),
    bare(
        r#"tool npm="prettier""#,
        "One program, pinned in the lock: `npm=\"NAME[@VERSION]\"` or `python=\"NAME[==VERSION]\"`",
    )
    .optional(&["npm", "python"]),
    one(
        r#"download "https://dl.example/tool" sha256="…" to="/opt/tool""#,
        "One file. `unpack=#true` extracts it, and `platform=` limits it to one platform",
    )
    .required(&["sha256", "to"])
    .optional(&["unpack", "platform"]),
    one(r#"copy "config/gitconfig" to="/etc/gitconfig""#, "A file or folder of the repository")
        .required(&["to"]),
    bare(r#"dependencies cargo="Cargo.lock""#, "A project's dependencies, from its lock files")
        .optional(&["cargo", "npm", "python"]),
    one(r#"step "generate" { run "make" }"#, "Shell commands that change the image").children(&[
        many(r#"input "Makefile""#, "The only files of the repository that it sees"),
        many(r#"run "make""#, "Its commands, which run under `sh -e`"),
        one("user agent", "Its account; by default root"),
        ALLOW,
        many(r#"discard "/root/.cache""#, "Paths to drop afterwards"),
    ]),
    one(
        r#"cache "registry.example/envs" signer="keys/ci.pub""#,
        "Where a signed build can be pulled from",
    )
    .required(&["signer"]),
    one(r#"max-age "14d""#, "How old the locked packages may get"),
];

const CREDENTIAL: &[Shape] = &[
    bare(
        "from env=MODEL_API_KEY",
        "One of `env=`, `file=` (perhaps with a `json=` pointer) and `command=`, on the host",
    )
    .optional(&["env", "file", "json", "command"]),
    one(
        r#"inject "api.example" bearer=#true as=MODEL_API_KEY"#,
        "The gateway adds the secret as one of `header=NAME`, `bearer=#true` and `basic=USER`. \
         `as=` names a guest variable for a placeholder. It allows no host by itself",
    )
    .optional(&["header", "bearer", "basic", "as"]),
    bare("expose env=MODEL_API_KEY", "The guest gets the secret itself").optional(&["env", "file"]),
    many(
        r#"scope "inference""#,
        "What the secret permits. A claim, which reviewers and rules take on trust",
    ),
    one(r#"ttl "4h""#, "How long it may be used"),
    one("during run", "When it is available: `run`, the default, or `build`"),
];

pub(crate) const POLICY: &[Shape] = &[
    VERSION,
    bare("policy { … }", "Limits on all of a repository's or a machine's environments")
        .children(&[
        bare(
            "level agent-is-root error",
            "All of the rule's findings are `error`, `warning` or `note`",
        )
        .arguments(2, 2),
        many("forbid runtime-socket", "These rules' findings are errors, and no waiver counts"),
        bare(
            r#"limits waiver="90d""#,
            "`waiver=`: each needs an `until` no further away. `credential=`: each needs a `ttl` \
             no longer. `image-age=`: the locked packages may be no older",
        )
        .optional(&["waiver", "credential", "image-age"]),
        many(
            r#"images "registry.example/team/*""#,
            "The permitted bases and caches. A distribution is matched as `debian:trixie`",
        ),
        bare(
            r#"egress { allow "*.corp.example" }"#,
            "The most that an environment may allow or forward, build steps included",
        )
        .children(&[ALLOW]),
        many(
            r#"production "*.prod.example" "PROD_*""#,
            "Hosts and credential names for the rule `production-endpoint`",
        ),
        Shape { about: "As in a definition, for all of them or for the one in `file=`", ..WAIVE }
            .optional(&["on", "until", "file"]),
    ]),
];
