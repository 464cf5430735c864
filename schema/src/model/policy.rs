//! What an organisation permits, and the exceptions to it.

use super::{Allow, Date, Duration, Host, HostAccess, Port, Registry};
use crate::{Span, Spanned};

model! {
    /// Limits on every environment of a repository or a machine.
    #[derive(Default)]
    pub struct Policy {
        /// Each has a policy of its own, which applies beside this one.
        #[serde(skip)]
        pub imports: Vec<Spanned<crate::imports::Import>>,
        pub levels: Vec<Spanned<Level>>,
        /// Rules whose findings are errors that no waiver clears.
        pub forbid: Vec<Spanned<String>>,
        /// How far ahead a waiver may end.
        pub waiver_limit: Option<Spanned<Duration>>,
        pub credential_limit: Option<Spanned<Duration>>,
        pub image_age_limit: Option<Spanned<Duration>>,
        /// Patterns for the permitted bases. Empty permits any.
        pub images: Vec<Spanned<String>>,
        /// The most that an environment may allow.
        pub egress: Option<Spanned<Vec<Spanned<Allow>>>>,
        /// Patterns for the hosts and the credential names of production.
        pub production: Vec<Spanned<String>>,
        /// Gitignore patterns for the files that a search passes over.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub exclude: Vec<Spanned<String>>,
        pub waivers: Vec<Spanned<Waiver>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub requirements: Vec<Spanned<Requirement>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub bans: Vec<Spanned<Ban>>,
        /// Where an image's content may come from. Without it, `egress` says so.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub sources: Option<Spanned<Vec<Spanned<Allow>>>>,
        /// The only MCP servers that an agent may be given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub mcp: Option<Spanned<Vec<Spanned<McpServer>>>>,
        /// Present if no waiver counts but this policy's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub counted_waivers: Option<Spanned<CountedWaivers>>,
        /// Present if a baseline may hide what this policy insists on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub permit: Option<Spanned<Permit>>,
        /// Each `reason=` of a rule, with the span of the rule's whole node.
        #[serde(skip)]
        pub reasons: Vec<Spanned<String>>,
    }

    /// What every environment must have.
    pub enum Requirement {
        Template {
            name: String,
            /// A pattern for the place that defines it.
            from: Option<String>,
        },
        /// A gitignore pattern, from the repository's root.
        Protect(String),
        /// The longest that is permitted.
        Timeout(Duration),
    }

    /// What no environment may have.
    pub enum Ban {
        Package {
            /// `*` is any text.
            name: String,
            /// All of them, if absent.
            ecosystem: Option<Registry>,
        },
        Host(Host),
    }

    /// A permitted MCP server. `*` is any text.
    pub enum McpServer {
        /// As `npx` or `uvx` runs it.
        Package { registry: Registry, name: String },
        /// A pattern for each word. A last `*` stands for any further words.
        Command(Vec<String>),
        Url(String),
    }

    /// The severity of all of a rule's findings.
    pub struct Level {
        pub rule: String,
        pub severity: Severity,
    }

    /// An accepted finding.
    pub struct Waiver {
        pub rule: String,
        pub reason: String,
        /// The one subject that it covers.
        pub on: Option<String>,
        /// The last day on which it holds.
        #[schemars(with = "Option<String>")]
        pub until: Option<Date>,
        /// In a policy, the one file that it covers, from the repository's root.
        pub file: Option<String>,
        /// In a policy, the one repository that it covers, as `git.example/team/shop`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub repository: Option<String>,
    }
}

keywords! {
    /// How much a finding matters. Errors fail a check.
    Severity, "severity" { Note = "note", Warning = "warning", Error = "error" }
}

keywords! {
    /// Whose waivers count.
    CountedWaivers, "choice of waivers" { Own = "own" }
}

keywords! {
    /// A way round a policy's rules that it accepts.
    Permit, "permission" { Baseline = "baseline" }
}

impl Policy {
    pub fn banned_hosts(&self) -> impl Iterator<Item = &Host> {
        self.bans.iter().filter_map(|ban| match &ban.value {
            Ban::Host(host) => Some(host),
            Ban::Package { .. } => None,
        })
    }

    /// The list that bounds where an image's content comes from.
    pub fn source_limit(&self) -> Option<&Spanned<Vec<Spanned<Allow>>>> {
        self.sources.as_ref().or(self.egress.as_ref())
    }

    /// The owners' own words for the rule that is written at `span`.
    pub fn reason(&self, span: Span) -> Option<&str> {
        self.reasons.iter().find(|it| it.span.contains(span)).map(|it| it.value.as_str())
    }
}

impl HostAccess {
    /// The request that fetches `url`. `None` if programs could disagree on where it leads.
    pub fn of_url(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let usual = match scheme.to_lowercase().as_str() {
            "https" | "wss" => 443,
            "http" | "ws" => 80,
            _ => return None,
        };
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let decoded = path.to_lowercase().replace("%2e", ".").replace("%2f", "/");
        if rest.contains(|next: char| !next.is_ascii_graphic() || next == '\\')
            || rest.contains("${")
            || decoded.split(['/', ';']).any(|part| part == "..")
        {
            return None;
        }
        let address = authority.rsplit('@').next()?;
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse::<u16>().ok()?),
            None => (address, usual),
        };
        let path = Some(if path.is_empty() { "/" } else { path }.to_owned());
        let plain = Self::plain(Host::parse(host).ok()?, Port::Number(port));
        Some(Self { methods: vec!["GET".into()], path, ..plain })
    }
}

/// A repository's address in one spelling, `git.example/team/shop`, whichever way git reaches it.
pub fn repository_name(address: &str) -> Result<String, String> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let (host, after) = authority.split_once(':').unwrap_or((authority, ""));
    // In a URL a port follows the colon, and in `git@host:team/shop` the path does.
    let path = if address.contains("://") { path.to_owned() } else { format!("{after}/{path}") };
    let path = path.trim_matches('/').to_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    let is_part = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|next| next.is_ascii_alphanumeric() || "-_.~%+".contains(next))
    };
    match Host::parse(host) {
        Ok(host) if host.is_exact() && path.split('/').all(is_part) => Ok(format!("{host}/{path}")),
        _ => Err("write one repository's host and path, such as \"git.example/team/shop\"".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_one_name() {
        for address in [
            "git.example/team/shop",
            "https://sam:pw@Git.example/Team/shop.git/",
            "ssh://git@git.example:2222/team/shop",
            "git@git.example:team/shop.git",
        ] {
            assert_eq!(repository_name(address).unwrap(), "git.example/team/shop");
        }
        for address in ["shop", "/srv/shop", "../shop", "git.example/team/*", "git.example/a/../b"]
        {
            assert!(repository_name(address).is_err(), "{address}");
        }
    }

    #[test]
    fn a_url_leads_where_a_client_would_go() {
        let host = |url: &str| HostAccess::of_url(url).map(|access| access.host.to_string());
        assert_eq!(host("https://a.example#@b.example/").unwrap(), "a.example");
        assert_eq!(host("https://a.example@b.example:8443/x").unwrap(), "b.example");
        assert_eq!(host("https://a.example\\@b.example/"), None);
        assert_eq!(host("https://a.example/ok/%2E%2E/other"), None);
    }
}
