//! Which target enforces which part of a definition. The book's page is made from this table.

use envc_schema::model::*;
use envc_schema::{Span, Spanned};

use Cell::*;

/// What starts an environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Runc,
    Engine,
    Qemu,
    Compose,
    Devcontainer,
    Kubernetes,
    Firecracker,
    /// A container image, with nothing around it.
    Image,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell {
    /// Outside the guest.
    Holds,
    /// By a part of envc that is inside the guest, out of its user's reach.
    InGuest,
    /// There is nothing for it to apply to.
    Moot,
    /// Left out, with a warning.
    Omits,
    /// An error that a waiver can accept.
    Lacks,
    /// An error that nothing clears.
    Refuses,
}

pub struct Row {
    /// What a waiver's `on` names.
    pub name: &'static str,
    /// Reads on from "cannot".
    pub promise: &'static str,
    /// In the order of [`Target::ALL`].
    pub cells: [Cell; 8],
    help: &'static str,
    /// Where it is asked for. A default has the span of the environment's name.
    place: fn(&Environment) -> Option<Span>,
}

const REMOVE: &str = "Remove it, or start the environment with `envc run`.";
const ACCEPT: &str = "Start the environment with `envc run`, or `waive target-cannot-enforce` \
    with `on=commands` and `on=reads`.";

pub const ENFORCEMENT: &[Row] = &[
    Row {
        name: "isolation",
        promise: "keep `isolation vm`: a container is not a VM",
        cells: [Refuses, Refuses, Holds, Refuses, Refuses, Refuses, Holds, Refuses],
        help: "Use `--target vm` or `--target disk`, or `envc run --runtime qemu`.",
        place: Environment::vm_only,
    },
    Row {
        name: "privileges",
        promise: "grant a privilege on the host",
        cells: [Refuses, Refuses, Refuses, Refuses, Refuses, Refuses, Omits, Omits],
        help: "Remove it. With `isolation vm`, `user root` or `privileged` gives all of a VM, \
            but no device or namespace of the host.",
        place: host_privilege,
    },
    Row {
        name: "root",
        promise: "run the agent as root",
        cells: [Holds, Holds, Holds, Holds, Holds, Refuses, Holds, Holds],
        help: "Pod Security's `restricted` level forbids it; choose another `user`.",
        place: |it| (it.user.uid == 0).then_some(it.user.span),
    },
    Row {
        name: "network",
        promise: "let through what `allow` names, and nothing else",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Omits, Omits],
        help: REMOVE,
        place: |it| first(&it.network.allow),
    },
    Row {
        name: "forward",
        promise: "`forward` a service or `publish` a port",
        cells: [Holds, Holds, Holds, Omits, Omits, Omits, Omits, Omits],
        help: REMOVE,
        place: |it| first(&it.network.forward).or(first(&it.network.publish)),
    },
    Row {
        name: "credential",
        promise: "`inject` or `expose` a credential",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Omits, Omits],
        help: REMOVE,
        place: |it| it.run_credentials().next().map(|each| each.span),
    },
    Row {
        name: "renewal",
        promise: "run a credential's `command` again after its `ttl`",
        cells: [Holds, Holds, Holds, Omits, Omits, Omits, Moot, Moot],
        help: "The gateway gets the value once, and stops adding it after `ttl`.",
        place: |it| {
            let mut sources = it.run_credentials().filter(|each| each.ttl.is_some());
            let renewed = sources.find(|it| matches!(*it.from, CredentialSource::Command(_)));
            renewed.map(|each| each.from.span)
        },
    },
    Row {
        name: "ttl",
        promise: "end the task at the `ttl` of an exposed credential",
        cells: [Holds, Holds, Holds, Lacks, Lacks, Holds, Moot, Moot],
        help: "Use `inject` in place of `expose`, or `envc run`.",
        place: |it| it.exposure_limits().next().map(|ttl| ttl.span),
    },
    Row {
        name: "workspace",
        promise: "give a private clone, and hold its hand-off to `only`, `hide` and `protect`",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Omits, Omits],
        help: REMOVE,
        place: |it| written(it, "workspace").or(written(it, "handoff")),
    },
    Row {
        name: "bind",
        promise: "bind the workspace",
        cells: [Holds, Holds, Holds, Refuses, Refuses, Refuses, Omits, Omits],
        help: "Use `mode=clone`, or `envc run`.",
        place: |it| (*it.workspace.mode == WorkspaceMode::Bind).then_some(it.workspace.mode.span),
    },
    Row {
        name: "submodules",
        promise: "clone `submodules`",
        cells: [Holds, Holds, Holds, Omits, Omits, Omits, Moot, Moot],
        help: REMOVE,
        place: |it| written(it, "workspace.submodules").filter(|_| it.workspace.submodules),
    },
    Row {
        name: "mount",
        promise: "`mount` a path of the host",
        cells: [Holds, Holds, Holds, Holds, Holds, Omits, Omits, Omits],
        help: REMOVE,
        place: |it| first(&it.mounts),
    },
    Row {
        name: "keep",
        promise: "`keep` or `collect` files beyond the container's life",
        cells: [Holds, Holds, Holds, Omits, Omits, Omits, Omits, Omits],
        help: "Only what is committed or left in the workspace comes back.",
        place: |it| first(&it.keep).or(first(&it.handoff.collect)),
    },
    Row {
        name: "setup",
        promise: "start a `service` or run `setup`",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Omits, Omits],
        help: REMOVE,
        place: |it| first(&it.services).or(first(&it.setup)),
    },
    Row {
        name: "connections",
        promise: "record connections",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Moot, Omits],
        help: REMOVE,
        place: |it| audited(it, &it.audit.network),
    },
    Row {
        name: "commands",
        promise: "record commands",
        cells: [Holds, InGuest, InGuest, Lacks, Lacks, Lacks, Lacks, Omits],
        help: ACCEPT,
        place: |it| audited(it, &it.audit.commands),
    },
    Row {
        name: "reads",
        promise: "record reads",
        cells: [Holds, InGuest, InGuest, Lacks, Lacks, Lacks, Lacks, Omits],
        help: ACCEPT,
        place: |it| audited(it, &it.audit.reads),
    },
    Row {
        name: "memory",
        promise: "limit `memory` and `cpus`",
        cells: [Holds, Holds, Holds, Holds, Holds, Holds, Holds, Omits],
        help: REMOVE,
        place: |it| first(&it.resources.memory).or(first(&it.resources.cpus)),
    },
    Row {
        name: "processes",
        promise: "limit `processes`",
        cells: [Holds, Holds, InGuest, Holds, Holds, Lacks, Lacks, Omits],
        help: REMOVE,
        place: |it| first(&it.resources.processes),
    },
    Row {
        name: "shm",
        promise: "limit `shm`",
        cells: [Holds, Holds, InGuest, Holds, Holds, Holds, Lacks, Omits],
        help: REMOVE,
        place: |it| first(&it.resources.shm),
    },
    Row {
        name: "disk",
        promise: "limit `disk`",
        cells: [Holds, Holds, Holds, Lacks, Lacks, Holds, Lacks, Omits],
        help: REMOVE,
        place: |it| first(&it.resources.disk),
    },
    Row {
        name: "timeout",
        promise: "end the task at its `timeout`",
        cells: [Holds, Holds, Holds, Lacks, Lacks, Holds, Lacks, Omits],
        help: REMOVE,
        place: |it| first(&it.resources.timeout),
    },
];

