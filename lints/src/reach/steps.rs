//! The nodes and edges of the graph, and the words for them in a finding's path.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    /// A path in the guest.
    Path(String),
    /// A path on the host.
    HostPath(String),
    Socket(String),
    Credential(String),
    Service(String),
    Destination(String),
    HostProgram(String),
    Privilege(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    Reads,
    Writes,
    Connects,
    /// Connects to where an outsider can collect what is sent.
    Sends,
    /// Leads from a secret to where it can be sent.
    SentTo,
    Pushes,
    /// Has the gateway use a credential that stays out of sight.
    Uses,
    Holds,
    Is,
    RunBy,
    Controls,
    Starts,
    Joins,
    Reaches,
    UsedBy,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostPath(name) | Self::HostProgram(name) => write!(f, "{name} on the host"),
            Self::Path(name)
            | Self::Socket(name)
            | Self::Credential(name)
            | Self::Service(name)
            | Self::Destination(name)
            | Self::Privilege(name) => write!(f, "{name}"),
        }
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Connects => "connects to",
            Self::Sends => "sends data to",
            Self::SentTo => "sent to",
            Self::Pushes => "pushes to",
            Self::Uses => "uses",
            Self::Holds => "holds",
            Self::Is => "which is",
            Self::RunBy => "run by",
            Self::Controls => "controls",
            Self::Starts => "starts",
            Self::Joins => "is in",
            Self::Reaches => "reaches",
            Self::UsedBy => "used by",
        })
    }
}
