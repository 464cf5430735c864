//! Keeps what a build's command downloads, and gives it back later in place of the network.
//!
//! This file has what is remembered. `recipe` and `step` answer requests from it, `transfer` moves
//! bodies to and from the store, and `sources` keeps package sources' addresses out of it all.

mod recipe;
mod sources;
mod step;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use envc_error::{Context, Result};
use envc_sandbox::locked;
use envc_schema::lock::{LockedAnswer, Reply};
use envc_schema::model::Registry;
use envc_store::{Blob, Store};
use hyper::StatusCode;
use hyper::header::{ACCEPT, LOCATION};
use hyper::upgrade::OnUpgrade;
use url::Url;

use crate::event::{Refusal, Stop};
use crate::message::{Request, Response};
use crate::request::{Ingress, pass_on};
use crate::server::Session;
use crate::{headers, path};
use sources::SourceNames;

const MOST_NOTES: usize = 10;

pub enum TapeMode {
    /// For an ecosystem's recipe: everything that the rules allow passes, and downloads are kept.
    Learn,
    /// For a step: only downloads pass, since nothing else could be repeated.
    Record,
    /// Only these are answered. A file that the store lacks is fetched, and must have its hash.
    Replay { answers: Vec<LockedAnswer>, is_offline: bool },
}

/// A file that a recipe got.
pub struct TapedDownload {
    /// Before any redirect.
    pub address: Url,
    /// The index of the package source that it is below, and the decoded path from there.
    pub within_source: Option<(usize, String)>,
    pub blob: Blob,
}

pub struct Tape {
    store: Store,
    mode: TapeMode,
    sources: SourceNames,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    downloads: BTreeMap<Url, Blob>,
    /// By address, and then by `Accept`.
    replies: BTreeMap<String, BTreeMap<String, Reply>>,
    /// For each target of a redirect that is yet to be followed, what was first asked for.
    redirects: BTreeMap<Url, Vec<Url>>,
    /// What went wrong at a server.
    notes: BTreeSet<String>,
    /// The recorded files that were asked for and not delivered, each with the reason.
    owed: BTreeMap<String, String>,
}

/// One request of the guest, on its way.
struct Call {
    tape: Arc<Tape>,
    session: Arc<Session>,
    ingress: Ingress,
    /// Where it goes.
    url: Url,
    accept: String,
}

impl Tape {
    /// `store` is the store's root.
    pub fn new(mode: TapeMode, registries: &[(Registry, Vec<Url>)], store: &Path) -> Result<Self> {
        let sources = SourceNames::new(registries, matches!(mode, TapeMode::Replay { .. }));
        let tape = Self { store: Store::open(store)?, mode, sources, state: Mutex::default() };
        fs::write(tape.proof(), "").could_not("write to the store")?;
        Ok(tape)
    }

    /// A file that exists only while every recorded file that was asked for has been delivered. A
    /// step can ignore a failed download, and its result must then not be kept.
    pub fn proof(&self) -> PathBuf {
        self.store.scratch().join("replayed")
    }

    /// What a recipe got, in the order of the addresses.
    pub fn downloads(&self) -> Vec<TapedDownload> {
        let describe = |(address, blob): (&Url, &Blob)| TapedDownload {
            address: address.clone(),
            within_source: self.sources.within(address),
            blob: *blob,
        };
        locked(&self.state).downloads.iter().map(describe).collect()
    }

    /// What a step got, in the order of the addresses.
    pub fn answers(&self) -> Vec<LockedAnswer> {
        let (state, mut all) = (locked(&self.state), Vec::new());
        for (address, replies) in &state.replies {
            let varies = replies.values().any(|reply| Some(reply) != replies.values().next());
            for (accept, reply) in replies.iter().take(if varies { replies.len() } else { 1 }) {
                let accept = varies.then(|| accept.clone());
                all.push(LockedAnswer { address: address.clone(), accept, reply: reply.clone() });
            }
        }
        all
    }

    /// Lines that may explain a failure. They are not masked.
    pub fn troubles(&self) -> Vec<String> {
        let state = locked(&self.state);
        let owed = state.owed.iter().map(|(address, why)| format!("{address} {why}"));
        state.notes.iter().cloned().chain(owed.take(MOST_NOTES)).collect()
    }

    fn note(&self, text: String) {
        let mut state = locked(&self.state);
        if state.notes.len() < MOST_NOTES {
            state.notes.insert(text);
        }
    }

    /// What the guest first asked for, if a redirect sent it to `url`.
    fn origin_of(&self, url: &Url) -> Url {
        let origin = locked(&self.state).redirects.get_mut(url).and_then(Vec::pop);
        origin.unwrap_or_else(|| url.clone())
    }

    fn expect_redirect(&self, origin: Url, target: Url) {
        locked(&self.state).redirects.entry(target).or_default().push(origin);
    }
}

pub(crate) async fn answer(
    tape: Arc<Tape>,
    session: Arc<Session>,
    ingress: Ingress,
    request: Request,
    upgrade: OnUpgrade,
) -> Result<Response, Stop> {
    let url = address_of(&ingress, &request).map_err(|why| session.log.refused(&ingress, why))?;
    let accept = headers::texts(request.headers(), &ACCEPT).join(", ");
    let is_recipe = matches!(tape.mode, TapeMode::Learn);
    let call = Call { tape, session, ingress, url, accept };
    match is_recipe {
        true => recipe::answer(call, request, upgrade).await,
        false => step::answer(call, request, upgrade).await,
    }
}

impl Call {
    /// Under the rules, as any other request.
    async fn send(&self, request: Request, upgrade: OnUpgrade) -> Result<Response, Stop> {
        let answered = pass_on(&self.session, self.ingress.clone(), request, upgrade).await;
        let (url, tape) = (without_query(&self.url), &self.tape);
        match answered.as_ref().map(|response| response.status()) {
            Ok(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => tape.note(format!(
                "{url} answered {status}: the login for that server is missing or was refused"
            )),
            Ok(status) if status.is_server_error() => tape.note(format!("{url} answered {status}")),
            Err(Stop::Failed(reason)) => tape.note(reason.clone()),
            _ => {}
        }
        answered
    }

    /// In the spelling that the guest's next request will be given.
    fn redirect_in(&self, response: &Response) -> Option<Url> {
        let location = response.headers().get(LOCATION)?.to_str().ok()?;
        let target = self.url.join(location).ok().filter(|_| response.status().is_redirection())?;
        normal(&target.origin().ascii_serialization(), target.path(), target.query())
    }
}

fn address_of(ingress: &Ingress, request: &Request) -> Result<Url, Refusal> {
    let (destination, is_tls) = ingress.destination(request)?;
    let origin = format!("{}://{destination}", if is_tls { "https" } else { "http" });
    let url = normal(&origin, request.uri().path(), request.uri().query());
    url.ok_or_else(|| Refusal::new("that is not a valid address"))
}

fn normal(origin: &str, path: &str, query: Option<&str>) -> Option<Url> {
    let mut url = Url::parse(origin).ok()?;
    url.set_path(path::normalise(path).as_deref().unwrap_or(path));
    url.set_query(query);
    Some(url)
}

/// A query may hold a token.
fn without_query(url: &Url) -> &str {
    &url[..url::Position::AfterPath]
}
