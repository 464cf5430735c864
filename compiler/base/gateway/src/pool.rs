//! The connections to servers that one connection of the guest uses, and how many it may have.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use envc_sandbox::locked;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::Shared;
use crate::destination::Destination;
use crate::event::{Refusal, Stop};
use crate::lifetime::Lifetime;
use crate::link::Link;
use crate::rule::Rule;
use crate::server::Session;
use crate::upstream::{Route, Traffic, Wire};

/// For the streams of one HTTP/2 connection, if their server takes only one request at a time.
pub(crate) const MOST_LINKS: usize = 32;
/// In the whole gateway, beside the one that each connection of the guest can always have.
pub(crate) const MOST_FURTHER_LINKS: usize = 256;
/// How long a lookup is used again, and how long a further or unused connection is kept.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// Nothing announces that another pool has given up a further link.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// When the date is this far ahead of the timers, the host has slept.
const SHORTEST_SLEEP: Duration = Duration::from_secs(5);

/// Requests share a connection only if they agree in all of this.
#[derive(Clone, PartialEq)]
pub(crate) struct Key {
    pub destination: Destination,
    pub is_tls: bool,
    /// Whether the guest speaks HTTP/2.
    pub is_http2: bool,
    /// Those that admit the request.
    pub grants: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Target {
    pub key: Key,
    /// The index of the grant under which the addresses were checked.
    pub rule: usize,
    pub route: Route,
}

pub(crate) struct Pool {
    /// Idle ones of HTTP/1, and shared ones of HTTP/2, each with the time when it was put here.
    links: Mutex<Vec<(Link, Instant)>>,
    /// The tunnel's own connection, until a request takes it.
    dialled: Mutex<Option<(Target, Wire, Instant)>>,
    /// Locked during a lookup, so that a burst of streams makes only one.
    last_lookup: tokio::sync::Mutex<Option<(Target, Instant)>>,
    /// By a clock that stops while the host sleeps, and by one that does not.
    last_request: Mutex<Option<(std::time::Instant, SystemTime)>>,
    /// Requests wait here for a link, in order.
    queue: tokio::sync::Mutex<()>,
    /// Whether the next connection is likely to serve those that wait, too.
    expects_sharing: AtomicBool,
    first: Arc<Semaphore>,
    further: Arc<Semaphore>,
    changed: Arc<Notify>,
}

/// The right to one connection to a server.
pub(crate) struct Slot {
    pub is_further: bool,
    changed: Arc<Notify>,
    _permits: Vec<OwnedSemaphorePermit>,
    _guest: Arc<OwnedSemaphorePermit>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            links: Mutex::default(),
            dialled: Mutex::default(),
            last_lookup: tokio::sync::Mutex::default(),
            last_request: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            expects_sharing: true.into(),
            first: Arc::new(Semaphore::new(1)),
            further: Arc::new(Semaphore::new(MOST_LINKS - 1)),
            changed: Arc::default(),
        }
    }
}

impl Pool {
    /// Takes over a connection that was dialled before the guest turned out to speak HTTP.
    pub(crate) async fn adopt(&self, target: Target, wire: Wire) {
        *self.last_lookup.lock().await = Some((target.clone(), Instant::now()));
        *locked(&self.dialled) = Some((target, wire, Instant::now()));
    }

    /// The checked way to a server. `rules` are those of the key's grants.
    pub(crate) async fn target(
        &self,
        shared: &Shared,
        key: Key,
        rules: &[&Rule],
    ) -> Result<Target, Refusal> {
        let mut last = self.last_lookup.lock().await;
        // The host may be on another network now, where a request would wait many minutes on a
        // connection that leads nowhere.
        if self.has_slept((shared.machine.clock)()) {
            locked(&self.links).clear();
            (*last, *locked(&self.dialled)) = (None, None);
        }
        let recent = last.clone().filter(|(it, at)| it.key == key && at.elapsed() < KEPT_FOR);
        if let Some(target) = recent.map(|(target, _)| target).or_else(|| self.in_use(&key)) {
            return Ok(target);
        }
        // The host's proxy takes whole requests only in plain HTTP/1.
        let traffic = if key.is_tls || key.is_http2 { Traffic::Tunnel } else { Traffic::Http };
        let policy = shared.policy();
        let route = shared.upstream.route(&policy, rules, &key.destination, traffic).await;
        let (rule, route) = route?;
        let target = Target { key, rule: rule.index_in(rules), route };
        *last = target.route.leads_somewhere().then(|| (target.clone(), Instant::now()));
        Ok(target)
    }

