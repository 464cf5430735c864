//! What kind of place a network destination is.

use envc_schema::model::{GitAccess, Host, HostAccess};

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
    let authority = text.split(|c: char| c.is_whitespace() || "/?#\"'".contains(c)).next()?;
    let address = authority.rsplit('@').next()?;
    let without_port = address.rsplit_once(':').unwrap_or_default().0;
    Host::parse(address).or_else(|_| Host::parse(without_port)).ok()
}

/// Whether the gateway lets only reading requests through.
pub(crate) fn is_read_only(access: &HostAccess) -> bool {
    let reads = |method: &String| ["GET", "HEAD", "OPTIONS"].contains(&method.as_str());
    access.git == Some(GitAccess::Fetch)
        || (!access.methods.is_empty() && access.methods.iter().all(reads))
}

/// Whether the gateway limits the requests.
pub(crate) fn is_inspected(access: &HostAccess) -> bool {
    !access.methods.is_empty() || access.path.is_some() || access.git.is_some()
}

/// Whether requests are held to some part of the host, such as one account.
pub(crate) fn has_path_limit(access: &HostAccess) -> bool {
    access.path.as_ref().is_some_and(|path| !path.starts_with("/*"))
}

const THIS_HOST: &str = "0.0.0.0/8 :: localhost *.localhost *.local *.docker.internal \
    host.containers.internal host.lima.internal host-gateway";

pub(crate) fn private_hosts() -> impl Iterator<Item = Host> {
    [envc_schema::ranges::PRIVATE, THIS_HOST].into_iter().flat_map(entries)
}
