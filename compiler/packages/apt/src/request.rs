use std::collections::BTreeSet;

use envc_fetch::Address;
use envc_store::Digest;

use crate::{Keyring, Suite};

/// All of a definition that decides its packages.
pub struct Request {
    pub suite: &'static Suite,
    /// Replaces the pinned keys, for a mirror that signs the archive again.
    pub key: Option<Keyring>,
    pub repositories: Vec<Repository>,
    /// `name` or `name=version`.
    pub packages: BTreeSet<String>,
    pub architecture: &'static str,
    /// The image that the packages go on top of. It decides `suite`, which then is no input.
    pub base: Option<String>,
}

pub struct Repository {
    pub address: Address,
    /// One that ends in `/` is a folder of a flat repository.
    pub suite: String,
    pub components: BTreeSet<String>,
    pub key: Keyring,
}

impl Request {
    /// Changes when the lock must. Order, comments and a key's encoding do not count.
    pub fn fingerprint(&self) -> Digest {
        let base =
            self.base.as_ref().map_or(self.suite.codename.into(), |image| format!("from {image}"));
        let mut lines = vec![format!("base {base} {}", self.architecture)];
        lines.extend(self.key.iter().map(|key| format!("key {}", key.identity())));
        lines.extend(self.named_repositories().map(|(_, repository)| repository.identity()));
        lines.extend(self.packages.iter().map(|package| format!("apt {package}")));
        Digest::of(lines.join("\n"))
    }

    /// The repositories under the names that a lock gives them, which hold no address.
    pub(crate) fn named_repositories(&self) -> impl Iterator<Item = (String, &Repository)> {
        let mut sorted: Vec<_> = self.repositories.iter().collect();
        sorted.sort_by_cached_key(|repository| repository.identity());
        (1..).zip(sorted).map(|(number, repository)| (format!("repository-{number}"), repository))
    }
}

impl Repository {
    fn identity(&self) -> String {
        let components = Vec::from_iter(self.components.iter().map(String::as_str)).join(",");
        let address = self.address.with_suffix("");
        format!("repository {address} {} {components} {}", self.suite, self.key.identity())
    }
}
