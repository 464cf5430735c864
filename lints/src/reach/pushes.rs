//! The branches that the agent can push to.

use envc_schema::grants::Actor;
use envc_schema::matches_glob;
use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::*;

use super::{Edge, Path, of_agent};
use crate::context::Context;
use crate::hosts::{is_forge, is_read_only};
use crate::words::has_word;

pub(crate) enum Push {
    /// `is_certain` if it has both `git=push` and a credential that may write.
    Branches { reached: String, host: Host, is_certain: bool },
    /// Whatever a login of the host permits.
    Login(String),
}

/// The first part of the name of a default or release branch.
const PROTECTED: [&str; 7] =
    ["main", "master", "trunk", "develop", "production", "release", "releases"];
const FORGE_WORDS: [&str; 7] = ["ssh", "forge", "github", "gh", "gitlab", "glab", "bitbucket"];

pub(super) fn find(cx: &Context) -> Vec<Path<Push>> {
    let own = cx.reach.connections.iter().filter(|path| path.who == Actor::Agent);
    let mut all = Vec::from_iter(own.filter_map(|path| through(cx, path)));
    let has_way = cx.open_network().is_some()
        || cx.reach.connections.iter().any(|path| is_forge(&path.to.host))
        || cx.firewall().is_some_and(|firewall| {
            firewall.filter.open_ports.iter().any(|port| port == "22" || port == "ssh")
        });
    if cx.container().is_some() && has_way {
        all.extend(logins(&cx.reach.secrets).chain(logins(&cx.reach.controls)));
    }
    all
}

fn through(cx: &Context, path: &Path<HostAccess>) -> Option<Path<Push>> {
    let HostAccess { host, port, git, branches, .. } = &path.to;
    let has_key = cx.may_write_at(host);
    let is_open_forge = *host != Host::Any && is_forge(host) && !is_read_only(&path.to);
    let at_worst = if has_key { Error } else { Warning };
    let listed = || format!("`{}`", branches.join("`, `"));
    let (reached, risk) = match git {
        // The gateway cannot see into SSH.
        Some(GitAccess::Push) if *port == Port::Number(22) => ("any branch".into(), at_worst),
        Some(GitAccess::Push) if branches.is_empty() => ("its task's own branch".into(), Note),
        Some(GitAccess::Push) if branches.iter().any(|it| takes_in_protected(it)) => {
            (listed(), at_worst)
        }
        Some(GitAccess::Push) => (listed(), Warning),
        None if has_key && is_open_forge => ("any branch".into(), Warning),
        _ => return None,
    };
    let to = Push::Branches { reached, host: host.clone(), is_certain: has_key && git.is_some() };
    Some(path.used(Edge::Pushes, to, risk))
}

pub(crate) fn takes_in_protected(pattern: &str) -> bool {
    let first = pattern.split('/').next().unwrap_or(pattern);
    PROTECTED.iter().any(|name| matches_glob(first, name))
}

/// A push for each of `paths` that ends at a login to a forge.
fn logins<T>(paths: &[Path<T>]) -> impl Iterator<Item = Path<Push>> {
    let is_login =
        |path: &&Path<T>| path.risk == Some(Error) && has_word(&path.end(), &FORGE_WORDS);
    of_agent(paths).into_iter().filter(is_login).map(|login| {
        let path = Path { subjects: Vec::new(), ..login.leading_to(Push::Login(login.end())) };
        path.risking(Warning).then(Edge::Pushes, "your repositories")
    })
}
