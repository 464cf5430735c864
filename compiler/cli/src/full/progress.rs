//! Progress bars, which show only on a terminal.

use std::sync::LazyLock;

use envc::progress::{Meter, Unit};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Bar(ProgressBar);

pub(super) fn bar(label: &'static str, total: u64, unit: Unit) -> Box<dyn Meter> {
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

impl Meter for Bar {
    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }

    fn describe(&self, text: String) {
        self.0.set_message(text);
    }
}
