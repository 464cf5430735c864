//! A recorded step's requests. Each file is put in the store and answered from there, so the step
//! sees the same while it is recorded, from a full store and from an empty one.

use std::fs;
use std::sync::Arc;

use envc_sandbox::locked;
use envc_schema::lock::{LockedAnswer, Reply};
use envc_store::{Blob, Digest, read_start};
use hyper::header::LOCATION;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use tokio::task::spawn_blocking;
use url::Url;

use super::sources::{is_in_source, path_among_files};
use super::transfer::{self, ANY_FILE, Download};
use super::{Call, Tape, TapeMode, without_query};
use crate::event::{Refusal, Stop};
use crate::message::{Body, Request, Response, failed};
use crate::server::uninterrupted;

/// A page is held in memory while the addresses in it are replaced.
const LARGEST_PAGE: u64 = 256 << 20;

pub(super) async fn answer(
    call: Call,
    mut request: Request,
    upgrade: OnUpgrade,
) -> Result<Response, Stop> {
    if !transfer::only_reads(&request) {
        let method = request.method();
        return Err(refuse(&call, &format!("a recorded step can only download, not {method}")));
    }
    let is_head = std::mem::replace(request.method_mut(), Method::GET) == Method::HEAD;
    transfer::ask_for_whole(&call, request.headers_mut());
    // A client that tires of waiting for a large file finds it in the store when it tries again.
    let mut response = uninterrupted(get(call, request, upgrade)).await?;
    if is_head {
        *response.body_mut() = Body::default();
    }
    Ok(response)
}

async fn get(call: Call, request: Request, upgrade: OnUpgrade) -> Result<Response, Stop> {
    let origin = call.tape.origin_of(&call.url);
    let address = call.tape.sources.name(&origin);
    let known = call.tape.known(&address, &call.accept);
    if let Some(known) = &known
        && let Some(response) = from_store(&call.tape, known).await?
    {
        call.tape.settle(&known.address);
        return Ok(response);
    }
    let TapeMode::Replay { is_offline, .. } = call.tape.mode else {
        return record(call, origin, address, request, upgrade).await;
    };
    let Some(known) = known else { return Err(refuse(&call, "the lock has no such download")) };
    if is_offline {
        return Err(call.tape.owe(&known.address, "is not in the store, and --offline is set"));
    }
    fetch_again(call, origin, known, request, upgrade).await
}

async fn record(
    call: Call,
    origin: Url,
    address: String,
    request: Request,
    upgrade: OnUpgrade,
) -> Result<Response, Stop> {
    let (tape, mut response) = (&call.tape, call.send(request, upgrade).await?);
    let (status, target) = (response.status(), call.redirect_in(&response));
    let reply = match target {
        Some(target) => {
            let to = tape.sources.name(&target);
            // A query may be a token that expires, and a source's own server is of this machine.
            let is_lasting = target.query().is_none()
                && to != address
                && (is_in_source(&to) || !is_in_source(&address));
            if !is_lasting {
                tape.expect_redirect(origin, target);
                return Ok(response);
            }
            Reply::Redirect(to)
        }
        None if status == StatusCode::OK => {
            let page = Some(transfer::media_type(response.headers()));
            let page = page.filter(|media_type| transfer::is_page(media_type));
            let download = Download::take(&call, &mut response)?;
            let blob = keep(tape, download, names_sources(&address, &page)).await?;
            Reply::File { page, size: blob.size, sha256: blob.digest.hex() }
        }
        None if [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&status) => Reply::Missing,
        None => return Ok(response),
    };
    tape.remember(&address, &call.accept, &reply);
    deliver(tape, &LockedAnswer { address, accept: None, reply }).await
}

/// For a recorded file that the store lacks. The step gets none of it unless the hash is right.
async fn fetch_again(
    call: Call,
    origin: Url,
    known: LockedAnswer,
    request: Request,
    upgrade: OnUpgrade,
) -> Result<Response, Stop> {
    let (tape, address) = (&call.tape, &known.address);
    let Reply::File { page, sha256, .. } = &known.reply else { return deliver(tape, &known).await };
    tape.owe(address, "is not in the store, and could not be downloaded");
    let mut response = call.send(request, upgrade).await?;
    if let Some(target) = call.redirect_in(&response) {
        tape.expect_redirect(origin, target);
        return Ok(response);
    }
    let status = response.status();
    if status != StatusCode::OK {
        let why = format!("is not in the store, and its server answered {status}");
        return Err(tape.owe(address, &why));
    }
    let download = Download::take(&call, &mut response)?;
    let found = keep(tape, download, names_sources(address, page)).await?.digest;
    if Some(found) != Digest::from_hex(sha256) {
        let why = format!("has the wrong hash: expected sha256:{sha256}, received {found}");
        return Err(tape.owe(address, &why));
    }
    let response = deliver(tape, &known).await?;
    tape.settle(address);
    Ok(response)
}

