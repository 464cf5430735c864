//! The secrets whose value the agent or the build can read.

mod image;
pub(crate) mod literals;
mod stores;

use std::collections::BTreeSet;

use envc_facts::secrets::{self, is_secret_name};
use envc_schema::grants::{self, Ability, Grant};
use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::*;
pub use stores::is_credential_store;
pub(crate) use stores::may_be_store;

use super::{Edge, Path, Reach};
use crate::context::Context;
use crate::hosts::entries;
use crate::words::has_listed;

pub(crate) struct Secret {
    pub origin: Origin,
    /// Its kind, or the name of a declared credential.
    pub what: String,
    /// The file, the variable or the host that it is in.
    place: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Store,
    ExposedFile,
    Workspace,
    Passed,
    ExposedVariable,
    Literal,
    Image,
    Metadata,
    Login,
}

const POWERFUL: &str = "aws azure gcp gcloud cloudflare digitalocean kube vault github gh gitlab \
    bitbucket npm pypi twine cargo docker dockerhub glab ghcr arm hcloud heroku rubygems nuget ssh";
const MODELS: &str =
    "anthropic claude openai gemini mistral openrouter model codex llm groq deepseek xai";
const METADATA_NAMES: &str = "metadata.google.internal metadata instance-data";

impl Secret {
    fn new(origin: Origin, what: &str, place: impl ToString) -> Self {
        Self { origin, what: what.into(), place: place.to_string() }
    }
}

impl Path<Secret> {
    fn reading(self, guest: String, name: &str) -> Self {
        self.then(Edge::Reads, guest).then(Edge::Holds, name)
    }
}

impl Reach<'_> {
    /// Each secret of one origin, with the name of the place that it is in.
    pub(crate) fn secrets_in(&self, origin: Origin) -> impl Iterator<Item = (&Path<Secret>, &str)> {
        let found = self.secrets.iter().filter(move |path| path.to.origin == origin);
        found.map(|path| (path, path.to.place.as_str()))
    }
}

pub(super) fn find(cx: &Context) -> Vec<Path<Secret>> {
    let mut all = stores::find(cx);
    all.extend(in_workspace(cx));
    let stored = cx.each(|container| &container.stored).iter();
    let stored = stored.filter(|variable| !secrets::find(&variable.value.value).is_empty());
    let stored = BTreeSet::from_iter(stored.map(|variable| &variable.name));
    all.extend(cx.grants().filter_map(|grant| match &grant.can {
        Ability::HoldSecret(secret, exposure) => Some(exposed(cx, grant, secret, exposure)),
        // Like a model's key, it is no news to the provider's hosts.
        Ability::HoldLogin(login) => {
            let (name, files) = (&login.name, login.file_list());
            let path = Path::from(grant, Secret::new(Origin::Login, name, &files)).on(name);
            Some(path.risking(Note).reading(files, &format!("your {name} login")))
        }
        Ability::HoldVariable(Passthrough { name, from })
            if is_secret_name(from) || is_secret_name(name) || stored.contains(name) =>
        {
            let path = Path::from(grant, Secret::new(Origin::Passed, from, from)).on(name).on(from);
            let path = path.risking(worth(from, name));
            Some(path.reading(format!("${name}"), &format!("your {from}")))
        }
        _ => None,
    }));
    all.extend(cx.environment.env.iter().filter_map(|variable| {
        let Variable { name, value } = &variable.value;
        let (what, risk) = literals::in_value(cx, name, value).filter(|(_, risk)| *risk > Note)?;
        let path = Path::new(variable.span, Secret::new(Origin::Literal, what, name)).on(name);
        Some(path.risking(risk).reading(format!("${name}"), what))
    }));
    all.extend(image::find(cx));
    let destinations = cx.reach.connections.iter().chain(&cx.reach.aliases);
    all.extend(destinations.flat_map(|path| at_metadata(cx, path)));
    all.sort_by_key(|path| path.to.origin as u8);
    all
}

fn in_workspace(cx: &Context) -> Vec<Path<Secret>> {
    let (surveys, mut all) = (cx.surveys(), Vec::new());
    let files = surveys.iter().flat_map(|survey| &survey.secrets).map(|(file, what)| (file, *what));
    let configs = cx.git().into_iter().flat_map(|git| &git.configs_with_secrets);
    for (file, what) in files.chain(configs.map(|config| (config, "a token"))) {
        for route in cx.binds.routes(file) {
            let secret = Secret::new(Origin::Workspace, what, cx.name(file));
            let path = Path::through(cx, &route, file, secret).risking(Warning);
            all.push(path.reading(route.guest, what));
        }
    }
    all
}

fn exposed(cx: &Context, grant: &Grant, secret: &grants::Secret, at: &Exposure) -> Path<Secret> {
    let (origin, place, variable, least) = match at {
        Exposure::File(path) => (Origin::ExposedFile, path.clone(), None, Warning),
        Exposure::Env(name) => (Origin::ExposedVariable, format!("${name}"), Some(name), Note),
    };
    let worth = |source: &str| worth(source, variable.map_or("", |name| name)).max(least);
    let risk = match &secret.from {
        CredentialSource::File { path, .. } if stores::is_in_store(cx, path) => Error,
        CredentialSource::File { path, .. } => worth(&path.to_string()),
        CredentialSource::Env(text) | CredentialSource::Command(text) => worth(text),
    };
    let mut path = Path::from(grant, Secret::new(origin, &secret.name, &place)).on(&secret.name);
    path.subjects.extend(variable.cloned());
    path.risking(risk).reading(place, &format!("credential {}", secret.name))
}

/// How much is lost with a secret, going by the name of its source and its name in the guest.
fn worth(source: &str, guest_name: &str) -> Severity {
    // A cloud's name in a model's key, as in `AZURE_OPENAI_API_KEY`, says only who hosts the model.
    let is_powerful = |name| has_listed(name, POWERFUL) && !has_listed(name, MODELS);
    if is_powerful(source) || is_powerful(guest_name) {
        Error
    } else if has_listed(source, MODELS) {
        Note
    } else {
        Warning
    }
}

fn at_metadata(cx: &Context, path: &Path<HostAccess>) -> Vec<Path<Secret>> {
    let is_open = |host: &&Host| {
        entries(envc_schema::ranges::METADATA).chain(entries(METADATA_NAMES)).any(|listed| {
            let overlap = if listed.covers(host) { host } else { &listed };
            listed.overlaps(host) && !cx.denies(path, overlap)
        })
    };
    // The gateway refuses these addresses for any name that has no `address=`.
    let open = path.to.hosts().filter(|host| **host != Host::Any).filter(is_open);
    let what = "the machine's cloud identity";
    let paths = open.map(|host| path.leading_to(Secret::new(Origin::Metadata, what, host)));
    paths.map(|path| path.risking(Error).then(Edge::Holds, what)).collect()
}
