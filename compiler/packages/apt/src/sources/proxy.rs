//! Which proxy apt would use for an address.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use envc_fetch::Address;
use envc_host::HostEnvironment;
use envc_host::command::{self, TIME_LIMIT};

use super::options::AptOptions;

const DIRECT: &str = "DIRECT";

pub(super) struct AptProxies {
    host: HostEnvironment,
    /// What `Proxy-Auto-Detect` said, by scheme and host. apt also asks once for each.
    detected: Mutex<BTreeMap<(String, String), Option<String>>>,
}

impl AptProxies {
    pub(super) fn new(host: HostEnvironment) -> Self {
        Self { host, detected: Mutex::default() }
    }

    /// `is_listed` says that apt's own sources have the host. Any other is reached as envc reaches
    /// all hosts, unless an option of apt's covers it: the machine may have no apt at all.
    pub(super) fn route(&self, address: Address, options: &AptOptions, is_listed: bool) -> Address {
        match self.proxy(&address, options, is_listed).as_deref() {
            None if !is_listed => address,
            None | Some("" | DIRECT | "false") => address.without_proxy(),
            Some(proxy) => address.through(proxy),
        }
    }

    fn proxy(&self, address: &Address, options: &AptOptions, is_listed: bool) -> Option<String> {
        let schemes: &[&str] = match address.scheme() {
            "https" => &["https", "http"],
            "http" => &["http"],
            _ => return None,
        };
        let name = address.host().trim_matches(['[', ']']);
        // apt compares only the ends of names, and knows neither `*` nor ranges of addresses.
        let mut exempt = self.host.variable("no_proxy").unwrap_or_default().split(',');
        if exempt.any(|end| !end.is_empty() && name.ends_with(&end.to_lowercase())) {
            return Some(DIRECT.into());
        }
        let option = |scheme: &str, key: &str| {
            options.get(&format!("acquire::{scheme}::{key}")).map(String::from)
        };
        // Set and empty, `https_proxy` hides `http_proxy`.
        let variable = |scheme: &str| {
            let value =
                self.host.variables.get(std::ffi::OsStr::new(&format!("{scheme}_proxy")))?;
            Some(value.to_string_lossy().into_owned())
        };
        let for_host = format!("proxy::{name}");
        option(address.scheme(), &for_host)
            .or_else(|| self.detect(address, options))
            .or_else(|| schemes.iter().find_map(|scheme| option(scheme, &for_host)))
            .or_else(|| schemes.iter().find_map(|scheme| option(scheme, "proxy")))
            .or_else(|| schemes.iter().find_map(|scheme| variable(scheme)).filter(|_| is_listed))
    }

    /// As in apt, a program that fails or names no proxy leaves the choice to the other settings.
    fn detect(&self, address: &Address, options: &AptOptions) -> Option<String> {
        let scheme = address.scheme();
        let program = ["proxy-auto-detect", "proxyautodetect"]
            .iter()
            .find_map(|key| options.get(&format!("acquire::{scheme}::{key}")))?;
        let ask = || {
            let mut detector = self.host.command(program);
            detector.arg(address.to_string()).current_dir("/");
            let printed = command::output(&mut detector, TIME_LIMIT, || false)
                .inspect_err(|why| tracing::warn!("apt's Proxy-Auto-Detect program {why}"))
                .ok()?;
            let line = String::from_utf8_lossy(&printed).lines().next()?.trim().to_owned();
            let is_proxy =
                ["http://", "https://", "socks5h://"].iter().any(|it| line.starts_with(it));
            (is_proxy || line == DIRECT).then_some(line)
        };
        let mut detected = self.detected.lock().unwrap_or_else(PoisonError::into_inner);
        detected.entry((scheme.into(), address.host().into())).or_insert_with(ask).clone()
    }
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    /// Each answer is the one that apt 2.6 gave. `@` stands for `Acquire::`.
    #[test]
    fn the_proxy_is_the_one_that_apt_takes() {
        let general = r#"@http::Proxy "A";"#;
        let detect = |program: &str| format!(r#"{general} @http::Proxy-Auto-Detect "{program}";"#);
        let (finds, fails) = (detect("finds"), detect("fails"));
        let mut host = FakeHost::default();
        host.install("finds", "echo http://found.example");
        host.install("fails", "echo http://found.example; exit 1");
        let usual = host.variables.clone();
        for (scheme, config, variables, expected) in [
            ("https", general, "https_proxy=B", Some("A")),
            ("https", "", "http_proxy=A", Some("A")),
            ("https", "", "http_proxy=A https_proxy=B", Some("B")),
            ("https", "", "http_proxy=A https_proxy=", Some("")),
            ("http", "", "HTTP_PROXY=A all_proxy=A https_proxy=A", None),
            ("http", r#"@http::Proxy "DIRECT";"#, "http_proxy=B", Some(DIRECT)),
            ("http", r#"@http::Proxy "";"#, "http_proxy=B", Some("B")),
            ("https", r#"@http::Proxy::m.example "A"; @https::Proxy "B";"#, "", Some("A")),
            ("http", r#"@http::Proxy::m.example "A";"#, "no_proxy=x,ample", Some(DIRECT)),
            ("http", general, "no_proxy=*, NO_PROXY=m.example", Some("A")),
            ("http", finds.as_str(), "", Some("http://found.example")),
            ("https", finds.as_str(), "", Some("A")),
            ("http", fails.as_str(), "", Some("A")),
        ] {
            let set = variables.split(' ').filter_map(|pair| pair.split_once('='));
            host.variables.clone_from(&usual);
            host.variables.extend(set.map(|(name, value)| (name, value.to_owned())));
            let mut options = AptOptions::default();
            options.read(&config.replace('@', "Acquire::"));
            let proxies = AptProxies::new(HostEnvironment { variables: host.variables() });
            let address = Address::parse(&format!("{scheme}://m.example/debian")).unwrap();
            let found = proxies.proxy(&address, &options, true);
            assert_eq!(found.as_deref(), expected, "{scheme} {config} {variables}");
        }
    }
}