/// Whether it is an index's page, whose links may hold the addresses of this machine's sources.
fn names_sources(address: &str, page: &Option<String>) -> bool {
    page.is_some() && is_in_source(address)
}

async fn keep(tape: &Arc<Tape>, download: Download, names_sources: bool) -> Result<Blob, Stop> {
    let (blob, tape) = (download.finish().await.map_err(failed)?, tape.clone());
    if !names_sources || blob.size > LARGEST_PAGE {
        return Ok(blob);
    }
    let conceal = move || {
        let bytes = fs::read(tape.store.blob_path(blob.digest)).map_err(failed)?;
        let Ok(text) = String::from_utf8(bytes) else { return Ok(blob) };
        tape.store.put(tape.sources.conceal(text).as_bytes()).map_err(failed)
    };
    spawn_blocking(conceal).await.map_err(failed)?
}

async fn deliver(tape: &Arc<Tape>, answer: &LockedAnswer) -> Result<Response, Stop> {
    from_store(tape, answer).await?.ok_or_else(|| failed("the store has no such file"))
}

/// `None` if the store lacks the file.
async fn from_store(tape: &Arc<Tape>, answer: &LockedAnswer) -> Result<Option<Response>, Stop> {
    let (page, size, sha256) = match &answer.reply {
        Reply::File { page, size, sha256 } => (page, *size, sha256),
        Reply::Redirect(to) => {
            let mut response = bare(StatusCode::FOUND);
            let target = tape.sources.reveal(to.clone()).parse().map_err(failed)?;
            response.headers_mut().insert(LOCATION, target);
            return Ok(Some(response));
        }
        Reply::Missing => return Ok(Some(bare(StatusCode::NOT_FOUND))),
    };
    let digest = Digest::from_hex(sha256).ok_or_else(|| failed("the lock has no hash for it"))?;
    let Some(file) = transfer::open(tape, Blob { digest, size }).await else { return Ok(None) };
    let media_type = page.as_deref().unwrap_or(ANY_FILE);
    if !names_sources(&answer.address, page) || size > LARGEST_PAGE {
        return transfer::of_file(file, size, media_type).map(Some);
    }
    let bytes = match String::from_utf8(read_start(file, size).map_err(failed)?) {
        Ok(text) => tape.sources.reveal(text).into_bytes(),
        Err(other) => other.into_bytes(),
    };
    transfer::of_bytes(bytes, media_type).map(Some)
}

fn bare(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn refuse(call: &Call, why: &str) -> Stop {
    call.session.log.refused(without_query(&call.url), Refusal::new(why))
}

impl Tape {
    fn known(&self, address: &str, accept: &str) -> Option<LockedAnswer> {
        let TapeMode::Replay { answers, .. } = &self.mode else {
            let reply = locked(&self.state).replies.get(address)?.get(accept)?.clone();
            return Some(LockedAnswer { address: address.into(), accept: None, reply });
        };
        let fitting =
            || answers.iter().filter(|it| it.accept.as_deref().is_none_or(|only| only == accept));
        // A page's relative link can lead to a source of files that this machine does not list.
        let has_same_path = |it: &&LockedAnswer| {
            path_among_files(&it.address).is_some_and(|path| address.ends_with(path))
        };
        let exact = fitting().find(|it| it.address == address);
        exact.or_else(|| fitting().find(has_same_path)).cloned()
    }

    fn remember(&self, address: &str, accept: &str, reply: &Reply) {
        let mut state = locked(&self.state);
        state.replies.entry(address.into()).or_default().insert(accept.into(), reply.clone());
    }

    /// Notes that the step has not got a recorded file, and gives what to tell it.
    fn owe(&self, address: &str, why: &str) -> Stop {
        let mut state = locked(&self.state);
        state.owed.insert(address.into(), why.into());
        _ = fs::remove_file(self.proof());
        Stop::Failed(format!("{address} {why}"))
    }

    fn settle(&self, address: &str) {
        let mut state = locked(&self.state);
        if state.owed.remove(address).is_some() && state.owed.is_empty() {
            // If this fails, so does the step.
            _ = fs::write(self.proof(), "");
        }
    }
}
