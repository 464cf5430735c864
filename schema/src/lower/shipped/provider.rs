//! The properties of `use`, which give a shipped template another server, key or way to sign in.
//! They rewrite its text, so that the result is checked, approved and shown as any template is.

use std::ops::Range;

use crate::agents::{Address, Agent};
use crate::lower::names;
use crate::lower::reader::Reader;
use crate::model::Host;
use crate::syntax::{Node, quoted};

/// The text of `agent`'s `template`, as `node` asks for it. `None` after a mistake.
pub(super) fn rewrite(
    agent: &Agent,
    template: &Node,
    node: &Node,
    reader: &mut Reader,
) -> Option<String> {
    let has = |key: &str| node.property(key).is_some();
    if let Some(flag) = node.property("login") {
        if node.properties.len() > 1 {
            let help = "a login goes only to its own provider, so choose a login or a key";
            reader.refuse(node.span, "`login=` cannot be combined with other properties", help);
            return None;
        }
        if !reader.flag(flag)?.value {
            return Some(agent.text.into());
        }
        let Some(login) = &agent.login else {
            let help = format!("remove `login=`, and set {}", agent.key);
            reader.refuse(flag.span, format!("`{}` has no login", agent.template), &help);
            return None;
        };
        let text = with_access(agent, template, login.nodes);
        return Some(match login.setting {
            Some([old, new]) => text.replace(old, new),
            None => text,
        });
    }
    // Without `key=`, the provider's own key would go to another server.
    if !has("key") || (!has("api") && node.properties.len() > 1) {
        let help = r#"for example: api="https://llm.corp.example/v1" key=CORP_KEY"#;
        reader.refuse(node.span, "another server needs both `api=` and `key=`", help);
        return None;
    }
    let key = quoted(&reader.property(node, "key", names::variable)?);
    if !has("api") {
        let usual = format!("from env={}", agent.key);
        return Some(agent.text.replace(&usual, &format!("from env={key}")));
    }
    let Server { host, port, url } = reader.property(node, "api", Server::parse)?.value;
    let api = &agent.api;
    let header = match (node.property("bearer"), has("header")) {
        (None, false) => api.header.map(String::from),
        (None, true) => Some(reader.property(node, "header", names::header)?.value),
        (Some(flag), has_header) => {
            if has_header || !reader.flag(flag)?.value {
                let help = "write `bearer=#true` or `header=`, or neither for the usual header";
                reader.refuse(node.span, "the key needs exactly one header", help);
                return None;
            }
            None
        }
    };
    let mut allow = format!("allow {}", quoted(&host));
    allow.extend(port.map(|port| format!(" port={port}")));
    if has("address") {
        let address = reader.property(node, "address", names::address)?.value;
        allow += &format!(" address={}", quoted(&address.to_string()));
    }
    let placeholder = api.placeholders[usize::from(header.is_none())];
    let header = header.map_or("bearer=#true".into(), |name| format!("header={}", quoted(&name)));
    let credential = template.children.iter().find(|child| *child.name == "credential")?;
    let (name, host) = (reader.text(credential.arguments.first()?)?.value, quoted(&host));
    let url = url.strip_suffix(api.adds).unwrap_or(&url);
    let variable = match api.address {
        Address::Variable(name) => format!("env {name}={}", quoted(url)),
        Address::Written(_) => String::new(),
    };
    let nodes = format!(
        r#"
    {variable}
    {}
    network {{ {allow} }}
    credential {name} {{
        from env={key}
        inject {host} {header} as={placeholder}
        scope "inference"
        ttl "8h"
    }}"#,
        api.nodes
    );
    let text = with_access(agent, template, &nodes);
    Some(match api.address {
        Address::Written(usual) => text.replace(usual, url),
        Address::Variable(_) => text,
    })
}

/// The template with `nodes` in the place of its network and its credential.
fn with_access(agent: &Agent, template: &Node, nodes: &str) -> String {
    let is_access = |child: &&Node| ["network", "credential"].contains(&child.name.as_str());
    let old: Vec<Range<usize>> =
        template.children.iter().filter(is_access).map(|child| child.extent.range()).collect();
    let is_kept = |(at, _): &(usize, char)| !old.iter().any(|range| range.contains(at));
    let rest = String::from_iter(agent.text.char_indices().filter(is_kept).map(|(_, c)| c));
    let open = rest.rsplit_once('}').map_or(rest.as_str(), |(before, _)| before);
    format!("{}\n{nodes}\n}}\n", open.trim_end())
}

struct Server {
    host: String,
    port: Option<u16>,
    /// With no `/` at its end.
    url: String,
}

impl Server {
    /// The address also goes into scripts, JSON and TOML, so it may hold nothing that needs quoting.
    fn parse(text: &str) -> Result<Self, String> {
        let help = || {
            "write an address such as \"https://llm.corp.example/v1\", with no login, query or \
             escapes; a key is sent only over https"
                .to_owned()
        };
        let url = text.trim_end_matches('/');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~/:".contains(c);
        let rest = url.strip_prefix("https://").filter(|rest| rest.chars().all(is_plain));
        let authority = rest.and_then(|rest| rest.split('/').next()).ok_or_else(help)?;
        let (host, port) = match authority.split_once(':') {
            Some((host, port)) => {
                (host, Some(port.parse::<u16>().ok().filter(|port| *port > 0).ok_or_else(help)?))
            }
            None => (authority, None),
        };
        Host::parse(host)?;
        Ok(Self { host: host.into(), port, url: url.into() })
    }
}
