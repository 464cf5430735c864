//! Names a wait once it has become long. Waits are deep in every library, so the program says once
//! how to tell of them.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

pub struct Waits {
    /// The silence before a wait is first named.
    pub first: Duration,
    /// The silence between the reminders after that.
    pub again: Duration,
    /// Whether a build's own progress bars can be seen.
    pub has_bars: bool,
    /// Gets what is waited for, and for how long so far.
    pub tell: fn(&str, Duration),
}

static WAITS: OnceLock<Waits> = OnceLock::new();

pub fn tell_waits(waits: Waits) {
    WAITS.get_or_init(|| waits);
}

static PAUSES: OnceLock<fn(&str)> = OnceLock::new();

pub fn tell_pauses(tell: fn(&str)) {
    PAUSES.get_or_init(|| tell);
}

/// Names a wait of known length as it starts. `text` completes "Waiting …".
pub fn announce_pause(text: &str) {
    if let Some(tell) = PAUSES.get() {
        tell(text);
    }
}

/// Does `work` on this thread. `what` completes "Waiting for …". The work must not ask the user
/// anything, give the terminal to a guest, or change which signals are blocked.
pub fn waiting_for<T>(what: &str, work: impl FnOnce() -> T) -> T {
    match WAITS.get() {
        Some(waits) => waits.during(what, work),
        None => work(),
    }
}

/// The same for work that draws progress bars where it can.
pub fn waiting_unless_shown<T>(what: &str, work: impl FnOnce() -> T) -> T {
    match WAITS.get() {
        Some(waits) if !waits.has_bars => waits.during(what, work),
        _ => work(),
    }
}

impl Waits {
    fn during<T>(&self, what: &str, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        thread::scope(|scope| {
            // Dropping the sender ends the thread, even after a panic.
            let (_working, ended) = mpsc::channel::<()>();
            // Without a thread, the work is only silent.
            _ = thread::Builder::new().spawn_scoped(scope, move || {
                let mut silence = self.first;
                while ended.recv_timeout(silence) == Err(RecvTimeoutError::Timeout) {
                    (self.tell)(what, started.elapsed());
                    silence = self.again;
                }
            });
            work()
        })
    }
}

#[cfg(test)]
#[test]
fn only_a_long_wait_is_named_and_it_is_named_again() {
    static TOLD: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    let after = |silence| Waits {
        first: silence,
        again: silence,
        has_bars: false,
        tell: |what, _| TOLD.lock().unwrap().push(what.into()),
    };
    assert_eq!(after(Duration::from_secs(60)).during("short", || 7), 7);
    let started = Instant::now();
    after(Duration::from_millis(1)).during("long", || {
        while TOLD.lock().unwrap().len() < 2 && started.elapsed().as_secs() < 30 {
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(TOLD.lock().unwrap()[..2], ["long", "long"]);
}
