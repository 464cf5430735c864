//! An environment, and the parts of it that concern the running guest.

use super::{
    AgentSettings, Container, Credential, Duration, HostPath, Image, Login, Network, Waiver,
};
use crate::{FileId, Span, Spanned};

model! {
    /// One definition file with all that it imports.
    #[derive(Default)]
    pub struct Definition {
        pub environments: Vec<Environment>,
        /// Each template of a file that has no environment, composed as if it were one.
        pub templates: Vec<Environment>,
        /// The file itself, then its imports.
        #[serde(skip)]
        pub files: Vec<FileId>,
        /// Those from a registry or from git.
        #[serde(skip)]
        pub imports: Vec<Spanned<crate::imports::Import>>,
    }

    /// Where one agent works. Whatever is left out is not granted.
    pub struct Environment {
        pub name: Spanned<String>,
        pub description: Option<Spanned<String>>,
        pub image: Image,
        /// The boundary that it must run behind. Without one, any runtime may start it.
        pub isolation: Option<Spanned<Isolation>>,
        /// Without a `user` node, `agent` with uid 1000 at the span of the name.
        pub user: Spanned<User>,
        pub env: Vec<Spanned<Variable>>,
        pub services: Vec<Spanned<Service>>,
        /// Shell commands that run in the guest before `command`.
        pub setup: Vec<Spanned<String>>,
        /// The program and its arguments.
        pub command: Option<Spanned<Vec<String>>>,
        pub workspace: Workspace,
        pub mounts: Vec<Spanned<Mount>>,
        /// Guest paths that a resumed task gets back.
        pub keep: Vec<Spanned<String>>,
        pub network: Network,
        pub credentials: Vec<Spanned<Credential>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub logins: Vec<Spanned<Login>>,
        /// Paths below the user's home that are copied to the guest's.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub instructions: Vec<Spanned<HostPath>>,
        pub handoff: Handoff,
        pub audit: Audit,
        pub resources: Resources,
        pub privileges: Vec<Spanned<Privilege>>,
        pub waivers: Vec<Spanned<Waiver>>,
        /// What someone must settle before the environment is used.
        pub todos: Vec<Spanned<String>>,
        /// Present if the environment is written in another format than KDL.
        #[serde(skip)]
        pub container: Option<Container>,
        /// Present if this is an agent's own settings or a CI job. Then there is no guest, and of
        /// the rest only the name, the waivers and the extent count.
        #[serde(skip)]
        pub agent: Option<AgentSettings>,
        /// Every node that was written, in templates too, by its dotted path: `image.conda`.
        /// Each template that was applied is here as `template.NAME`, where it is defined.
        #[serde(skip)]
        pub written: Vec<Spanned<String>>,
        /// The environment's own text.
        #[serde(skip)]
        pub extent: Span,
    }

    /// The account that the agent runs as.
    pub struct User {
        pub name: String,
        pub uid: u32,
    }

    /// An environment variable of the guest.
    pub struct Variable {
        pub name: String,
        /// Literal, but for `$PATH`.
        pub value: String,
    }

    /// A process that runs in the guest beside the agent.
    pub struct Service {
        pub name: String,
        pub run: Spanned<String>,
        /// A command that succeeds once the service is up.
        pub ready: Option<Spanned<String>>,
    }

    /// The code that the agent works on. Defaults have the span of the environment's name.
    pub struct Workspace {
        pub source: Spanned<HostPath>,
        pub at: Spanned<String>,
        /// Spans the whole `workspace` line that chose it.
        pub mode: Spanned<WorkspaceMode>,
        /// Gitignore patterns. If there are any, nothing else is visible.
        pub only: Vec<Spanned<String>>,
        /// Gitignore patterns for what is not visible.
        pub hide: Vec<Spanned<String>>,
        /// Gitignore patterns for what the agent may not change.
        pub protect: Vec<Spanned<String>>,
        pub submodules: bool,
    }

    /// A host path that the guest sees.
    pub struct Mount {
        pub source: HostPath,
        /// Absolute, or under `~`.
        pub at: String,
        pub writable: bool,
    }

    /// How work leaves the guest.
    #[derive(Default)]
    pub struct Handoff {
        /// The branch to create; `{task}` stands for the task's name. By default `agent/{task}`.
        pub branch: Option<Spanned<String>>,
        /// Workspace paths to copy out beside the branch.
        pub collect: Vec<Spanned<String>>,
    }

    /// What is recorded. Everything is, unless switched off here.
    #[derive(Default)]
    pub struct Audit {
        pub commands: Option<Spanned<bool>>,
        pub reads: Option<Spanned<bool>>,
        pub network: Option<Spanned<bool>>,
    }

    /// Limits on one task. Sizes are in bytes.
    #[derive(Default)]
    pub struct Resources {
        pub cpus: Option<Spanned<f64>>,
        pub memory: Option<Spanned<u64>>,
        pub processes: Option<Spanned<u32>>,
        pub shm: Option<Spanned<u64>>,
        /// What the task may add to the host's disks, in its workspace, its image and its mounts.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub disk: Option<Spanned<u64>>,
        pub timeout: Option<Spanned<Duration>>,
    }

    /// One way in which the guest is less confined than by default.
    pub enum Privilege {
        Privileged,
        /// In upper case, without `CAP_`.
        Capability(String),
        HostNamespace(Namespace),
        SeccompUnconfined,
        Device(String),
    }
}

