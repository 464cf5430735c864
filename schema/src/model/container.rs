//! What a devcontainer, a Compose service or a Dockerfile says beyond the common fields.
//!
//! Host binds, literal variables, privileges, the user, the command and the base image are in the
//! [`Environment`](super::Environment) itself. Without a workspace bind, its mode is `Clone`.

use super::{HostPath, Namespace, Variable};
use crate::{Span, Spanned};

/// The effective configuration of one container that Docker or Podman would start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub format: ContainerFormat,
    pub role: Role,
    /// False if the user is left to an image that was not read. It is then taken to be root.
    pub is_user_known: bool,
    /// Where a Feature gives the user `sudo` without a password.
    pub sudo: Option<Span>,
    pub volumes: Vec<Spanned<Volume>>,
    /// Binds that are marked read-only in a way that the runtime drops. They are writable in
    /// `mounts`, under the same span.
    pub dropped_read_only: Vec<Span>,
    pub passed: Vec<Spanned<Passthrough>>,
    /// The values that `.env` or an `env_file` gives to variables in `passed`. They are not written
    /// at their span, and may be secrets: judge them, and never print them.
    pub stored: Vec<Spanned<Variable>>,
    /// Empty with no network, the host's network, or another service's. The default network has
    /// the span of the environment's name.
    pub networks: Vec<Spanned<Attachment>>,
    /// Namespaces that are those of another service or container, by its name.
    pub joined: Vec<Spanned<(Namespace, String)>>,
    pub ports: Vec<Spanned<PublishedPort>>,
    /// A name and the address that it is given, which may be `host-gateway`.
    pub extra_hosts: Vec<Spanned<(String, String)>>,
    /// In lower case, as `name=value`: `apparmor=unconfined`, `no-new-privileges=true`. Only
    /// `seccomp=unconfined` is a privilege of the environment instead.
    pub security_options: Vec<Spanned<String>>,
    /// In upper case, without `CAP_`.
    pub dropped_capabilities: Vec<Spanned<String>>,
    /// As `name=value`.
    pub sysctls: Vec<Spanned<String>>,
    /// What is permitted that no rule judges, such as a further group. Each reads on from "can".
    pub allowances: Vec<Spanned<String>>,
    /// Where the root file system is made read-only.
    pub read_only_root: Option<Span>,
    /// A runtime other than the usual ones, such as `runsc`.
    pub runtime: Option<Spanned<String>>,
    /// Where logging is turned off.
    pub no_logging: Option<Span>,
    /// Shell lines that run on the host, from the workspace's folder.
    pub host_commands: Vec<Spanned<String>>,
    /// Shell lines that run in the guest, other than the environment's `command`.
    pub hooks: Vec<Spanned<(Stage, String)>>,
    /// The last stage that an editor waits for, if that is written.
    pub wait_for: Option<Spanned<Stage>>,
    pub features: Vec<Spanned<Feature>>,
    /// The ids of editor extensions, in lower case.
    pub extensions: Vec<Spanned<String>>,
    pub build: Build,
    /// Addresses of Compose files that are included from elsewhere.
    pub remote_includes: Vec<Spanned<String>>,
    /// Every file that the next launch reads, or would read if it existed.
    pub inputs: Vec<HostPath>,
    /// What could change the verdict and was not read.
    pub unread: Vec<Spanned<Unread>>,
}

/// The format of the file that was checked. A devcontainer's Compose services have its format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerFormat {
    #[default]
    Devcontainer,
    Compose,
    Dockerfile,
    Kubernetes,
    /// Docker's `sbxenv.yaml`.
    Sbxenv,
    /// A `docker run` in a script, a Makefile or a justfile.
    Launcher,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The agent works here, or may: in a Compose file on its own, that is every service.
    #[default]
    Agent,
    /// Another service than the one that a devcontainer names, or another container of its pod.
    Neighbour,
}

/// Storage that is no host path. It hides what a shallower bind has at the same place.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub kind: VolumeKind,
    pub at: String,
    pub writable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeKind {
    /// It outlives the container. `is_shared` if other projects can have the same name.
    Named {
        name: String,
        is_shared: bool,
    },
    Anonymous,
    Tmpfs,
}

