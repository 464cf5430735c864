//! The hosts that an agent's settings name.

use envc_schema::model::{Host, HostAccess, Setting};

use crate::hosts::{in_authority, in_url};

/// Where the setting lets the agent connect. `None` if it has an address that cannot be read.
pub(crate) fn destinations(setting: &Setting) -> Option<Vec<Host>> {
    match setting {
        Setting::OpenNetwork(_) => Some(vec![Host::Any]),
        Setting::Reaches { address, .. } => of_pattern(address),
        Setting::RemoteServer { url, .. } => HostAccess::of_url(url).map(|to| vec![to.host]),
        _ => Some(Vec::new()),
    }
}

/// The hosts of the URLs in a command that needs no approval.
pub(crate) fn in_command(setting: &Setting) -> Vec<Host> {
    match setting {
        Setting::AllowCommand(line) | Setting::Runs { line, .. } => in_text(line),
        Setting::Server { words, .. } => in_text(&words.join(" ")),
        _ => Vec::new(),
    }
}

/// The host of each URL in `text`.
pub(crate) fn in_text(text: &str) -> Vec<Host> {
    let urls = text.split(|next: char| next.is_whitespace() || "\"'`,;|()<>".contains(next));
    let hosts = urls.filter_map(|url| in_url(url.trim_end_matches('*')));
    hosts.filter(|host| *host != Host::Any).collect()
}

/// A wildcard that a [`Host`] cannot express is widened to one that it can.
fn of_pattern(pattern: &str) -> Option<Vec<Host>> {
    let rest = pattern.split_once("://").map_or(pattern, |(_, rest)| rest).trim();
    if let Some(host) = Host::parse(rest).ok().or_else(|| in_authority(rest)) {
        return Some(vec![host]);
    }
    let name = rest.split(['/', ':']).next()?;
    // `.a.example` and `**.a.example` stand for that name too.
    if let Some(parent) = name.strip_prefix("**.").or(name.strip_prefix('.')) {
        return [parent.to_owned(), format!("*.{parent}")]
            .iter()
            .map(|it| Host::parse(it).ok())
            .collect();
    }
    let (_, end) = name.rsplit_once('*')?;
    let below = end.split_once('.').and_then(|(_, it)| Host::parse(&format!("*.{it}")).ok());
    Some(vec![below.unwrap_or(Host::Any)])
}
