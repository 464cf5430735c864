//! A file cannot approve itself: what reaches into the host needs the user's word, once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_error::{Context, Error, Result};
use envc_schema::Spanned;
use envc_schema::model::*;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use crate::Tasks;
use crate::guest::on_host;

const VERSION: u32 = 1;

/// What an environment asks of the host, and how much of that is new for its repository.
pub struct Reach {
    all: BTreeSet<String>,
    pub new: Vec<String>,
    file: PathBuf,
    stored: Stored,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    repository: PathBuf,
    /// Hashes, since a command may hold a secret.
    approved: BTreeSet<Digest>,
}

impl Reach {
    /// Paths count as where their links lead today. `store` is envc's, which no guest may write.
    pub fn of(
        environment: &Environment,
        repository: &Path,
        tasks: &Tasks,
        store: &Path,
    ) -> Result<Self> {
        let store = store.canonicalize().could_not(format_args!("find {}", store.display()))?;
        Self::compare(items(environment, repository, &[tasks.root(), &store])?, repository, tasks)
    }

    /// The part of that which building needs.
    pub fn of_build(environment: &Environment, repository: &Path, tasks: &Tasks) -> Result<Self> {
        Self::compare(build_items(environment, repository)?, repository, tasks)
    }

    fn compare(all: BTreeSet<String>, repository: &Path, tasks: &Tasks) -> Result<Self> {
        let file = tasks
            .root()
            .join("approvals")
            .join(Digest::of(repository.as_os_str().as_encoded_bytes()).hex());
        let approved = if all.is_empty() { BTreeSet::new() } else { read_approved(&file)? };
        let stored = Stored { version: VERSION, repository: repository.into(), approved };
        let new = all
            .iter()
            .filter(|item| !stored.approved.contains(&Digest::of(item)))
            .cloned()
            .collect();
        Ok(Self { all, new, file, stored })
    }

    /// The same on every machine where the paths are, so that it can stand in a CI setting.
    pub fn hash(&self) -> String {
        Digest::of(serde_json::json!(self.all).to_string()).hex()[..32].into()
    }

    pub fn remember(mut self) -> Result<()> {
        self.stored.approved.extend(self.all.iter().map(Digest::of));
        let write = || envc_store::replace(&self.file, &serde_json::to_vec_pretty(&self.stored)?);
        write().could_not("record the approval")
    }
}

/// One that cannot be read is an error, or the next yes would overwrite it.
fn read_approved(file: &Path) -> Result<BTreeSet<Digest>> {
    let bytes = match fs::read(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        read => read.could_not(format_args!("read {}", file.display()))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Stored { version: VERSION, approved, .. }) => Ok(approved),
        _ => Err(Error::outside(format!("{} is damaged, or from a newer envc", file.display()))
            .help("it holds this repository's approvals; delete it to be asked for them again")),
    }
}

fn items(environment: &Environment, repository: &Path, own: &[&Path]) -> Result<BTreeSet<String>> {
    let Environment { workspace, mounts, network, user, .. } = environment;
    let mut items = BTreeSet::new();
    let bound =
        (workspace.mode.value == WorkspaceMode::Bind).then_some((&workspace.source.value, true));
    for (source, writable) in
        mounts.iter().map(|mount| (&mount.source, mount.writable)).chain(bound)
    {
        let path = on_host(source, repository)?;
        // The state folder holds other tasks' work, so even reading it is too much.
        let is_own = |(at, own): (usize, &&Path)| {
            (writable || at == 0) && (own.starts_with(&path) || path.starts_with(own))
        };
        if own.iter().enumerate().any(is_own) {
            return Err(Error::input(format!(
                "`{source}` would give the agent envc's own logs, approvals or images"
            ))
            .help("mount less, or move ENVC_STATE and ENVC_STORE out of it"));
        }
        items.insert(format!(
            "{} {}",
            if writable { "write" } else { "read" },
            shown(&path, repository)
        ));
    }
    if bound.is_some() {
        for (list, patterns) in
            [("only", &workspace.only), ("hide", &workspace.hide), ("protect", &workspace.protect)]
        {
            let patterns =
                Vec::from_iter(patterns.iter().map(|pattern| format!("`{}`", pattern.value)));
            items.insert(format!(
                "bind the workspace with {list}: {}",
                if patterns.is_empty() { "none".into() } else { patterns.join(" ") }
            ));
        }
    }
    let source = on_host(&workspace.source, repository)?;
    items.extend((!source.starts_with(repository)).then(|| format!("clone {}", source.display())));
    items.extend((user.uid == 0).then(|| "run as root in the guest".into()));

    items.extend(secrets(environment.run_credentials(), repository)?);
    items.extend(build_items(environment, repository)?);
    items.extend(
        network
            .forward
            .iter()
            .map(|each| format!("connect to {}:{} from this machine", each.host, each.host_port)),
    );
    items.extend(
        network.publish.iter().map(|port| format!("listen on port {} of this machine", port.value)),
    );
    items.extend(private_addresses(&network.allow));
    Ok(items)
}

fn build_items(environment: &Environment, repository: &Path) -> Result<BTreeSet<String>> {
    let mut items = secrets(environment.build_credentials(), repository)?;
    items.extend(environment.image.steps.iter().flat_map(|step| private_addresses(&step.allow)));
    Ok(items)
}

fn secrets<'a>(
    credentials: impl Iterator<Item = &'a Spanned<Credential>>,
    repository: &Path,
) -> Result<BTreeSet<String>> {
    let mut items = BTreeSet::new();
    for Credential { from, inject, expose, .. } in credentials.map(|each| &each.value) {
        let secret = match &from.value {
            CredentialSource::Env(name) => format!("${name}"),
            CredentialSource::File { path, json } => format!(
                "the secret in {}{}",
                shown(&on_host(path, repository)?, repository),
                json.as_deref().map_or(String::new(), |at| format!(" at {at}"))
            ),
            CredentialSource::Command(line) => {
                items.insert(format!("run `{line}` on this machine"));
                format!("the output of `{line}`")
            }
        };
        items.extend(inject.iter().map(|injection| format!("send {secret} to {}", injection.host)));
        items.extend((!expose.is_empty()).then(|| format!("read {secret}")));
    }
    Ok(items)
}

pub fn reaches_private_address(step: &Step) -> bool {
    !private_addresses(&step.allow).is_empty()
}

/// The rules that can lead to a private address.
fn private_addresses(rules: &[Spanned<Allow>]) -> Vec<String> {
    let item = |allow: &Spanned<Allow>| {
        let Allow::Host(HostAccess { host, port, address, .. }) = &allow.value else { return None };
        let range = address.as_ref().or(matches!(host, Host::Range(_)).then_some(host))?;
        Some(format!("connect to {host} at {range}, port {port}"))
    };
    rules.iter().filter_map(item).collect()
}

fn shown(path: &Path, repository: &Path) -> String {
    let inside = path.strip_prefix(repository).map(|inside| Path::new(".").join(inside));
    inside.unwrap_or(path.into()).display().to_string()
}

#[cfg(test)]
mod tests;
