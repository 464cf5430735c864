//! A sign-in that the agent makes in the guest, and that later tasks share.

use super::{Allow, Environment, Host};
use crate::Spanned;

model! {
    /// The files in which an agent saves its token, and the hosts that the token is for.
    pub struct Login {
        pub name: String,
        /// Guest paths, each in a folder below `~`. Sorted.
        pub files: Vec<Spanned<String>>,
        /// Each is one name or one address. Sorted.
        pub hosts: Vec<Spanned<Host>>,
    }
}

impl Login {
    /// Whether every host that `host` stands for is the provider's.
    pub fn admits(&self, host: &Host) -> bool {
        self.hosts.iter().any(|own| own.covers(host))
    }

    /// The guest folder of each file.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter_map(|file| Some(file.rsplit_once('/')?.0))
    }

    pub fn host_list(&self) -> String {
        Vec::from_iter(self.hosts.iter().map(|host| host.value.to_string())).join(", ")
    }

    pub fn file_list(&self) -> String {
        Vec::from_iter(self.files.iter().map(|file| file.as_str())).join(", ")
    }
}

impl Environment {
    /// Each `allow` and `forward` by which `login` could go to someone other than its provider.
    pub fn routes_beyond(&self, login: &Login) -> Vec<Spanned<Host>> {
        let network = &self.network;
        let allowed = network.allow.iter().filter_map(|allow| match &allow.value {
            Allow::Host(to) if !login.admits(&to.host) && !network.denies(&to.host, to.port) => {
                Some(allow.span.with(to.host.clone()))
            }
            Allow::Host(_) | Allow::Registry(_) => None,
        });
        let forwarded = network.forward.iter().map(|to| to.span.with(to.host.clone()));
        allowed.chain(forwarded).collect()
    }
}