keywords! {
    /// Whether the agent gets a private repository or the host's own files.
    WorkspaceMode, "mode" { Clone = "clone", Bind = "bind" }
}

keywords! {
    /// What must stand between the agent and the host.
    Isolation, "isolation" { Vm = "vm" }
}

keywords! {
    /// A kernel namespace that can be shared with the host.
    Namespace, "namespace" { Network = "network", Pid = "pid", Ipc = "ipc" }
}

impl User {
    pub fn home(&self) -> String {
        if self.name == "root" { "/root".into() } else { format!("/home/{}", self.name) }
    }

    /// A guest path with a leading `~` replaced by this user's home.
    pub fn expand(&self, path: &str) -> String {
        path.strip_prefix('~').map_or_else(|| path.into(), |rest| self.home() + rest)
    }
}

impl Privilege {
    /// Whether it reaches the host even from inside a VM.
    pub fn is_of_host(&self) -> bool {
        matches!(self, Self::Device(_) | Self::HostNamespace(_))
    }
}

impl Audit {
    pub fn is_on(switch: &Option<Spanned<bool>>) -> bool {
        switch.as_ref().is_none_or(|switch| switch.value)
    }
}

impl Handoff {
    pub fn branch_of(&self, task: &str) -> String {
        self.branch.as_deref().map_or("agent/{task}", String::as_str).replace("{task}", task)
    }
}

impl Environment {
    /// Where it says that only a VM may run it.
    pub fn vm_only(&self) -> Option<Span> {
        self.isolation.as_ref().map(|isolation| isolation.span)
    }

    /// Where the agent is given all of its own VM, the kernel too.
    pub fn owns_its_vm(&self) -> Option<Span> {
        let privileged = self.privileges.iter().find(|each| each.value == Privilege::Privileged);
        let root = (self.user.uid == 0).then_some(self.user.span);
        self.vm_only().and(privileged.map(|each| each.span).or(root))
    }

    /// The credentials that a task gets.
    pub fn run_credentials(&self) -> impl Iterator<Item = &Spanned<Credential>> {
        self.credentials.iter().filter(|each| each.during == super::Phase::Run)
    }

    /// The credentials that its steps get.
    pub fn build_credentials(&self) -> impl Iterator<Item = &Spanned<Credential>> {
        let all = self.credentials.iter().filter(|_| !self.image.steps.is_empty());
        all.filter(|each| each.during == super::Phase::Build)
    }
}
