use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use envc_error::Result;

pub const CONNECTIONS: usize = 6;

/// Maps `items` on a few threads, for work that waits for the network. A failure stops the rest.
pub fn each<T: Sync, U: Send + Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let slots: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take_turns = || {
        while !failed.load(Relaxed)
            && let at = next.fetch_add(1, Relaxed)
            && let Some(item) = items.get(at)
        {
            failed.fetch_or(slots[at].get_or_init(|| work(item)).is_err(), Relaxed);
        }
    };
    std::thread::scope(|threads| {
        (0..CONNECTIONS.min(items.len())).for_each(|_| drop(threads.spawn(take_turns)));
    });
    slots.into_iter().filter_map(OnceLock::into_inner).collect()
}
