//! What kind of place a network destination is.

use envc_schema::matches_glob;
use envc_schema::model::{GitAccess, Handoff, Host, HostAccess};

const FORGES: &str = "github.com api.github.com ssh.github.com uploads.github.com gitlab.com \
    bitbucket.org api.bitbucket.org codeberg.org";

/// Whether `host` has a name or an address in common with a list that has spaces between entries.
pub(crate) fn overlaps(host: &Host, list: &str) -> bool {
    entries(list).any(|entry| entry.overlaps(host))
}

pub(crate) fn entries(list: &str) -> impl Iterator<Item = Host> {
    list.split_whitespace().map(|entry| Host::parse(entry).expect("the tables hold valid hosts"))
}

/// A public service where anyone can have a git repository.
pub(crate) fn is_forge(host: &Host) -> bool {
    overlaps(host, FORGES)
}

pub(crate) fn is_loopback(host: &Host) -> bool {
    entries("localhost 127.0.0.0/8 ::1").any(|loopback| loopback.covers(host))
}

/// The host of a URL.
pub(crate) fn in_url(url: &str) -> Option<Host> {
    in_authority(url.split_once("://")?.1)
}

/// The host at the start of `user@host:port/path`.
pub(crate) fn in_authority(text: &str) -> Option<Host> {
    let authority = text
        .split(|c: char| c.is_whitespace() || "/?#\"'".contains(c))
        .next()?
        .rsplit('@')
        .next()?;
    Host::parse(authority)
        .or_else(|_| Host::parse(authority.rsplit_once(':').unwrap_or_default().0))
        .ok()
}

/// Whether the gateway lets only reading requests through.
pub(crate) fn is_read_only(access: &HostAccess) -> bool {
    let reads = |method: &String| ["GET", "HEAD", "OPTIONS"].contains(&method.as_str());
    access.git == Some(GitAccess::Fetch)
        || (!access.methods.is_empty() && access.methods.iter().all(reads))
}

/// Whether requests are held to some part of the host, such as one account.
pub(crate) fn has_path_limit(access: &HostAccess) -> bool {
    access.path.as_ref().is_some_and(|path| !path.starts_with("/*"))
}

/// The agent's access, with the hand-off's branch among those of a push if that is the same for all
/// tasks. Otherwise `handoff branch=` would be a way round a limit on `branches=`.
pub(crate) fn with_shared_branch(access: &HostAccess, handoff: &Handoff) -> HostAccess {
    let shared = handoff.branch.iter().filter(|branch| {
        access.git == Some(GitAccess::Push)
            && !branch.contains("{task}")
            && !access.branches.contains(branch)
    });
    let branches =
        access.branches.iter().chain(shared.map(|branch| &branch.value)).cloned().collect();
    HostAccess { branches, ..access.clone() }
}

/// Whether every request that `access` lets through is one that `most` does.
pub(crate) fn covers(most: &HostAccess, access: &HostAccess) -> bool {
    let has_methods = !access.methods.is_empty()
        && access.methods.iter().all(|method| most.methods.contains(method));
    let has_branch = |branch: &String| most.branches.iter().any(|most| matches_glob(most, branch));
    most.host.covers(&access.host)
        && most.port.covers(access.port)
        && (most.methods.is_empty() || has_methods)
        && most.git.is_none_or(|most| access.git.is_some_and(|git| git <= most))
        && (most.git.is_none() || access.branches.iter().all(has_branch))
        && most
            .path
            .as_ref()
            .is_none_or(|most| matches_glob(most, access.path.as_deref().unwrap_or("/*")))
}
