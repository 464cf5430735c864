use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

/// An `http:`, `https:` or `file:` location. It prints without its login, query or proxy.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub(crate) url: Url,
    pub(crate) proxy: Proxy,
    pub(crate) token: Option<String>,
    pub(crate) is_optional: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_projects: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Proxy {
    FromEnvironment,
    None,
    Named(String),
}

impl Address {
    /// Takes a URL or an absolute path.
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::from_file_path(text).ok().or_else(|| Url::parse(text).ok())?;
        matches!(url.scheme(), "http" | "https" | "file").then_some(Self {
            url,
            proxy: Proxy::FromEnvironment,
            token: None,
            is_optional: false,
            is_projects: false,
        })
    }

    /// With its login, so it must not be printed.
    pub fn into_url(self) -> Url {
        self.url
    }

    pub fn scheme(&self) -> &str {
        self.url.scheme()
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// The host, with its port if that is not the usual one.
    pub(crate) fn server(&self) -> &str {
        &self.url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// Reaches the address through `proxy`, in place of the one in the environment.
    pub fn through(self, proxy: &str) -> Self {
        Self { proxy: Proxy::Named(proxy.into()), ..self }
    }

    pub fn without_proxy(self) -> Self {
        Self { proxy: Proxy::None, ..self }
    }

    pub fn with_login(mut self, user: &str, password: &str) -> Self {
        crate::set_login(&mut self.url, user, password);
        self
    }

    /// Sends a bearer token, to this server only.
    pub fn with_token(self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// For a file that the caller can do without. A 403 then means that it is missing, which is how
    /// object stores say so.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// For an address that only a project's files give. It and each redirect from it must be within
    /// the [`HostLimits`](crate::HostLimits), and on the internet or on a named source's server.
    pub fn named_by_project(self) -> Self {
        Self { is_projects: true, ..self }
    }

    /// Where `link` leads from here, with this one's login, if that is on the same server.
    pub fn on_same_server(&self, link: &str) -> Option<Self> {
        let mut url = self.url.join(link).ok().filter(|url| url.origin() == self.url.origin())?;
        url.set_username(self.url.username()).and(url.set_password(self.url.password())).ok()?;
        Some(Self { url, ..self.clone() })
    }

    /// The address of `path` below this one. `.` and `..` are dropped, so it stays below.
    pub fn join(&self, path: &str) -> Self {
        let mut joined = self.clone();
        if let Ok(mut segments) = joined.url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/').filter(|part| !part.is_empty()));
        }
        joined
    }

    /// Like [`Address::join`], with each `+` of `path` escaped: object stores read one as a space.
    pub fn join_escaped(&self, path: &str) -> Self {
        let (mut joined, base) = (self.join(path), self.url.path().trim_end_matches('/'));
        if let Some(rest) = joined.url.path().strip_prefix(base) {
            let escaped = format!("{base}{}", rest.replace('+', "%2B"));
            joined.url.set_path(&escaped);
        }
        joined
    }

    /// The sibling whose last component ends in `suffix`.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let mut sibling = self.clone();
        sibling.url.set_path(&format!("{}{suffix}", self.url.path().trim_end_matches('/')));
        sibling
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use url::Position::{AfterPath, BeforeHost};
        write!(f, "{}://{}", self.url.scheme(), &self.url[BeforeHost..AfterPath])
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_below_its_base_and_hides_secrets() {
        let base = Address::parse("https://me:hunter2@mirror.example:8443/debian/?t=1").unwrap();
        let joined = base.join("./../pool/a b?#%2e.deb");
        assert_eq!(
            joined.to_string(),
            "https://mirror.example:8443/debian/pool/a%20b%3F%23%252e.deb"
        );
        let sibling = base.with_suffix("-security");
        assert_eq!(sibling.to_string(), "https://mirror.example:8443/debian-security");
    }

    #[test]
    fn a_plus_is_escaped_only_in_what_is_joined() {
        let base = Address::parse("https://mirror.example/a+b/").unwrap();
        let joined = base.join_escaped("pool/g++_1+b1.deb");
        assert_eq!(joined.to_string(), "https://mirror.example/a+b/pool/g%2B%2B_1%2Bb1.deb");
    }
}
