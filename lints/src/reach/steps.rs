//! The edges of the graph, and the words for them in a finding's path.

use std::fmt;

/// An edge, and the name of the node that it leads to.
pub(crate) type Step = (Edge, String);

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
