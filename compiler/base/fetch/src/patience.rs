//! How long a package source or a registry is waited for.

use std::time::Duration;

use envc_error::{Error, Result};
use reqwest::blocking::Response;

pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const USUAL_STALL_SECONDS: u16 = 30;
const LONGEST_PAUSE_SECONDS: u64 = 30;

/// The longest wait for any one answer or read.
pub fn stall_limit() -> Result<Duration> {
    let text = std::env::var("ENVC_STALL_SECONDS").unwrap_or_default();
    let seconds = match text.trim() {
        "" => Some(USUAL_STALL_SECONDS),
        text => text.parse().ok().filter(|seconds| *seconds > 0),
    };
    seconds.map(|seconds| Duration::from_secs(seconds.into())).ok_or_else(|| {
        Error::input("ENVC_STALL_SECONDS is not a whole number from 1 to 65535")
            .help("write one, such as 120")
    })
}

/// How long a busy server asks to be left alone.
pub fn asked_pause(response: &Response) -> Duration {
    let asked = response.headers().get("retry-after").and_then(|value| value.to_str().ok());
    let seconds = asked.and_then(|text| text.parse().ok()).unwrap_or(0);
    Duration::from_secs(LONGEST_PAUSE_SECONDS.min(seconds))
}