/// A part of a definition that a target does not give.
pub struct Shortfall {
    pub span: Span,
    pub message: String,
    pub help: &'static str,
}

impl Target {
    pub const ALL: [(Self, &str); 8] = [
        (Self::Runc, "runc or crun"),
        (Self::Engine, "Docker or Podman"),
        (Self::Qemu, "QEMU"),
        (Self::Compose, "Compose"),
        (Self::Devcontainer, "a devcontainer"),
        (Self::Kubernetes, "Kubernetes"),
        (Self::Firecracker, "Firecracker"),
        (Self::Image, "an image alone"),
    ];

    /// Why it cannot start `environment`, whatever is waived.
    pub fn refusals(self, environment: &Environment) -> Vec<Shortfall> {
        let rows = ENFORCEMENT.iter().filter(|row| row.cell(self) == Refuses);
        rows.filter_map(|row| row.shortfall(self, environment)).collect()
    }
}

impl Row {
    pub(crate) fn cell(&self, target: Target) -> Cell {
        self.cells[target as usize]
    }

    /// What to say if `environment` asks for this and `target` does not give it.
    pub(crate) fn shortfall(&self, target: Target, environment: &Environment) -> Option<Shortfall> {
        let message = format!("{} cannot {}", Target::ALL[target as usize].1, self.promise);
        Some(Shortfall { span: (self.place)(environment)?, message, help: self.help })
    }
}

fn first<'a, T: 'a>(all: impl IntoIterator<Item = &'a Spanned<T>>) -> Option<Span> {
    all.into_iter().next().map(|each| each.span)
}

fn written(environment: &Environment, path: &str) -> Option<Span> {
    first(environment.written.iter().filter(|node| node.value == path))
}

fn audited(environment: &Environment, flag: &Option<Spanned<bool>>) -> Option<Span> {
    flag.as_ref().map_or(Some(environment.name.span), |flag| flag.value.then_some(flag.span))
}

/// One who owns a VM has all that its kernel can give, and nothing of the host's.
fn host_privilege(environment: &Environment) -> Option<Span> {
    first(environment.privileges.iter().filter(|each| {
        environment.owns_its_vm().is_none()
            || matches!(each.value, Privilege::Device(_) | Privilege::HostNamespace(_))
    }))
}
