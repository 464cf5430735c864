//! Tells the user which uncommitted changes a task does not get. Listing them takes as long as
//! `git status`, so the task does not wait for it.

use std::sync::mpsc;
use std::time::Duration;

use envc_error::Error;
use envc_reporter::{Reporter, plural};
use envc_runner::Uncommitted;

use super::outcome::some_of;
use crate::Failure;

/// A notice cannot be written into a guest's screen, and someone at a terminal wants it first.
const LONGEST_WAIT_AT_TERMINAL: Duration = Duration::from_millis(300);

/// Runs `list` beside `task`, which calls its argument just before it starts the guest.
pub(super) fn beside<T>(
    list: impl FnOnce() -> Result<Uncommitted, Error> + Send,
    dirty: bool,
    reporter: &dyn Reporter,
    task: impl FnOnce(&mut dyn FnMut()) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let tell = move |found: Uncommitted| tell_left_out(&found, dirty, reporter);
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let listing = scope.spawn(move || list().map(|found| _ = sender.send(found)));
        let mut receiver = Some(receiver);
        let ended = task(&mut || {
            if envc_runner::is_interactive() {
                let early =
                    receiver.iter().flat_map(|it| it.recv_timeout(LONGEST_WAIT_AT_TERMINAL));
                early.for_each(tell);
            } else if let Some(receiver) = receiver.take() {
                scope.spawn(move || receiver.into_iter().for_each(tell));
            }
        })?;
        receiver.into_iter().flatten().for_each(tell);
        if let Err(error) = listing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        {
            reporter.warn(&format!("could not list your uncommitted changes: {error}"));
        }
        Ok(ended)
    })
}

fn tell_left_out(
    Uncommitted { edited, new, repositories }: &Uncommitted,
    dirty: bool,
    reporter: &dyn Reporter,
) {
    if !dirty && let Some(names) = some_of(edited.iter().chain(new).map(|path| path.display())) {
        let count = plural(edited.len() + new.len(), "uncommitted change");
        reporter.status("Leaving out", &format!("{count}, which --dirty would include: {names}"));
    }
    if let Some(names) = some_of(repositories.iter().map(|path| path.display())) {
        reporter
            .status("Leaving out", &format!("what is uncommitted in other repositories: {names}"));
    }
}