    /// An open link or a new one. Those that close at other times than `lifetimes` are given up.
    pub(crate) async fn link(
        &self,
        session: &Session,
        target: &Target,
        lifetimes: Option<&[Lifetime]>,
    ) -> Result<Link, Stop> {
        let turn = self.queue.lock().await;
        let slot = loop {
            if let Some(link) = self.take(target, lifetimes) {
                return Ok(link);
            }
            if let Some(slot) = self.slot(session) {
                break slot;
            }
            // None of them suits this request, and each holds a slot.
            locked(&self.links).clear();
            _ = timeout(RETRY_DELAY, self.changed.notified()).await;
        };
        let is_awaited = target.key.is_http2 && self.expects_sharing.load(Ordering::Relaxed);
        let _turn = is_awaited.then_some(turn);
        let dialled = locked(&self.dialled).take();
        let dialled = dialled.filter(|(it, _, at)| it.is_like(target) && at.elapsed() < KEPT_FOR);
        let wire = dialled.map(|(_, wire, _)| wire);
        let opened = Link::open(session, target.clone(), wire, slot).await;
        let copy = opened.as_ref().ok().and_then(Link::share);
        self.expects_sharing.store(copy.is_some(), Ordering::Relaxed);
        if let Some(copy) = copy {
            locked(&self.links).retain(|(link, _)| !link.target.is_like(target));
            self.keep(copy);
        }
        opened
    }

    /// Keeps a link of HTTP/1 for another request, once its response has ended.
    pub(crate) fn give_back(session: &Arc<Session>, mut link: Link) {
        let session = Arc::downgrade(session);
        tokio::spawn(async move {
            link.become_idle().await?;
            let is_further = link.is_further;
            session.upgrade()?.pool.keep(link);
            if is_further {
                sleep(KEPT_FOR).await;
                session.upgrade()?.pool.close_unused();
            }
            Some(())
        });
    }

    /// Whether the host has slept since the last call.
    fn has_slept(&self, now: SystemTime) -> bool {
        let last = locked(&self.last_request).replace((std::time::Instant::now(), now));
        last.is_some_and(|(instant, date)| {
            now.duration_since(date).unwrap_or_default() > instant.elapsed() + SHORTEST_SLEEP
        })
    }

    fn keep(&self, link: Link) {
        locked(&self.links).push((link, Instant::now()));
        self.changed.notify_one();
    }

    fn close_unused(&self) {
        let is_needed = |link: &Link| !link.is_further || link.is_http2();
        locked(&self.links).retain(|(link, at)| is_needed(link) || at.elapsed() < KEPT_FOR);
    }

    fn in_use(&self, key: &Key) -> Option<Target> {
        let links = locked(&self.links);
        let found = links.iter().find(|(link, _)| link.target.key == *key && link.is_open());
        found.map(|(link, _)| link.target.clone())
    }

    fn take(&self, target: &Target, lifetimes: Option<&[Lifetime]>) -> Option<Link> {
        let mut links = locked(&self.links);
        links.retain(|(link, _)| link.is_open() && lifetimes.is_none_or(|it| link.suits(it)));
        let index = links.iter().rposition(|(link, _)| link.target.is_like(target))?;
        let copy = links[index].0.share();
        let mut link = copy.unwrap_or_else(|| links.remove(index).0);
        link.is_reused = true;
        Some(link)
    }

    fn slot(&self, session: &Session) -> Option<Slot> {
        let take = |from: &Arc<Semaphore>| from.clone().try_acquire_owned().ok();
        let (is_further, permits) = match take(&self.first) {
            Some(permit) => (false, vec![permit]),
            None => (true, vec![take(&self.further)?, take(&session.shared.further_links)?]),
        };
        let (changed, guest) = (self.changed.clone(), session.permit.clone());
        Some(Slot { is_further, changed, _permits: permits, _guest: guest })
    }
}

impl Target {
    /// A later lookup may give other addresses, which the same rule has then admitted.
    fn is_like(&self, other: &Self) -> bool {
        self.key == other.key
            && self.rule == other.rule
            && self.route.http_proxy() == other.route.http_proxy()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.changed.notify_one();
    }
}
