//! The things that a grant can permit.

use std::collections::BTreeSet;

use crate::model::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Ability {
    Bind(Bind),
    /// Read a private clone of this repository.
    Clone(HostPath),
    Submodules,
    /// See or change what a gitignore pattern lets through, less what later patterns take back.
    /// With no pattern, that is the whole workspace.
    Open {
        list: PatternList,
        pattern: Option<String>,
        unless: BTreeSet<String>,
    },
    Volume(Volume),
    /// Keep a guest path between runs.
    Keep(String),
    /// Hand a workspace path to the host.
    Collect(String),

    /// Connect through the gateway, or through a firewall's rule.
    Connect(Allow),
    Forward(Forward),
    /// Connect to any host, past any gateway.
    Route,
    /// Reach the other members of a network.
    JoinNetwork(Attachment),
    /// Share a namespace with another service, which is named.
    JoinNamespace(Namespace, String),
    /// Find an address under a name.
    Resolve {
        name: String,
        address: String,
    },
    Listen(PublishedPort),

    /// Have a secret for as long as its `ttl`, in the ways that the next two say.
    Borrow(Secret),
    /// Have the gateway send a secret to a host.
    UseSecret(Secret, Host),
    HoldSecret(Secret, Exposure),
    /// Do with a secret what this scope says, or anything if none is stated.
    Scope(Secret, Option<String>),
    /// Read and replace a login that other tasks share.
    HoldLogin(Login),
    /// Read a copy of a path of the host, without the secrets that envc recognises.
    ReadCopy(HostPath),
    /// Read a variable of the host.
    HoldVariable(Passthrough),
    /// Have the host run a shell line.
    RunOnHost(String),
    /// Run the commands that match this with no prompt. `*` is any text.
    RunUnasked(String),

    Root,
    Sudo,
    Privilege(Privilege),
    /// Run under a container's security option, written `name=value`.
    SecurityOption(String),
    Unrecorded(Record),
    /// Use up to an amount, or with no written limit.
    Consume(Resource, Option<f64>),

    /// Build on an image. A distribution is written `debian:trixie`.
    Pull(String),
    /// Install whatever a key signs. `source` is `None` for the distribution's own archive.
    Trust {
        source: Option<String>,
        key: RepositoryFile,
    },
    /// Pass the check despite a finding.
    Waive(Waiver),
    /// Something that no rule judges, in words that follow "can".
    Other(String),
    /// Whatever a file or a setting that was not read permits.
    Unknown(Unread),
}

/// A host path that appears in the guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: HostPath,
    /// Absolute.
    pub at: String,
    pub writable: bool,
    pub is_workspace: bool,
}

/// A declared credential, without the ways in which it is used.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    pub name: String,
    pub from: CredentialSource,
    pub ttl: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternList {
    Only,
    Hide,
    Protect,
}

/// What a log can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Commands,
    Reads,
    Connections,
    /// What a container prints.
    Output,
}

/// Sizes are in bytes, and times in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpus,
    Memory,
    Processes,
    SharedMemory,
    Disk,
    Time,
    PackageAge,
    SecretLifetime,
    WaiverLifetime,
}

impl HostAccess {
    /// Access with no limit on its requests.
    pub fn plain(host: Host, port: Port) -> Self {
        let (methods, branches) = Default::default();
        Self { host, port, methods, path: None, git: None, branches, address: None, tls: None }
    }

    /// The host, and the address that it may resolve to.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        std::iter::once(&self.host).chain(&self.address)
    }
}
