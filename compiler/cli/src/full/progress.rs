//! Signs of long work: bars on a terminal, and a line now and then in a log.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use envc::progress::{Meter, Unit};
use envc_reporter::{Reporter, Waits};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::Terminal;

/// How long a log stays silent.
const LOG_SILENCE: Duration = Duration::from_secs(30);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Bar(ProgressBar);

/// Stands for a bar where none can be drawn.
struct Lines {
    label: &'static str,
    total: u64,
    state: Mutex<State>,
}

struct State {
    done: u64,
    text: String,
    told: Instant,
}

pub(super) fn name_long_waits() {
    let has_bars = !BARS.is_hidden();
    let [first, again] = if has_bars { [1, 10].map(Duration::from_secs) } else { [LOG_SILENCE; 2] };
    let tell = |what: &str, time: Duration| {
        let text = format!("for {what} ({} s)", time.as_secs());
        BARS.suspend(|| Terminal.status("Waiting", &text));
    };
    envc_reporter::tell_waits(Waits { first, again, has_bars, tell });
}

pub(super) fn pause(text: &str) {
    BARS.suspend(|| Terminal.status("Waiting", &text));
}

pub(super) fn bar(label: &'static str, total: u64, unit: Unit) -> Box<dyn Meter> {
    if BARS.is_hidden() {
        let state = Mutex::new(State { done: 0, text: String::new(), told: Instant::now() });
        return Box::new(Lines { label, total, state });
    }
    let figures = match unit {
        Unit::Bytes => "{bytes}/{total_bytes}",
        Unit::Items => "{pos}/{len}",
        Unit::Percent => "{percent}%",
    };
    let template = format!("{{prefix:>12.cyan.bold}} [{{bar:28}}] {figures} {{wide_msg}}");
    let style = ProgressStyle::with_template(&template).expect("the template is constant");
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_prefix(label);
    Box::new(Bar(BARS.add(bar.with_finish(ProgressFinish::AndClear))))
}

impl Lines {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut state);
        if state.told.elapsed() >= LOG_SILENCE {
            state.told = Instant::now();
            let percent = (state.done.saturating_mul(100) / self.total.max(1)).min(100);
            Terminal.status(self.label, &format!("{percent}% {}", state.text).trim_end());
        }
    }
}

impl Meter for Lines {
    fn advance(&self, amount: u64) {
        self.update(|state| state.done += amount);
    }

    fn describe(&self, text: String) {
        self.update(|state| state.text = text);
    }
}

impl Meter for Bar {
    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }

    fn describe(&self, text: String) {
        self.0.set_message(text);
    }
}
