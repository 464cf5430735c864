//! How long a package source or a registry is waited for, and how often it is asked again.

use std::fmt::Display;
use std::time::Duration;

use crate::HttpFailure;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500)];

/// Repeats `attempt` while its failure is temporary, up to four times in all.
pub fn retry<T>(
    what: impl Display,
    mut attempt: impl FnMut() -> Result<T, HttpFailure>,
) -> Result<T, HttpFailure> {
    for pause in RETRY_PAUSES {
        match attempt() {
            Err(HttpFailure::Temporary { cause, retry_after }) => {
                let pause = retry_after.clamp(pause, LONGEST_PAUSE);
                tracing::info!("waiting {pause:?} to try {what} again, because {cause}");
                std::thread::sleep(pause);
            }
            outcome => return outcome,
        }
    }
    attempt()
}
