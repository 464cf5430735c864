//! How long a package source or a registry is waited for, and how often it is asked again.

use std::time::{Duration, Instant};

use crate::{Http, HttpFailure};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may say that it is busy, in stall timeouts.
pub(crate) const STALLS_WHILE_BUSY: u32 = 4;
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500)];

impl Http {
    /// Repeats `attempt` while its failure is temporary: four times in all for a fault, and up to a
    /// time limit while `server` is busy.
    pub fn retry<T>(
        &self,
        server: &str,
        mut attempt: impl FnMut() -> Result<T, HttpFailure>,
    ) -> Result<T, HttpFailure> {
        let (mut after_faults, mut first_refusal) = (RETRY_PAUSES.into_iter(), None);
        loop {
            self.pauses.wait(server)?;
            let started = Instant::now();
            match attempt() {
                Err(HttpFailure::Temporary { cause, retry_after }) if retry_after.is_zero() => {
                    let Some(pause) = after_faults.next() else {
                        return Err(HttpFailure::temporary(cause));
                    };
                    tracing::info!("waiting {pause:?} to try {server} again, because {cause}");
                    std::thread::sleep(pause);
                }
                Err(HttpFailure::Temporary { cause, retry_after }) => {
                    let first = *first_refusal.get_or_insert_with(Instant::now);
                    self.pauses.refused(server, &cause, retry_after, first)?;
                }
                outcome => {
                    self.pauses.served(server, started);
                    return outcome;
                }
            }
        }
    }
}
