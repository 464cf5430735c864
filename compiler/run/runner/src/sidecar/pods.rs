//! A task on Kubernetes. The broker, in the gateway's pod, holds every secret and the repository.
//! The relay, in the agent's pod, holds nothing that the agent may not have.
//!
//! The relay keeps the broker's copy of the clone up to date, since a node can end the agent's pod
//! at any moment. The broker makes the call, so that pod needs no DNS, through which data could leave.

mod broker;
mod copy;
mod left_out;
mod relay;
mod wire;

use std::net::TcpListener;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use broker::{Broker, Kept};
pub use relay::{relay, wait_for_relay};

/// For either pod to be scheduled and started.
const LONGEST_WAIT_FOR_POD: Duration = Duration::from_secs(30 * 60);
/// How long a pod that is being stopped waits for the other.
const LAST_WORDS: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Ports {
    /// The relay's, on the agent's loopback.
    pub proxy: u16,
    /// The relay's, which the broker calls.
    pub control: u16,
    /// The broker's, which the relay passes connections to.
    pub gateway: u16,
    /// The broker's, which only the agent's own policy forbids.
    pub canary: u16,
}

/// What the broker says first. Its last word is the outcome.
#[derive(Serialize, Deserialize)]
enum Call {
    Start {
        authority: String,
        object_format: String,
    },
    /// The reason stays in the broker's log, since it may name the repository.
    Failed,
}

/// What the relay says.
#[derive(Serialize, Deserialize)]
enum Report {
    /// Unless it has been restarted, it is sent the clone next.
    Ready {
        is_restarted: bool,
    },
    /// The agent is about to start, or is running.
    Started,
    /// The changes to the clone follow, but for the places that are left out.
    Save {
        is_last: bool,
        left_out: Vec<String>,
    },
    Failed(Vec<String>),
}

/// With IPv4 too, where the pod has IPv6.
fn any_address(port: u16) -> String {
    let has_six = TcpListener::bind("[::]:0").is_ok();
    format!("{}:{port}", if has_six { "[::]" } else { "0.0.0.0" })
}
