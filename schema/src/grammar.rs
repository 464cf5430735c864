//! Which nodes are allowed where, what they take and what they mean. The book's reference and an
//! editor's help both come from here.

use crate::model::{DEPENDENCY_KEYS, TOOL_KEYS};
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

const IMPORT_KEYS: &[&str] = &["key", "unsigned", "ref", "path"];

const VERSION: Shape = one("envc 1", "The version of the language");

pub(crate) const DEFINITION: &[Shape] = &[
    VERSION,
    many(
        r#"import "shared.envc.kdl""#,
        "Adds the templates of another file of the repository, or of a release at an `oci://` or \
         `git+https://` address",
    )
    .optional(IMPORT_KEYS),
    one("environment agent { … }", "What an agent's environment contains and may access")
        .children(BODY),
    one("template rust { … }", "Nodes that environments share through `use`").children(BODY),
];

const BODY: &[Shape] = &[
    many(
        "use rust",
        "Applies templates, in order. Templates named `envc:…` are built in. One of those takes \
         `key=`, the host's variable with its key, and `api=`, another server's URL, with that \
         server's `header=`, `bearer=#true` or private `address=`. Or it takes `login=#true`, for \
         a subscription",
    )
    .optional(&["api", "key", "header", "bearer", "address", "login"]),
    one(r#"description "Fixes flaky tests""#, "What the environment is for"),
    bare("image { debian trixie }", "What is installed").children(IMAGE),
    one("isolation vm", "Requires a VM, where the agent may be root"),
    one(
        "user agent uid=1000",
        "The agent's account; by default `agent`, 1000. Only `root` has uid 0",
    )
    .optional(&["uid"]),
    bare(r#"env LANG="C.UTF-8""#, "Environment variables. Only `$PATH` is expanded in values")
        .optional(Shape::ANY),
    one(r#"service db { run "start-db" }"#, "A background process in the guest").children(&[
        one(r#"run "start-db""#, "The shell command that starts it"),
        one(r#"ready "pg_isready""#, "A command that succeeds once the service is ready"),
    ]),
    many(r#"setup "make migrate""#, "Shell commands that run before `command`"),
    many(
        r#"command "bash" "-l""#,
        "The task's command. A single string with spaces or shell syntax runs under `/bin/sh -c`",
    ),
    bare(
        r#"workspace "." at="/workspace" mode=clone"#,
        "The files that the agent works on. The default is a private `clone` of the definition's \
         folder at `/workspace`. `mode=bind` mounts the host's own files, writable",
    )
    .arguments(0, 1)
    .optional(&["at", "mode"])
    .children(&[
        many(r#"only "src""#, "Gitignore patterns. Only matching files are visible"),
        many(r#"hide "**/.env""#, "Gitignore patterns. Matching files are hidden"),
        many(r#"protect ".github""#, "Gitignore patterns. Matching files cannot be changed"),
        one("submodules #true", "Clones submodules too"),
    ]),
    one(
        r#"mount "~/datasets" at="/data""#,
        "A path of the host, read-only unless `writable=#true`",
    )
    .required(&["at"])
    .optional(&["writable"]),
    many(r#"keep "~/.cache/notes""#, "Guest paths that are saved, and restored by `--resume`"),
    bare(r#"network { allow "api.example" }"#, "The only destinations that the guest may reach")
        .children(NETWORK),
    one("credential model { … }", "A secret on the host, and how the guest may use it")
        .children(CREDENTIAL),
    one("login claude { … }", "A sign-in that is made in the guest, and that later tasks share")
        .children(&[
            many(r#"keep "~/.claude/.credentials.json""#, "The guest's files that hold the token"),
            many(
                r#"host "api.example""#,
                "The provider's hosts. Each also needs an `allow`, and no other host may have one",
            ),
        ]),
    many(
        r#"instructions "~/.claude/CLAUDE.md""#,
        "Files and folders of your home that are copied to the guest's, without their secrets. \
         Missing ones are skipped",
    ),
    bare(r#"handoff branch="agent/{task}""#, "The branch that receives the work")
        .optional(&["branch"])
        .children(&[many(r#"collect "report""#, "Files to copy out when the task ends")]),
    bare("audit commands=#true reads=#true network=#true", "What is logged; by default all three")
        .optional(&["commands", "reads", "network"]),
    bare(r#"resources cpus=2 memory="4GiB""#, "A task's resource limits").optional(RESOURCES),
    bare("privileges { capability SYS_PTRACE }", "Privileges that weaken the sandbox").children(&[
        bare("privileged", "Every capability and device"),
        many("capability SYS_PTRACE", "Linux capabilities"),
        bare("namespace network=host", "Shares the host's namespaces")
            .optional(&["network", "pid", "ipc"]),
        one("seccomp unconfined", "Turns off the system call filter"),
        many(r#"device "/dev/kvm""#, "Devices of the host"),
    ]),
    WAIVE.optional(&["on", "until"]),
    one(
        r#"todo "Choose the hosts that it needs""#,
        "Makes `check` fail until you delete it. `init --from` writes these",
    ),
];

const RESOURCES: &[&str] = &["cpus", "memory", "processes", "shm", "disk", "timeout"];

const WAIVE: Shape = one(
    r#"waive agent-is-root reason="Tests an installer""#,
    "Accepts a rule's findings. `on=` narrows it to one subject, and `until=` is the last day \
     that it applies",
)
.required(&["reason"]);

const ALLOW: Shape = bare(
    r#"allow "api.example" port=443"#,
    "Allows hosts, on port 443 or on `port=` (a number or `\"*\"`). `methods=\"GET HEAD\"`, \
     `path=`, `git=fetch` and `git=push` restrict the requests. A push may update only the task's \
     own branch and those in `branches=\"fix/* docs\"`. `address=` names a private address that \
     the host may resolve to. `tls=opaque` passes TLS through unread, for pinned and client \
     certificates. In place of hosts, `registry=` allows downloads from this machine's source for \
     an ecosystem, such as `apt` or `npm`",
)
.arguments(0, usize::MAX)
.optional(&["registry", "port", "methods", "path", "git", "branches", "address", "tls"]);

const NETWORK: &[Shape] = &[
    ALLOW,
    many(
        r#"deny "vault.example""#,
        "Blocks hosts, on every port or on `port=`. It overrides `allow`",
    )
    .optional(&["port"]),
    one(
        r#"forward search host="127.0.0.1:7700" port=7700"#,
        "Makes a service that the host can reach available on the guest's localhost",
    )
    .required(&["host", "port"]),
    many("publish 5173", "Makes guest ports available on the host's localhost"),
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
        "An extra apt repository. `components=` is a space-separated list, by default `main`. A \
         suite that ends in `/` is a flat repository, with no components. The URL cannot contain \
         a login",
    )
    .required(&["suite", "key"])
    .optional(&["components"]),
    many("apt git curl", "Packages, as `name` or `\"name=version\"`"),
    many(r#"conda "nodejs=22""#, "Packages from conda-forge"),
    bare(
        r#"tool npm="prettier""#,
        "One program, pinned in the lock: `npm=\"NAME[@VERSION]\"` or `python=\"NAME[==VERSION]\"`",
    )
    .optional(TOOL_KEYS),
    one(
        r#"download "https://dl.example/tool" sha256="…" to="/opt/tool""#,
        "One file. `unpack=#true` extracts it, and `platform=` limits it to one platform",
    )
    .required(&["sha256", "to"])
    .optional(&["unpack", "platform"]),
    one(r#"copy "config/gitconfig" to="/etc/gitconfig""#, "A file or folder of the repository")
        .required(&["to"]),
    bare(r#"dependencies cargo="Cargo.lock""#, "A project's dependencies, from its lock files")
        .optional(DEPENDENCY_KEYS),
    one(r#"step "generate" { run "make" }"#, "Shell commands that change the image").children(&[
        many(r#"input "Makefile""#, "The repository files that the step can read"),
        many(r#"run "make""#, "The step's commands, which run under `sh -e`"),
        one("user agent", "The user that runs the step; by default root"),
        ALLOW,
        many(r#"discard "/root/.cache""#, "Paths to delete after the step"),
        one("record #true", "Pins the step's downloads in the lock, and gives builds only those"),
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
        "Where the secret comes from on the host: `env=`, `command=`, or `file=` with an optional \
         `json=` pointer",
    )
    .optional(&["env", "file", "json", "command"]),
    one(
        r#"inject "api.example" bearer=#true as=MODEL_API_KEY"#,
        "The gateway adds the secret to requests, as `header=NAME`, `bearer=#true` or \
         `basic=USER`. `as=` sets a guest variable to a placeholder. The host also needs an \
         `allow`",
    )
    .optional(&["header", "bearer", "basic", "as"]),
    bare("expose env=MODEL_API_KEY", "The guest gets the secret itself").optional(&["env", "file"]),
    many(
        r#"scope "inference""#,
        "Tells reviewers and rules what the secret permits. envc cannot verify it",
    ),
    one(r#"ttl "4h""#, "How long the secret may be used"),
    one("during run", "When the secret is available: `run`, the default, or `build`"),
];

pub(crate) const POLICY: &[Shape] = &[
    VERSION,
    one(
        r#"import "oci://registry.example/team/envc:1" key="keys/platform.pub""#,
        "Also applies the policy of a release, which this file cannot weaken",
    )
    .optional(IMPORT_KEYS),
    bare("policy { … }", "Limits on all of a repository's or a machine's environments")
        .children(LIMITS),
];

const LIMITS: &[Shape] = &[
    bare("level agent-is-root error", "Sets a rule's severity to `error`, `warning` or `note`")
        .arguments(2, 2),
    many("forbid runtime-socket", "Makes these rules' findings errors that cannot be waived")
        .optional(&["reason"]),
    bare(
        r#"limits waiver="90d""#,
        "Maximum durations: `waiver=` for each waiver's `until`, `credential=` for each \
         credential's `ttl`, and `image-age=` for locked packages. The first two make `until` \
         and `ttl` required",
    )
    .optional(&["waiver", "credential", "image-age", "reason"]),
    many(
        r#"images "registry.example/team/*""#,
        "The permitted bases and caches. A distribution is matched as `debian:trixie`",
    )
    .optional(&["reason"]),
    bare(
        r#"egress { allow "*.corp.example" }"#,
        "The only destinations that environments and build steps may allow or forward. Without \
         `sources`, it also bounds the hosts that an image's content comes from",
    )
    .optional(&["reason"])
    .children(&[ALLOW]),
    bare(
        r#"sources { allow "apt.corp.example" }"#,
        "The only hosts and registries that an image's content may come from",
    )
    .optional(&["reason"])
    .children(&[ALLOW]),
    bare(
        r#"require timeout="8h""#,
        "What every environment must have: a `template=`, which `from=` ties to the place that \
         defines it, a `protect=` pattern, or a `timeout=` of at most that long",
    )
    .optional(&["template", "from", "protect", "timeout", "reason"]),
    bare(
        r#"ban host="*.paste.example""#,
        "What no environment may have: a `host=`, or a `package=` of any or of one `ecosystem=`",
    )
    .optional(&["package", "ecosystem", "host", "reason"]),
    bare(r#"mcp { url "https://mcp.corp.example/*" }"#, "The only MCP servers that are permitted")
        .optional(&["reason"])
        .children(&[
            many(r#"npm "@corp/tracker-mcp""#, "Packages that `npx` or the like may run"),
            many(r#"python "corp-mcp==1.*""#, "Packages that `uvx` or `pipx run` may run"),
            many(
                r#"command "corp-mcp" "--stdio" "*""#,
                "One command, word by word. A last `*` stands for any further words",
            ),
            many(r#"url "https://mcp.corp.example/*""#, "Remote servers"),
        ]),
    one("waivers own", "Only this policy's own waivers count").optional(&["reason"]),
    one("permit baseline", "Lets `check --baseline` hide what this policy forbids or limits"),
    many(
        r#"production "*.prod.example" "PROD_*""#,
        "Hosts and credential names for the rule `production-endpoint`",
    ),
    many(
        r#"exclude "examples" "/docs/samples""#,
        "Gitignore patterns for files that `check` passes over unless they are named",
    ),
    Shape { about: "A waiver for every definition, or only for `file=` or `repository=`", ..WAIVE }
        .optional(&["on", "until", "file", "repository"]),
];
