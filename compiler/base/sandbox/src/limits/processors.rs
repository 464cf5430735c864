//! Holds a whole number of `cpus` without a cgroup, by keeping a task to that many processors.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::filter;

/// With more tasks than this on every processor, the choice no longer matters.
const MOST_SHARERS: usize = 64;

/// Keeps to the `count` processors that the fewest other tasks have. They count as taken until the
/// result is dropped. Call it in the host's network namespace.
pub(crate) fn take(count: usize) -> io::Result<Vec<OwnedFd>> {
    let (chosen, claims) = choose(&sched_getaffinity(None)?, count, "envc-processor");
    keep_to(&chosen).map(|()| claims)
}

/// For this thread and all that it starts, for good. That includes the runtime, which would
/// otherwise give its guest every processor. It needs a launcher's capabilities.
pub(crate) fn keep_to(processors: &CpuSet) -> io::Result<()> {
    sched_setaffinity(None, processors)?;
    filter::load_program(&mut filter::for_fixed_processors(), false).map(drop)
}

fn choose(allowed: &CpuSet, count: usize, prefix: &str) -> (CpuSet, Vec<OwnedFd>) {
    let allowed = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|number| allowed.is_set(*number)));
    let (mut chosen, mut claims) = (CpuSet::new(), Vec::new());
    for turn in 0..=MOST_SHARERS {
        for &number in &allowed {
            if chosen.is_set(number) || chosen.count() as usize >= count {
                continue;
            }
            let claimed = claim(&format!("{prefix}-{number}-{turn}")).ok();
            if claimed.is_some() || turn == MOST_SHARERS {
                chosen.set(number);
                claims.extend(claimed);
            }
        }
    }
    (chosen, claims)
}

/// An abstract socket's name is a lock that every user shares, and that ends with its holder.
fn claim(name: &str) -> io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_are_spread_over_the_allowed_processors() {
        let (mut allowed, prefix) = (CpuSet::new(), format!("envc-test-{}", std::process::id()));
        [2, 5, 7].into_iter().for_each(|number| allowed.set(number));
        let mut held = Vec::new();
        let chosen = [2, 2, 1, 9].map(|count| {
            let (chosen, claims) = choose(&allowed, count, &prefix);
            held.push(claims);
            Vec::from_iter((0..16).filter(|number| chosen.is_set(*number)))
        });
        assert_eq!(chosen, [vec![2, 5], vec![2, 7], vec![5], vec![2, 5, 7]]);
    }
}