/// A guest variable that takes the value of one of the host's.
#[derive(Clone, Debug, PartialEq)]
pub struct Passthrough {
    pub name: String,
    /// The host's variable, or a key of `.env` or an `env_file`.
    pub from: String,
}

/// A network that the container is on.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    /// It has no route to the outside.
    pub is_internal: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublishedPort {
    /// Every address of the host, if absent.
    pub host_address: Option<String>,
    /// A port or a range, in the guest.
    pub port: String,
}

/// When a command runs in the guest, earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Entrypoint,
    OnCreate,
    UpdateContent,
    PostCreate,
    PostStart,
    PostAttach,
}

/// A devcontainer Feature. What it is known to add is already in the model, under its span.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub reference: String,
    /// It is local, names a digest, or is in `devcontainer-lock.json`.
    pub is_pinned: bool,
    pub options: Vec<(String, String)>,
}

/// How the image is built: the Dockerfile's target stage and what that draws on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Build {
    /// Each image that is pulled, by `image`, `FROM` or `COPY --from`. Never `scratch`, a stage,
    /// or the name that a service gives its own build.
    pub images: Vec<Spanned<String>>,
    /// `ARG` and `build.args`, each with its value if it is given one.
    pub arguments: Vec<Spanned<(String, Option<String>)>>,
    /// `ENV` in the stages that are shipped.
    pub variables: Vec<Spanned<(String, String)>>,
    /// `RUN` lines and their here-documents, each with whether its stage is shipped.
    pub commands: Vec<Spanned<(String, bool)>>,
    /// What `COPY` and `ADD` take from the context into the stages that are shipped.
    pub copies: Vec<Spanned<ContextCopy>>,
    /// Addresses that `ADD` fetches, each with whether it has a checksum.
    pub downloads: Vec<Spanned<(String, bool)>>,
    pub context: Option<HostPath>,
    /// The patterns of the `.dockerignore` that applies.
    pub ignored: Vec<String>,
    /// The instructions in their order, for `init` to convert. The last stage is the target.
    pub stages: Vec<RecipeStage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecipeStage {
    /// In lower case.
    pub name: String,
    /// The image that it starts from, itself or through `parent`.
    pub base: Option<String>,
    /// An earlier stage.
    pub parent: Option<usize>,
    pub actions: Vec<Spanned<RecipeAction>>,
}

/// Except in `Run`, variables are replaced, and one with no known value is `${NAME}`. A `to` is
/// absolute, and ends in `/` if it is a folder.
#[derive(Clone, Debug, PartialEq)]
pub enum RecipeAction {
    Argument(String, Option<String>),
    Variable(String, String),
    Folder(String),
    User(String),
    Shell(Vec<String>),
    Run(String),
    Copy {
        copy: ContextCopy,
        mode: Option<String>,
    },
    CopyFrom {
        from: String,
        sources: Vec<String>,
        to: String,
    },
    Download {
        url: String,
        checksum: Option<String>,
        to: String,
    },
    /// It changes the image in another way, as a `RUN` with a mounted secret does.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContextCopy {
    /// Its last parts may be patterns.
    pub source: HostPath,
    /// Absolute, in the image. It ends in `/` if it is a folder.
    pub to: String,
    /// The `--chown` value.
    pub owner: Option<String>,
    /// The `--exclude` patterns, which start at the source.
    pub excluded: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unread {
    /// A whole clause, such as "the Dockerfile `docker/Dockerfile` does not exist".
    pub message: String,
    /// What a waiver's `on` names.
    pub subject: String,
    pub help: String,
}

impl PublishedPort {
    /// The one address of the host that it is on. `None` is all of them.
    pub fn address(&self) -> Option<&str> {
        let is_all =
            |address: &&str| ["", "0.0.0.0", "::"].contains(&address.trim_matches(['[', ']']));
        self.host_address.as_deref().filter(|address| !is_all(address))
    }
}
