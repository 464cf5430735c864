//! How the libraries tell of their work. They never print.

mod waits;

use std::fmt;

use envc_schema::{Problem, Sources};

pub use waits::{
    Waits, announce_pause, tell_pauses, tell_waits, waiting_for, waiting_unless_shown,
};

/// Hears what a command is doing. Results and failures are returned, and never come here.
pub trait Reporter: Sync {
    /// One step, such as "Building" and "agent from 98 packages". With no verb, it continues the
    /// step before.
    fn status(&self, verb: &str, text: &dyn fmt::Display);

    /// Something that is wrong, and does not stop the work. Its span, if any, is in `sources`.
    fn warning(&self, problem: &Problem, sources: &Sources);

    /// A warning that is about no line.
    fn warn(&self, message: &str) {
        self.warning(&Problem::new(message), &Sources::default());
    }
}

/// `count` and its noun, as in "1 file" and "2 files".
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
