//! A file cannot approve itself: the user must agree, once, to each grant that reaches into the host.

mod items;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_error::{Context, Error, Result};
use envc_schema::grants::{Ability, Actor, Grant};
use envc_schema::model::Environment;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use crate::Tasks;
use crate::guest::on_host;
use items::Items;
pub use items::reaches_private_address;

const VERSION: u32 = 1;

/// What an environment asks of the host, and how much of that is new for its repository.
pub struct HostGrants {
    keys: BTreeSet<String>,
    /// In words for the user.
    pub new: Vec<String>,
    file: PathBuf,
    stored: ApprovalFile,
}

#[derive(Serialize, Deserialize)]
struct ApprovalFile {
    version: u32,
    repository: PathBuf,
    /// Hashes, since a command may hold a secret.
    approved: BTreeSet<Digest>,
}

impl HostGrants {
    /// Paths count as where their links lead today. `store` is envc's, which no guest may write.
    pub fn of(
        environment: &Environment,
        repository: &Path,
        tasks: &Tasks,
        store: &Path,
    ) -> Result<Self> {
        let store = store.canonicalize().could_not(format_args!("find {}", store.display()))?;
        let grants = environment.grants().given;
        for grant in &grants {
            let Ability::Bind(bind) = &grant.can else { continue };
            let path = on_host(&bind.source, repository)?;
            let overlaps = |own: &Path| own.starts_with(&path) || path.starts_with(own);
            // The state folder holds other tasks' work, so even reading it is too much.
            if overlaps(tasks.root()) || (bind.writable && overlaps(&store)) {
                let what = "would give the agent envc's own logs, approvals or images";
                return Err(Error::input(format!("`{}` {what}", bind.source))
                    .help("mount a smaller folder, or move ENVC_STATE and ENVC_STORE out of it"));
            }
        }
        Self::compare(grants, environment, repository, tasks)
    }

    /// The part of that which building needs.
    pub fn of_build(environment: &Environment, repository: &Path, tasks: &Tasks) -> Result<Self> {
        let mut grants = environment.grants().given;
        grants.retain(|grant| grant.who == Actor::Build);
        Self::compare(grants, environment, repository, tasks)
    }

    /// The part which its `allow` lines need.
    pub fn of_network(environment: &Environment, repository: &Path, tasks: &Tasks) -> Result<Self> {
        let mut grants = environment.grants().given;
        grants.retain(|grant| matches!(grant.can, Ability::Connect(_)));
        Self::compare(grants, environment, repository, tasks)
    }

    fn compare(
        mut grants: Vec<Grant>,
        environment: &Environment,
        repository: &Path,
        tasks: &Tasks,
    ) -> Result<Self> {
        // Only a step can use what the build is given.
        grants.retain(|grant| grant.who == Actor::Agent || !environment.image.steps.is_empty());
        let Items(all) = Items::of(&grants, &environment.workspace, repository)?;
        let file = tasks
            .root()
            .join("approvals")
            .join(Digest::of(repository.as_os_str().as_encoded_bytes()).hex());
        let approved = if all.is_empty() { BTreeSet::new() } else { read_approved(&file)? };
        let stored = ApprovalFile { version: VERSION, repository: repository.into(), approved };
        let new = all.iter().filter(|(key, _)| !stored.approved.contains(&Digest::of(key)));
        let new = new.map(|(_, text)| text.clone()).collect();
        Ok(Self { keys: all.into_keys().collect(), new, file, stored })
    }

    /// The same on every machine where the paths are, so that it can stand in a CI setting.
    pub fn hash(&self) -> String {
        Digest::of(serde_json::json!(self.keys).to_string()).hex()[..32].into()
    }

    pub fn remember(mut self) -> Result<()> {
        self.stored.approved.extend(self.keys.iter().map(Digest::of));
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
        Ok(ApprovalFile { version: VERSION, approved, .. }) => Ok(approved),
        _ => Err(Error::outside(format!("{} is damaged, or from a newer envc", file.display()))
            .help("it holds this repository's approvals; delete it to be asked for them again")),
    }
}
