//! Bars on a terminal, and nothing elsewhere.

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) struct Progress(MultiProgress);

impl Progress {
    pub(crate) fn new() -> Self {
        Self(MultiProgress::new())
    }

    pub(crate) fn bytes(&self, label: &'static str, total: u64) -> ProgressBar {
        self.bar(label, total, "{bytes}/{total_bytes}")
    }

    pub(crate) fn count(&self, label: &'static str, total: usize) -> ProgressBar {
        self.bar(label, total as u64, "{pos}/{len}")
    }

    pub(crate) fn percent(&self, label: &'static str, total: usize) -> ProgressBar {
        self.bar(label, total as u64, "{percent}%")
    }

    fn bar(&self, label: &'static str, total: u64, figures: &str) -> ProgressBar {
        if total == 0 {
            return ProgressBar::hidden();
        }
        let template = format!("{{prefix:>12.cyan.bold}} [{{bar:28}}] {figures} {{wide_msg}}");
        let style = ProgressStyle::with_template(&template)
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar =
            ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_prefix(label);
        self.0.add(bar.with_finish(ProgressFinish::AndClear))
    }
}
