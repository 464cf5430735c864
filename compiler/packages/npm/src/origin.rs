//! The ways in which clients write where a package is, if a name and a version do not say it.

use envc_packages::git::GitSource;
use url::{Host, Url};

/// What is wrong, to follow a package's name, and what to do. Neither quotes the address.
pub(crate) type Refusal = (&'static str, &'static str);

/// Each is also a scheme, as in `github:owner/name`.
const FORGES: [(&str, &str); 3] =
    [("github:", "github.com"), ("gitlab:", "gitlab.com"), ("bitbucket:", "bitbucket.org")];
const NO_ADDRESS: Refusal =
    ("has an address that cannot be read", "correct it in package.json, and install again");
const SECRET: Refusal = (
    "has a login or a query in its address, which would reach the image",
    "take that out of the address, or publish the package to a registry",
);

pub(crate) fn is_web(address: &str) -> bool {
    address.starts_with("http://") || address.starts_with("https://")
}

pub(crate) fn is_git(address: &str) -> bool {
    let schemes = ["git+", "git:", "git@", "ssh:"].into_iter().chain(FORGES.map(|it| it.0));
    let (base, fragment) = address.split_once('#').unwrap_or((address, ""));
    schemes.into_iter().any(|scheme| address.starts_with(scheme))
        || (is_web(address) && (base.ends_with(".git") || fragment.contains("commit=")))
}

/// Clients write the public forges with SSH and reach them with HTTPS, which needs no key.
pub(crate) fn repository(address: &str) -> Result<String, Refusal> {
    let base = address.split('#').next().unwrap_or_default().trim_start_matches("git+");
    let on_forge = FORGES.iter().find_map(|(scheme, host)| {
        let starts = ["ssh://git@", "git@", "git://"].map(|start| format!("{start}{host}"));
        let path = starts.iter().find_map(|it| base.strip_prefix(&**it)?.strip_prefix([':', '/']));
        let path = path.or(base.strip_prefix(scheme))?;
        Some(format!("https://{host}/{}.git", path.trim_end_matches(".git")))
    });
    let short =
        base.strip_prefix("git@").map(|it| format!("ssh://git@{}", it.replacen(':', "/", 1)));
    let url = Url::parse(on_forge.or(short).as_deref().unwrap_or(base)).map_err(|_| NO_ADDRESS)?;
    let has_user = !url.username().is_empty() && url.scheme() != "ssh";
    if has_user || url.password().is_some() || url.query().is_some() {
        return Err(SECRET);
    }
    Ok(url.into())
}

pub(crate) fn git_source(address: &str) -> Result<GitSource, Refusal> {
    let (url, fragment) = (repository(address)?, address.split_once('#').unwrap_or_default().1);
    let is_commit = |text: &&str| text.len() == 40 && text.bytes().all(|c| c.is_ascii_hexdigit());
    let commit = fragment.split('&').map(|part| part.trim_start_matches("commit=")).find(is_commit);
    let commit = commit.ok_or((
        "comes from git, and nothing names its whole commit",
        "end its address in `#` and the commit's 40 digits, or commit a lock file that has them",
    ))?;
    Ok(GitSource { url, commit: commit.to_ascii_lowercase() })
}

/// The name and version in a registry's `NAME/-/NAME-VERSION.tgz`.
pub(crate) fn in_registry(address: &str) -> Option<(String, String)> {
    let url = Url::parse(address).ok().filter(|_| is_web(address))?;
    let path = url.path().replace("%2f", "/").replace("%2F", "/").replace("%40", "@");
    let (folder, file) = path.rsplit_once("/-/")?;
    let mut parts = folder.rsplit('/');
    let (name, scope) = (parts.next()?, parts.next().filter(|part| part.starts_with('@')));
    let file = file.rsplit('/').next()?;
    let version = file.strip_prefix(name)?.strip_prefix('-')?.strip_suffix(".tgz")?;
    Some((scope.map_or(name.into(), |scope| format!("{scope}/{name}")), version.into()))
}

/// A tarball's address. It may have no hash yet, so nobody on the way may be able to change it.
pub(crate) fn download(address: &str) -> Result<Url, Refusal> {
    let mut url = Url::parse(address).ok().filter(|_| is_web(address)).ok_or(NO_ADDRESS)?;
    url.set_fragment(None);
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(SECRET);
    }
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if url.scheme() == "http" && !is_loopback {
        return Err(("has an `http` address", "use `https` in package.json, and install again"));
    }
    Ok(url)
}
