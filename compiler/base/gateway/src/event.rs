//! What the gateway tells its observer, and what it tells the guest when it refuses.

use std::fmt::Display;
use std::sync::Arc;

use crate::Masker;
use crate::desk::Desk;
use crate::push::Push;

/// The guest chooses names and paths, so it would otherwise choose the size of a log's line.
const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// `host:port`, a name that did not resolve, or the credential's name.
    pub target: String,
    pub allowed: bool,
    /// `GET /path`, why it was refused or failed, or what happened to a credential.
    pub detail: String,
    /// The rule that let it through, as a line of KDL, or `forward NAME`.
    pub grant: Option<String>,
    /// The line that would allow it. Absent after a `deny`, or if no line should allow it.
    pub suggestion: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Connect,
    /// A connection was allowed, and then its client hung up, or its server could not be reached or
    /// verified.
    Failure,
    Credential,
    /// The guest asks the user for a destination. The detail is its reason.
    Ask,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub reason: String,
    pub suggestion: Option<String>,
}

impl Refusal {
    pub(crate) fn new(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), suggestion: None }
    }

    pub(crate) fn suggest(self, suggestion: Option<String>) -> Self {
        Self { suggestion, ..self }
    }
}

/// Why something did not go through.
#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    Refused(Refusal),
    /// A refusal that is sent in git's own protocol.
    PushRefused(Refusal, Push),
    /// It was allowed, and the other side failed.
    Failed(String),
    /// The observer could not record the event.
    Unrecorded,
    /// The guest's stream is reset, or in HTTP/1 its connection is closed, so that its client
    /// decides on a retry.
    Reset(h2::Reason),
}

/// It is called before anything is let through. If it returns false, nothing is.
pub type Observer = Arc<dyn Fn(Event) -> bool + Send + Sync>;

/// The only way to the observer, so that no event misses its masking.
#[derive(Clone)]
pub(crate) struct Log {
    observer: Observer,
    masker: Masker,
    pub desk: Option<Arc<Desk>>,
}

impl Log {
    pub(crate) fn new(observer: Observer, masker: Masker) -> Self {
        Self { observer, masker, desk: None }
    }

    pub(crate) fn with_desk(self, desk: Option<Arc<Desk>>) -> Self {
        Self { desk, ..self }
    }

    pub(crate) fn asked(&self, target: impl Display, reason: &str, line: &str) -> Result<(), Stop> {
        let event = self.event(EventKind::Ask, target, false, reason);
        self.send(Event { suggestion: Some(line.into()), ..event })
    }

    pub(crate) fn allowed(
        &self,
        target: impl Display,
        detail: &str,
        grant: &str,
    ) -> Result<(), Stop> {
        let event = self.event(EventKind::Connect, target, true, detail);
        self.send(Event { grant: Some(grant.into()), ..event })
    }

    pub(crate) fn refused(&self, target: impl Display, refusal: Refusal) -> Stop {
        let event = self.event(EventKind::Connect, target, false, &refusal.reason);
        // A line that had to be masked or cut would allow something else.
        let suggestion = refusal.suggestion.filter(|line| self.clean(line) == *line);
        let refusal = Refusal { reason: event.detail.clone(), suggestion: suggestion.clone() };
        if let (Some(desk), Some(line)) = (&self.desk, &suggestion) {
            desk.note_refusal(line);
        }
        _ = self.send(Event { suggestion, ..event });
        Stop::Refused(refusal)
    }

    pub(crate) fn failed(&self, target: impl Display, reason: String) -> Stop {
        _ = self.send(self.event(EventKind::Failure, target, true, &reason));
        Stop::Failed(reason)
    }

    pub(crate) fn credential(&self, name: &str, allowed: bool, detail: &str) -> Result<(), Stop> {
        self.send(self.event(EventKind::Credential, name, allowed, detail))
    }

    /// One bounded line of printable ASCII, with no secret in it.
    pub(crate) fn clean(&self, text: &str) -> String {
        let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        self.masker.mask(text).chars().take(LONGEST_TEXT).map(printable).collect()
    }

    fn event(&self, kind: EventKind, target: impl Display, allowed: bool, detail: &str) -> Event {
        let (target, detail) = (self.clean(&target.to_string()), self.clean(detail));
        Event { kind, target, allowed, detail, grant: None, suggestion: None }
    }

    fn send(&self, event: Event) -> Result<(), Stop> {
        if (self.observer)(event) { Ok(()) } else { Err(Stop::Unrecorded) }
    }
}
