//! A repository's address, as a project's file gives it.

use std::fmt;

use envc_error::{Error, Result};
use envc_fetch::HostLimits;
use envc_schema::model::{GitAccess, Host, HostAccess, Port};

const LONGEST: usize = 2048;

/// It holds no password or token, and nothing that a shell or git could take for more than a name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Remote {
    /// Empty for `user@host:path`.
    pub scheme: String,
    pub host: String,
    pub port: Option<u16>,
    /// All that comes before the path.
    pub server: String,
    /// With the `/` or `:` in front.
    path: String,
}

impl Remote {
    pub(super) fn of(text: &str) -> Result<Self> {
        // The text is not quoted: it may hold a password.
        Self::parse(text).ok_or_else(|| {
            Error::input("a git dependency's address is not that of a repository on a server")
                .help("write it as `https://host/path`, `ssh://user@host/path` or `user@host:path`")
        })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let text =
            Some(text.strip_prefix("git+").unwrap_or(text)).filter(|it| it.len() < LONGEST)?;
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (authority, path) =
            rest.split_at(rest.find(if scheme.is_empty() { ':' } else { '/' })?);
        let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
            Some((host, port)) => match port.parse::<u16>() {
                Ok(port) => (host, Some(port)),
                // npm writes `ssh://user@host:path`.
                Err(_) if scheme == "ssh" => return Self::parse(rest),
                Err(_) => return None,
            },
            None => (server, None),
        };
        let user = login.split(':').next().filter(|_| matches!(scheme, "" | "ssh")).unwrap_or("");
        let host = url::Host::parse(host).ok()?.to_string();
        let decoded = path[1..].to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/");
        let is_sound = is_made_of(scheme, "")
            && is_made_of(user, "._-")
            && is_made_of(&host, "._-[]:")
            && host.contains(|letter: char| letter.is_ascii_alphanumeric())
            && is_made_of(&decoded, "._-~/+%=,")
            && !decoded.trim_matches('/').is_empty()
            && !decoded.split('/').any(|part| matches!(part, "." | ".."));
        let start = if scheme.is_empty() { String::new() } else { format!("{scheme}://") };
        let user = if user.is_empty() { String::new() } else { format!("{user}@") };
        let end = port.map(|port| format!(":{port}")).unwrap_or_default();
        let server = format!("{start}{user}{host}{end}");
        is_sound.then(|| Self { scheme: scheme.into(), host, port, server, path: path.into() })
    }

    pub(super) fn port_or_usual(&self) -> u16 {
        self.port.unwrap_or(match self.scheme.as_str() {
            "https" => 443,
            "http" => 80,
            "git" => 9418,
            _ => 22,
        })
    }

    /// Refuses a server that the environment or a policy rules out.
    pub(super) fn check(&self, limits: &HostLimits) -> Result<()> {
        let host = Host::parse(&self.host).map_err(Error::input)?;
        let mut access = HostAccess::plain(host, Port::Number(self.port_or_usual()));
        if self.scheme.starts_with("http") {
            access.git = Some(GitAccess::Fetch);
            access.path = Some(format!("{}/*", self.path.trim_end_matches('/')));
        }
        limits.check(&access)
    }

    /// Where a submodule's address leads, which may be relative to this one.
    pub(super) fn join(&self, link: &str) -> Result<Self> {
        if !link.starts_with("./") && !link.starts_with("../") {
            return Self::of(link);
        }
        let mut parts = Vec::from_iter(self.path[1..].trim_end_matches('/').split('/'));
        for part in link.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        Self::of(&format!("{}{}{}", self.server, &self.path[..1], parts.join("/")))
    }

    /// The path that all spellings share.
    pub(super) fn name(&self) -> &str {
        let path = self.path[1..].trim_matches('/');
        path.strip_suffix(".git").unwrap_or(path)
    }

    /// The ways to write it, each without a final `.git`.
    pub(super) fn spellings(&self) -> Vec<String> {
        let (host, name) = (&self.host, self.name());
        let starts = ["https://", "http://", "git://", "ssh://", "ssh://git@", "git+ssh://git@"];
        let mut all = Vec::from_iter(starts.map(|start| format!("{start}{host}/{name}")));
        all.extend(["git@", "ssh://git@"].map(|start| format!("{start}{host}:{name}")));
        let own = self.to_string();
        let own = own.trim_end_matches('/');
        all.push(own.strip_suffix(".git").unwrap_or(own).into());
        all
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.path)
    }
}

/// Letters, digits and `others`, with no `-` in front, which would make it an option.
fn is_made_of(text: &str, others: &str) -> bool {
    !text.starts_with('-')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
}
