//! Servers that say they are busy. Every request to one waits out the same pause.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::HttpFailure;

pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Pauses that the server did not ask for double up to this.
const LONGEST_GUESS: Duration = Duration::from_secs(10);
const WORTH_TELLING: Duration = Duration::from_secs(1);

pub(crate) struct Pauses {
    /// How long a server may stay busy.
    limit: Duration,
    by_server: Mutex<BTreeMap<String, Pause>>,
}

struct Pause {
    /// The first refusal since the server last served a request.
    since: Instant,
    until: Instant,
    /// Why envc does not wait for the end.
    given_up: Option<String>,
}

impl Pauses {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, by_server: Mutex::default() }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Pause>> {
        self.by_server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when `server` may be asked.
    pub(crate) fn wait(&self, server: &str) -> Result<(), HttpFailure> {
        loop {
            let now = Instant::now();
            let left = match self.all().get(server).filter(|pause| pause.until > now) {
                None => return Ok(()),
                Some(Pause { given_up: Some(why), .. }) => {
                    return Err(HttpFailure::temporary(why.as_str()));
                }
                Some(pause) => pause.until - now,
            };
            std::thread::sleep(left);
        }
    }

    /// Notes an answer to a request from `started`. One from before a pause says nothing of its end.
    pub(crate) fn served(&self, server: &str, started: Instant) {
        self.all().retain(|name, pause| name != server || pause.until > started);
    }

    /// Starts or extends a pause, or fails if that would pass the limit. `first` is when this
    /// request was first refused, which bounds its wait even while others are served.
    pub(crate) fn refused(
        &self,
        server: &str,
        cause: &str,
        asked: Duration,
        first: Instant,
    ) -> Result<(), HttpFailure> {
        let (now, mut all) = (Instant::now(), self.all());
        all.retain(|_, pause| now.saturating_duration_since(pause.until) < self.limit);
        let new = Pause { since: now, until: now, given_up: None };
        let pause = all.entry(server.into()).or_insert(new);
        let spent = now.saturating_duration_since(pause.since.min(first));
        let left = self.limit.saturating_sub(spent);
        let length = asked.max(spent.min(LONGEST_GUESS).min(left));
        let added = (now + length).saturating_duration_since(pause.until.max(now));
        if pause.until <= now {
            pause.given_up = None;
        }
        pause.until = pause.until.max(now + length);
        let (seconds, limit) = (length.as_secs(), self.limit.as_secs());
        if asked > left {
            let why = match asked > SHORTEST_PAUSE {
                true => format!(
                    "{cause}, and asks for a wait of {seconds} s; envc waits up to {limit} s in all"
                ),
                false => format!("{cause}, and was still busy after {limit} s"),
            };
            return Err(HttpFailure::temporary(pause.given_up.insert(why).as_str()));
        }
        drop(all);
        tracing::info!("waiting {length:?} to try {server} again, because {cause}");
        if added >= WORTH_TELLING {
            envc_reporter::announce_pause(&format!("{seconds} s for {server}, because {cause}"));
        }
        Ok(())
    }
}

/// What `Retry-After` asks for. A date is read by the server's own clock, which may differ from ours.
pub(crate) fn asked_for(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u32::MAX).into()));
    }
    let date = |text: &str| httpdate::parse_http_date(text).ok();
    let now = headers.get(DATE).and_then(|value| date(value.to_str().ok()?));
    date(text)?.duration_since(now.unwrap_or_else(SystemTime::now)).ok()
}

#[cfg(test)]
#[test]
fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
    let asked = |text: &str, date: Option<&str>| {
        let mut headers = HeaderMap::new();
        headers.insert(RETRY_AFTER, text.parse().unwrap());
        headers.extend(date.map(|date| (DATE, date.parse().unwrap())));
        asked_for(&headers).map(|time| time.as_secs())
    };
    assert_eq!(asked("12", None), Some(12));
    assert_eq!(asked(&"9".repeat(30), None), Some(u32::MAX.into()));
    let (earlier, later) = ("Sun, 06 Nov 1994 08:49:07 GMT", "Sun, 06 Nov 1994 08:49:37 GMT");
    for form in [later, "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"] {
        assert_eq!(asked(form, Some(earlier)), Some(30), "{form}");
    }
    let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
    assert!(matches!(asked(&soon, None), Some(60..=100)));
    for useless in ["", "-1", "1.5", "soon", earlier] {
        assert_eq!(asked(useless, Some(later)), None, "{useless}");
    }
}
