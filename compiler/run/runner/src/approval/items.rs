//! Which grants need approval.
//!
//! Each has a key and a text. Stored approvals and `--approve` hashes are made from the keys, so a
//! key must never change. The text is only shown, and can be reworded.

use std::collections::BTreeMap;
use std::path::Path;

use envc_error::Result;
use envc_schema::grants::{Ability, Grant, Secret};
use envc_schema::model::*;

use crate::guest::on_host;

/// The text for each key.
pub(super) struct Items(pub BTreeMap<String, String>);

impl Items {
    pub(super) fn of(grants: &[Grant], workspace: &Workspace, repository: &Path) -> Result<Self> {
        let mut items = Self(BTreeMap::new());
        grants.iter().try_for_each(|grant| items.grant(&grant.can, workspace, repository))?;
        Ok(items)
    }

    /// There is no wildcard here, so a new ability does not compile until this decides on it.
    fn grant(&mut self, can: &Ability, workspace: &Workspace, repository: &Path) -> Result<()> {
        use Ability::*;
        // To reword one of these, give it a text of its own and leave its key.
        let shown_as_is = |key: String| (key.clone(), key);
        let (key, text) = match can {
            Bind(bind) => {
                if bind.is_workspace {
                    self.patterns(workspace);
                    self.grant(&Clone(bind.source.clone()), workspace, repository)?;
                }
                let path = real_name(&bind.source, repository)?;
                match bind.writable {
                    true => (format!("write {path}"), format!("read and write {path}")),
                    false => shown_as_is(format!("read {path}")),
                }
            }
            Clone(source) if !on_host(source, repository)?.starts_with(repository) => {
                let path = real_name(source, repository)?;
                (format!("clone {path}"), format!("work on {path}, outside this repository"))
            }
            Root => shown_as_is("run as root in the guest".into()),
            RunOnHost(line) => shown_as_is(format!("run `{line}` on this machine")),
            UseSecret(secret, host) => {
                shown_as_is(format!("send {} to {host}", secret_name(secret, repository)?))
            }
            HoldSecret(secret, _) => {
                shown_as_is(format!("read {}", secret_name(secret, repository)?))
            }
            HoldLogin(login) => {
                let (name, files, hosts) = (&login.name, login.file_list(), login.host_list());
                let text = format!(
                    "read and replace your `{name}` login ({files}), which all your repositories \
                     share, and send it to {hosts}"
                );
                (format!("hold the login {name} in {files} for {hosts}"), text)
            }
            // A missing one is skipped, and is asked about once it exists.
            ReadCopy(path) if on_host(path, repository).is_err() => return Ok(()),
            ReadCopy(path) => {
                shown_as_is(format!("read a copy of {}", real_name(path, repository)?))
            }
            Forward(to) => {
                shown_as_is(format!("connect to {}:{} from this machine", to.host, to.host_port))
            }
            Listen(PublishedPort { port, .. }) => {
                shown_as_is(format!("listen on port {port} of this machine"))
            }
            Connect(Allow::Host(access @ HostAccess { host, port, .. })) => {
                let Some(range) = private_range(access) else { return Ok(()) };
                let at = if range == host { String::new() } else { format!(" at {range}") };
                let key = format!("connect to {host} at {range}, port {port}");
                (key, format!("connect to {host}{at}, port {port}"))
            }
            // These reach nothing of the host's, or only through one of the above.
            Clone(_) | Submodules | Open { .. } | Keep(_) | Collect(_) | Connect(_) => {
                return Ok(());
            }
            Borrow(_) | Scope(..) | Unrecorded(_) | Consume(..) => return Ok(()),
            Pull(_) | Trust { .. } | Waive(_) => return Ok(()),
            // No runtime grants these on the host, and envc starts no other format.
            Privilege(_) | Route | Volume(_) | JoinNetwork(_) | JoinNamespace(..) => return Ok(()),
            Resolve { .. } | HoldVariable(_) | Sudo | SecurityOption(_) => return Ok(()),
            RunUnasked(_) | Other(_) | Unknown(_) => return Ok(()),
        };
        self.0.insert(key, text);
        Ok(())
    }

    /// Dropping a pattern widens a bind, so each list is approved as a whole.
    fn patterns(&mut self, Workspace { only, hide, protect, .. }: &Workspace) {
        for (list, patterns) in [("only", only), ("hide", hide), ("protect", protect)] {
            let all = Vec::from_iter(patterns.iter().map(|it| format!("`{}`", it.value))).join(" ");
            let (key, text) = match all.as_str() {
                "" => ("none", format!("no `{list}` patterns")),
                all => (all, format!("the `{list}` patterns {all}")),
            };
            let text = format!("bind the workspace with {text}");
            self.0.insert(format!("bind the workspace with {list}: {key}"), text);
        }
    }
}

pub fn reaches_private_address(step: &Step) -> bool {
    step.allow.iter().any(|it| matches!(&it.value, Allow::Host(to) if private_range(to).is_some()))
}

/// Only a written address or range can be a private one.
fn private_range(HostAccess { host, address, .. }: &HostAccess) -> Option<&Host> {
    address.as_ref().or(matches!(host, Host::Range(_)).then_some(host))
}

/// This is part of keys.
fn secret_name(secret: &Secret, repository: &Path) -> Result<String> {
    Ok(match &secret.from {
        CredentialSource::Env(name) => format!("${name}"),
        CredentialSource::File { path, json } => {
            let at = json.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
            format!("the secret in {}{at}", real_name(path, repository)?)
        }
        CredentialSource::Command(line) => format!("the output of `{line}`"),
    })
}

/// Where a path's links lead today. This is part of keys.
fn real_name(path: &HostPath, repository: &Path) -> Result<String> {
    let path = on_host(path, repository)?;
    let inside = path.strip_prefix(repository).map(|inside| Path::new(".").join(inside));
    Ok(inside.unwrap_or(path).display().to_string())
}
