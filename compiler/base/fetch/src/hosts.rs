//! The limits that `deny` and the policies put on the hosts that a project's files name.

use std::net::IpAddr;

use envc_error::{Error, Result};
use envc_schema::model::{Allow, Deny, GitAccess, Host, HostAccess, Port};
use envc_schema::{Spanned, matches_glob};
use serde::{Deserialize, Serialize};
use url::Url;

/// The default limits nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostLimits {
    denied: Vec<Place>,
    banned: Vec<Place>,
    /// One list for each policy that has one, with the name of its node.
    permitted: Vec<(String, Vec<Permit>)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Place {
    host: String,
    /// `None` is any.
    port: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Permit {
    place: Place,
    methods: Vec<String>,
    path: Option<String>,
    is_git_only: bool,
}

impl HostLimits {
    pub fn deny(&mut self, deny: &Deny) {
        self.denied.push(Place::new(&deny.host, deny.port));
    }

    pub fn ban(&mut self, host: &Host) {
        self.banned.push(Place::new(host, Port::Any));
    }

    /// From now on, a host must also be in `list`, which is a policy's `node`.
    pub fn permit_only(&mut self, node: &str, list: &[Spanned<Allow>]) {
        let permit = |allow: &Spanned<Allow>| match &allow.value {
            Allow::Host(HostAccess { host, port, methods, path, git, .. }) => Some(Permit {
                place: Place::new(host, *port),
                methods: methods.clone(),
                path: path.clone(),
                is_git_only: git.is_some(),
            }),
            Allow::Registry(_) => None,
        };
        self.permitted.push((node.into(), list.iter().filter_map(permit).collect()));
    }

    pub fn check(&self, asked: &HostAccess) -> Result<()> {
        self.check_deny(&asked.host, asked.port)?;
        let lacks = |list: &[Permit]| !list.iter().any(|permit| permit.covers(asked));
        let Some((node, _)) = self.permitted.iter().find(|(_, list)| lacks(list)) else {
            return Ok(());
        };
        let line = Allow::Host(asked.clone());
        Err(refusal(&asked.host, asked.port, &format!("a policy's `{node}` does not permit"))
            .help(format!("take it from a package source, or add `{line}` to `{node}`")))
    }

    /// For a GET of `url`.
    pub fn check_download(&self, url: &Url) -> Result<()> {
        let host = Host::parse(url.host_str().unwrap_or_default()).map_err(Error::input)?;
        let port = url.port_or_known_default().map_or(Port::Any, Port::Number);
        // A server may read an escaped `/` as a way out of the permitted folder.
        let path = Some(url.path().to_owned()).filter(|it| !it.to_lowercase().contains("%2f"));
        self.check(&HostAccess {
            methods: vec!["GET".into()],
            path,
            ..HostAccess::plain(host, port)
        })
    }

    /// For an address of the machine's own choosing, which only a `ban` limits.
    pub fn check_source(&self, url: &Url) -> Result<()> {
        let host = url.host_str().and_then(|host| Host::parse(host).ok());
        let is_banned = |host: &Host| self.banned.iter().any(|place| place.covers(host, Port::Any));
        host.filter(is_banned).map_or(Ok(()), |host| {
            Err(Error::input(format!(
                "a source of this machine is at {host}, which a policy's `ban` covers"
            ))
            .help("name another source with its ENVC_SOURCE_ setting, or ask the policy's owners"))
        })
    }

    /// For what a name resolves to, which a `deny` may cover too.
    pub fn check_addresses(&self, addresses: &[IpAddr], port: u16) -> Result<()> {
        let mut hosts = addresses.iter().map(|address| Host::Range(address.to_canonical().into()));
        hosts.try_for_each(|host| self.check_deny(&host, Port::Number(port)))
    }

    fn check_deny(&self, host: &Host, port: Port) -> Result<()> {
        if self.banned.iter().any(|place| place.covers(host, port)) {
            return Err(refusal(host, port, "a policy's `ban` covers")
                .help("take it from a package source, or ask the policy's owners"));
        }
        if self.denied.iter().any(|place| place.covers(host, port)) {
            return Err(refusal(host, port, "a `deny` covers")
                .help("take it from a package source, or narrow that `deny`"));
        }
        Ok(())
    }
}

fn refusal(host: &Host, port: Port, why: &str) -> Error {
    Error::input(format!("a dependency needs {host}:{port}, which {why}"))
}

impl Place {
    fn new(host: &Host, port: Port) -> Self {
        let port = if let Port::Number(number) = port { Some(number) } else { None };
        Self { host: host.to_string(), port }
    }

    fn covers(&self, host: &Host, port: Port) -> bool {
        Host::parse(&self.host).is_ok_and(|own| own.covers(host))
            && self.port.map_or(Port::Any, Port::Number).covers(port)
    }
}

impl Permit {
    fn covers(&self, asked: &HostAccess) -> bool {
        let has = |method: &str| self.methods.iter().any(|own| own == method);
        let has_methods = match asked.methods.is_empty() {
            true => asked.git.is_some() && has("GET") && has("POST"),
            false => asked.methods.iter().all(|method| has(method)),
        };
        let has_path = |own: &String| asked.path.as_ref().is_some_and(|it| matches_glob(own, it));
        self.place.covers(&asked.host, asked.port)
            && (self.methods.is_empty() || has_methods)
            && self.path.as_ref().is_none_or(has_path)
            && (!self.is_git_only || asked.git == Some(GitAccess::Fetch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_must_be_within_every_policy_and_outside_every_deny() {
        let host = |text| Host::parse(text).unwrap();
        let permit = |name, path: Option<&str>, is_git_only| Permit {
            place: Place::new(&host(name), Port::Number(443)),
            methods: Vec::new(),
            path: path.map(Into::into),
            is_git_only,
        };
        let narrow =
            vec![permit("*.a.example", Some("/ours/*"), false), permit("git.example", None, true)];
        let permitted = vec![
            ("sources".into(), vec![permit("*.example", None, false)]),
            ("egress".into(), narrow),
        ];
        let mut limits = HostLimits { permitted, ..HostLimits::default() };
        limits.deny(&Deny { host: host("old.a.example"), port: Port::Any });
        limits.ban(&host("bad.a.example"));
        let check = |text: &str| limits.check_download(&text.parse().unwrap());
        check("https://files.a.example/ours/a.tgz").unwrap();
        for (address, why) in [
            ("https://old.a.example/ours/a.tgz", "`deny`"),
            ("https://files.a.example/theirs/a.tgz", "`egress`"),
            ("https://files.a.example/ours/..%2Fa.tgz", "`egress`"),
            ("https://files.a.example:8443/ours/a.tgz", "`sources`"),
            ("https://git.example/a.tgz", "`egress`"),
            ("https://bad.a.example/ours/a.tgz", "`ban`"),
        ] {
            assert!(check(address).unwrap_err().message.contains(why), "{address}");
        }
    }
}
