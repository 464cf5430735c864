use std::fmt;

use envc_error::{Error, Result};
use envc_store::Digest;
use url::{Host, Url};

pub(crate) const DOCKER_HUB: &str = "docker.io";

/// `[HOST/]PATH[:TAG][@DIGEST]`, with Docker's defaults for the host and the path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub path: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        // The text is not repeated, since a mistaken one may hold a password.
        let wrong = |fault: &str| {
            Error::input(format!("this is not an image reference: {fault}"))
                .help("write it like registry.example/team/name:tag, or with @sha256:HEX")
        };
        if text.contains("://") {
            return Err(wrong("it takes no scheme"));
        }
        let (name, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let digest = digest.map(|digest| Digest::try_from(digest.to_owned())).transpose();
        let digest = digest.map_err(|_| wrong("`@` must lead `sha256:` and 64 hex digits"))?;
        let (registry, rest) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, name),
        };
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(a, b)| (a, Some(b)));
        let in_host = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
        if !registry.chars().all(in_host) || Url::parse(&format!("https://{registry}")).is_err() {
            return Err(wrong("its host or port is invalid"));
        }
        if path.len() > 255 || !path.split('/').all(is_component) {
            return Err(wrong(
                "a name is lowercase letters and digits, joined by one . _ __ or /, or by dashes",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(wrong("a tag is up to 128 letters, digits and . _ -"));
        }
        let registry = registry.to_ascii_lowercase();
        let is_hub = registry.strip_prefix("index.").unwrap_or(&registry) == DOCKER_HUB;
        let prefix = if is_hub && !path.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: if is_hub { DOCKER_HUB.into() } else { registry },
            path: format!("{prefix}{path}"),
            tag: tag.map(Into::into),
            digest,
        })
    }

    /// Without the tag and the digest.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.registry, self.path)
    }

    pub fn tag_or_latest(&self) -> &str {
        self.tag.as_deref().unwrap_or("latest")
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository())?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_joint)
}

fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether a secret may be sent there.
pub(crate) fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_docker_reads_them() {
        let pinned = format!("[::1]:5000/a/b:1@{}", Digest::of(""));
        for (text, whole) in [
            ("base", "docker.io/library/base"),
            ("acme/base:1", "docker.io/acme/base:1"),
            ("localhost/base", "localhost/base"),
            ("Registry.example:8443/a/b_c:V1.0", "registry.example:8443/a/b_c:V1.0"),
            (&pinned, &pinned),
        ] {
            assert_eq!(Reference::parse(text).unwrap().to_string(), whole);
        }
        let bad = ["", "a.example/", "a.example/../b", "a.example/B", "a:", "a:é", "a@sha256:00"];
        for text in bad.into_iter().chain(["me:hunter2@a.example/b", "a.example:99999/b"]) {
            assert!(!Reference::parse(text).unwrap_err().message.contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn only_some_runs_of_marks_join_a_name() {
        let is_name = |text: &str| Reference::parse(text).is_ok();
        assert_eq!(["a.b_c", "a__b", "a---b"].map(is_name), [true; 3]);
        assert_eq!(["a..b", "a___b", "a-_b", "a.-b"].map(is_name), [false; 4]);
    }

    #[test]
    fn plain_http_is_private_only_on_loopback() {
        let private = |url| is_private(&Url::parse(url).unwrap());
        assert!(
            ["https://a.example", "http://127.0.0.2:1", "http://[::1]"].map(private) == [true; 3]
        );
        assert!(!private("http://a.example") && !private("http://localhost.example"));
    }
}
