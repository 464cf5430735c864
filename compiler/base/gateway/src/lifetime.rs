//! How long one value of a credential lasts, and with it each connection that it opened.

use std::time::{Duration, Instant, SystemTime};

use crate::machine::Machine;

/// Timers stop while the host sleeps, so the clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub(crate) struct Lifetime {
    pub credential: String,
    pub ttl: Duration,
    /// The first clock stops while the host sleeps, and the second can be set back.
    since: (Instant, SystemTime),
}

impl Lifetime {
    pub(crate) fn start(credential: &str, ttl: Duration, machine: &Machine) -> Self {
        Self { credential: credential.into(), ttl, since: (Instant::now(), (machine.clock)()) }
    }

    pub(crate) fn left(&self, machine: &Machine) -> Duration {
        let by_date = (machine.clock)().duration_since(self.since.1).unwrap_or_default();
        self.ttl.saturating_sub(self.since.0.elapsed().max(by_date))
    }
}

/// Waits for the first of them to end. With none, it waits for ever.
pub(crate) async fn first_to_end<'a>(lifetimes: &'a [Lifetime], machine: &Machine) -> &'a Lifetime {
    loop {
        let all = lifetimes.iter().map(|lifetime| (lifetime.left(machine), lifetime));
        match all.min_by_key(|(left, _)| *left) {
            Some((Duration::ZERO, lifetime)) => return lifetime,
            Some((left, _)) => tokio::time::sleep(left.min(CLOCK_CHECK)).await,
            None => std::future::pending().await,
        }
    }
}
