//! How far a build has come. The worker is a process of its own, so it is told once how to show that.

use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
    /// Steps whose number would mean nothing to a user.
    Percent,
}

/// Shows one piece of work until it is dropped.
pub trait Meter: Send + Sync {
    fn advance(&self, amount: u64);
    /// Names what is being worked on now.
    fn describe(&self, text: String);
}

/// Makes a meter from a label and a total.
pub type NewMeter = fn(&'static str, u64, Unit) -> Box<dyn Meter>;

static NEW_METER: OnceLock<NewMeter> = OnceLock::new();

pub fn show_with(new: NewMeter) {
    NEW_METER.get_or_init(|| new);
}

#[derive(Default)]
pub(crate) struct Progress(Option<Box<dyn Meter>>);

impl Progress {
    pub(crate) fn new(label: &'static str, total: u64, unit: Unit) -> Self {
        Self(NEW_METER.get().filter(|_| total > 0).map(|new| new(label, total, unit)))
    }

    pub(crate) fn advance(&self, amount: u64) {
        self.0.iter().for_each(|meter| meter.advance(amount));
    }

    pub(crate) fn describe(&self, text: &str) {
        self.0.iter().for_each(|meter| meter.describe(text.replace(char::is_control, " ")));
    }
}
