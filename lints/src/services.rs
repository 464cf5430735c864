//! What is known of a definition as a whole, worked out once for all of its environments.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use envc_facts::Checkout;
use envc_schema::grants::{Ability, Grants};
use envc_schema::lock::{FILE_NAME, Lock};
use envc_schema::model::*;
use envc_schema::{Sources, Span, Spanned};

use crate::binds::Binds;
use crate::finding::Hit;
use crate::firewall::Startup;
use crate::hosts::in_url;
use crate::pivots::Pivots;
use crate::words::{has_listed, has_word};

/// One environment: a service, where the definition is a Compose project.
pub(crate) struct Service<'a> {
    pub environment: &'a Environment,
    pub grants: Grants,
    pub binds: Binds<'a>,
    pub startup: Startup,
}

pub(crate) struct Services<'a> {
    pub all: Vec<Service<'a>>,
    by_name: BTreeMap<&'a str, usize>,
    /// The values of the data stores' variables, among them the passwords that they are given.
    pub store_settings: BTreeSet<&'a str>,
    /// A KDL definition's lock, if one is written, or what is wrong with it.
    pub lock: Option<Result<Lock, String>>,
    /// Secrets in the files but in no variable, by the extent of the environment around them.
    pub loose_secrets: OnceCell<BTreeMap<Option<Span>, Vec<Hit>>>,
    /// Set once every environment's own reach is known.
    pub pivots: OnceCell<Pivots>,
}

/// What a service does for those who connect to it, going by its image and its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    SocketProxy,
    /// It runs commands, or passes traffic on.
    Relay,
    DataStore,
    Unknown,
}

const RELAYS: &str = "sshd openssh dind dockerd buildkit socat mcp portainer jupyter notebook ttyd \
    selenium browserless playwright jenkins runner n8n socks socks5 dante gost squid tinyproxy \
    mitmproxy privoxy";
const DATA_STORES: &str = "postgres postgresql postgis pgvector timescaledb mysql mariadb mssql \
    mongo mongodb redis valkey memcached elasticsearch opensearch rabbitmq minio neo4j clickhouse \
    cassandra couchdb influxdb qdrant kafka";

impl<'a> Services<'a> {
    pub(crate) fn new(
        definition: &'a Definition,
        sources: &Sources,
        checkout: &'a Checkout<'a>,
    ) -> Self {
        let service = |environment: &'a Environment| {
            let grants = environment.grants();
            let binds = Binds::new(&grants, &environment.workspace, checkout);
            let startup = Startup::read(environment, &binds, checkout);
            Service { environment, grants, binds, startup }
        };
        let all: Vec<_> =
            definition.environments.iter().chain(&definition.templates).map(service).collect();
        let containers = all.iter().enumerate().filter(|(_, one)| one.container().is_some());
        let by_name: BTreeMap<_, _> =
            containers.map(|(index, one)| (one.environment.name.as_str(), index)).collect();
        let stores = all.iter().filter(|one| one.kind() == Kind::DataStore);
        let settings = stores.flat_map(|store| &store.environment.env);
        let is_kdl = by_name.is_empty() && all.iter().all(|one| one.environment.agent.is_none());
        let lock = definition.files.first().filter(|_| is_kdl).and_then(|file| {
            let path = sources.get(*file).path.with_file_name(FILE_NAME);
            checkout.lock(&HostPath::from_absolute(&path))
        });
        Self {
            store_settings: settings.map(|variable| variable.value.value.as_str()).collect(),
            all,
            by_name,
            lock,
            loose_secrets: OnceCell::new(),
            pivots: OnceCell::new(),
        }
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Service<'a>> {
        self.by_name.get(name).map(|index| &self.all[*index])
    }

    pub(crate) fn at(&self, host: &Host) -> Option<&Service<'a>> {
        self.named(&host.to_string())
    }

    /// The service whose network namespace this one lives in: itself, unless it joins another's.
    pub(crate) fn network_owner<'s>(&'s self, service: &'s Service<'a>) -> &'s Service<'a> {
        const MAX_JOINS: usize = 8;
        let owner = |of: &&'s Service<'a>| self.named(&of.joined_network()?.1);
        std::iter::successors(Some(service), owner).take(MAX_JOINS).last().unwrap_or(service)
    }
}

impl<'a> Service<'a> {
    pub(crate) fn container(&self) -> Option<&'a Container> {
        self.environment.container.as_ref()
    }

    pub(crate) fn is_neighbour(&self) -> bool {
        self.container().is_some_and(|container| container.role == Role::Neighbour)
    }

    pub(crate) fn joined_network(&self) -> Option<&'a Spanned<(Namespace, String)>> {
        self.container()?.joined.iter().find(|joined| joined.0 == Namespace::Network)
    }

    pub(crate) fn host_network(&self) -> Option<Span> {
        self.cause_of(&Ability::Privilege(Privilege::HostNamespace(Namespace::Network)))
    }

    /// The first line that grants exactly this.
    pub(crate) fn cause_of(&self, ability: &Ability) -> Option<Span> {
        self.grants.given.iter().find(|grant| grant.can == *ability).map(|grant| grant.cause)
    }

    /// All whose value is known, from an env file too. A message may quote only a host of it.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &'a Spanned<Variable>> + use<'a> {
        let stored = self.container().into_iter().flat_map(|container| &container.stored);
        self.environment.env.iter().chain(stored)
    }

    /// The variables that tell programs to use a proxy.
    pub(crate) fn proxy_variables(&self) -> impl Iterator<Item = &'a Spanned<Variable>> {
        self.variables().filter(|variable| {
            ["http_proxy", "https_proxy", "all_proxy"].contains(&&*variable.name.to_lowercase())
                && !variable.value.value.is_empty()
                && !variable.value.value.starts_with('$')
        })
    }

    pub(crate) fn proxies(&self) -> impl Iterator<Item = Host> {
        self.proxy_variables().filter_map(|variable| in_url(&variable.value.value))
    }

    pub(crate) fn images(&self) -> String {
        let images = self.container().into_iter().flat_map(|container| &container.build.images);
        images.map(|image| image.to_lowercase()).collect::<Vec<_>>().join(" ")
    }

    /// Its entrypoint and its command.
    pub(crate) fn command_line(&self) -> String {
        let hooks = self.container().into_iter().flat_map(|container| &container.hooks);
        let entrypoints = hooks.filter(|hook| hook.0 == Stage::Entrypoint).map(|hook| &hook.1);
        let words = self.environment.command.iter().flat_map(|words| &words.value);
        entrypoints.chain(words).cloned().collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn kind(&self) -> Kind {
        let (images, command) = (self.images(), self.command_line());
        let named = format!("{images} {}", self.environment.name.value);
        if (has_word(&named, &["socket", "docker", "podman"]) && has_word(&named, &["proxy"]))
            || has_word(&named, &["socketproxy", "dockerproxy"])
            || (has_word(&format!("{images} {command}"), &["socat"]) && command.contains(".sock"))
        {
            Kind::SocketProxy
        } else if has_listed(&images, RELAYS) || has_listed(&command, RELAYS) {
            Kind::Relay
        } else if has_listed(&images, DATA_STORES) {
            Kind::DataStore
        } else {
            Kind::Unknown
        }
    }
}
