//! The things that whatever starts an environment must enforce or provide.

use crate::model::*;

/// Match it with no wildcard, so that a new variant does not compile until it is enforced.
#[derive(Clone, Debug, PartialEq)]
pub enum Promise {
    Isolation(Isolation),
    /// Run the agent as this user.
    User(User),
    /// That user is root.
    Root,
    /// A privilege that counts against the host's kernel.
    HostPrivilege(Privilege),
    /// A privilege in a VM that the agent owns.
    GuestPrivilege(Privilege),

    /// Refuse every connection that nothing else lets through.
    ClosedNetwork,
    Allow(Allow),
    Deny(Deny),
    Forward(Forward),
    Publish(u16),

    /// Inject or expose a secret, for no longer than its `ttl`.
    Credential(Credential),
    /// Run a credential's command again after its `ttl`.
    Renew(Duration),
    /// End the task at the `ttl` of a secret that the guest holds.
    EndExposure(Duration),
    /// Share a login between tasks, and keep it from other hosts, the log and the branch.
    Login(Login),
    /// Copy a path of the user's home to the guest's, without its secrets.
    Instructions(HostPath),

    /// Give the agent a private clone, and return its work as a branch.
    Clone(Checkout),
    /// Give the agent the host's own checkout.
    Bind(Checkout),
    Only(String),
    Hide(String),
    Protect(String),
    Submodules,
    /// The branch of the hand-off, where one is written.
    Branch(String),
    Collect(String),
    Mount(Mount),
    Keep(String),

    Variable(Variable),
    Service(Service),
    Setup(String),
    Command(Vec<String>),

    RecordConnections,
    RecordCommands,
    RecordReads,

    Cpus(f64),
    Memory(u64),
    Processes(u32),
    SharedMemory(u64),
    Disk(u64),
    Timeout(Duration),

    /// Only the other formats make these, and Docker or Podman keeps them.
    Confine(Confinement),
}

/// A repository of the host, and its place in the guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkout {
    pub source: HostPath,
    pub at: String,
}

impl Default for Checkout {
    fn default() -> Self {
        Self { source: HostPath::new(Anchor::Repository), at: "/workspace".into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Confinement {
    ReadOnlyRoot,
    /// A runtime such as `runsc`.
    Runtime(String),
    NoNewPrivileges,
    /// In upper case, without `CAP_`.
    DropCapability(String),
}
