//! HTTP messages: what the rules see of a request, what the server gets, and the gateway's answers.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::stream::{self, StreamExt};
use h2::Reason;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::ext::{ReasonPhrase, on_informational};
use hyper::header::{self, HeaderValue};
use hyper::{StatusCode, Version};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::destination::{Destination, without_login};
use crate::event::{Log, Refusal, Stop};
use crate::rule::{RequestSummary, Rule};
use crate::upstream::Route;
use crate::{desk, headers, path};

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(crate) type Response = hyper::Response<Body>;

/// How long a body waits for a server that does not answer `Expect`. Clients wait about as long.
const CONTINUE_LIMIT: Duration = Duration::from_secs(1);

pub(crate) fn unread(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// A request's body. No rule judges its trailers, so they pass only if `is_plain`.
pub(crate) fn outgoing(body: Incoming, is_plain: bool) -> Body {
    let filter = move |frame: Frame<Bytes>| match frame.into_trailers() {
        Ok(mut trailers) if is_plain => {
            headers::clean_trailers(&mut trailers);
            Frame::trailers(trailers)
        }
        Ok(_) => Frame::data(Bytes::new()),
        Err(data) => data,
    };
    body.map_frame(filter).map_err(io::Error::other).boxed_unsync()
}

/// hyper tells the guest to continue once the body is read, so the body waits for the server.
pub(crate) fn wait_for_continue(mut request: hyper::Request<Body>) -> hyper::Request<Body> {
    let expects = headers::words(request.headers(), &header::EXPECT) == ["100-continue"];
    if !expects || request.body().is_end_stream() {
        return request;
    }
    let asked = Arc::new(Notify::new());
    let ask = asked.clone();
    on_informational(&mut request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            ask.notify_one();
        }
    });
    request.map(|body| {
        let frames = stream::once(async move {
            _ = timeout(CONTINUE_LIMIT, asked.notified()).await;
            BodyStream::new(body)
        });
        StreamBody::new(frames.flatten()).boxed_unsync()
    })
}

pub(crate) fn is_trace(asked: &RequestSummary) -> bool {
    ["TRACE", "TRACK"].iter().any(|method| asked.method.eq_ignore_ascii_case(method))
}

pub(crate) fn read(request: &Request, is_tls: bool) -> RequestSummary {
    let has_body = !request.body().is_end_stream();
    RequestSummary {
        method: request.method().to_string(),
        path: path::normalise(request.uri().path()),
        query: request.uri().query().map(Into::into),
        content_types: headers::texts(request.headers(), &header::CONTENT_TYPE),
        is_tls,
        is_websocket: headers::is_websocket(request.headers()),
        has_body,
        length: if has_body { request.body().size_hint().exact() } else { Some(0) },
    }
}

/// Refuses a request that names another host or has ambiguous framing.
pub(crate) fn check_form(request: &Request, destination: &Destination) -> Result<(), Refusal> {
    let hosts = headers::texts(request.headers(), &header::HOST);
    let in_target = request.uri().authority().map(|at| at.as_str());
    for named in hosts.iter().map(String::as_str).chain(in_target) {
        if Destination::parse(named, Some(destination.port)).as_ref() != Ok(destination) {
            let named = without_login(named);
            return Err(Refusal::new(format!("the Host {named} is not {destination}")));
        }
    }
    let codings = headers::words(request.headers(), &header::TRANSFER_ENCODING);
    if !codings.is_empty() && codings != ["chunked"] {
        return Err(Refusal::new("the only supported Transfer-Encoding is `chunked`"));
    }
    if request.method().as_str().eq_ignore_ascii_case("CONNECT") {
        return Err(Refusal::new("CONNECT is not allowed inside a tunnel"));
    }
    // In HTTP/1, a server would read any other `:path` as a URL with a host of its own.
    if !request.uri().path().starts_with('/') && request.uri().path() != "*" {
        return Err(Refusal::new("the path must start with `/`"));
    }
    Ok(())
}

/// Gives a request the form of HTTP/1.1. `is_plain` says that no limit or secret applies to it.
pub(crate) fn rewrite(
    request: &mut Request,
    asked: &RequestSummary,
    path: &str,
    rule: &Rule,
    destination: &Destination,
    route: &Route,
    is_plain: bool,
) -> Result<(), Stop> {
    let named = request.uri().authority().map(ToString::to_string);
    let fields = request.headers_mut();
    let named = named.or_else(|| headers::texts(fields, &header::HOST).pop());
    let upgrade = headers::upgrade(fields, is_plain);
    let takes_trailers = headers::words(fields, &header::TE).iter().any(|word| word == "trailers");
    headers::drop_hop_by_hop(fields);
    headers::drop_overrides(fields);
    if !is_plain {
        headers::drop_method_overrides(fields);
        fields.remove(header::TRAILER);
    }
    if rule.package_source().is_some() {
        headers::keep_only_for_downloads(fields);
    }
    // The framing is written anew, since HTTP/2 does not depend on these headers and HTTP/1 does.
    let had_length = fields.remove(header::CONTENT_LENGTH).is_some();
    match asked.length {
        Some(0) if !had_length => {}
        Some(length) => _ = fields.insert(header::CONTENT_LENGTH, length.into()),
        None => _ = fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    }
    if takes_trailers {
        fields.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers::set_upgrade(fields, protocol);
    }
    // A signature may cover a port that the guest wrote out.
    let host = named.filter(|named| *named == destination.to_string());
    let host = host.unwrap_or_else(|| destination.authority(asked.is_tls));
    fields.insert(header::HOST, host.parse().map_err(failed)?);
    let mut origin = String::new();
    if let Some((proxy, target)) = route.http_proxy() {
        origin = format!("http://{}", target.authority(false));
        let login = proxy.login.clone().filter(|_| !is_trace(asked));
        fields.extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
    }
    let query = asked.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{origin}{path}{query}").parse().map_err(failed)?;
    *request.version_mut() = Version::HTTP_11;
    Ok(())
}

/// The gateway's own answer. Clients hide the body of an answer to CONNECT, and some its headers.
pub(crate) fn explain(stop: Stop, log: &Log) -> Result<Response, Reason> {
    let (mut push, mut more) = (None, "");
    let (status, reason, suggestion) = match stop {
        Stop::PushRefused(why, refused) => {
            push = Some(refused);
            (StatusCode::FORBIDDEN, why.reason, why.suggestion)
        }
        Stop::Refused(why) => (StatusCode::FORBIDDEN, why.reason, why.suggestion),
        Stop::Failed(reason) => (StatusCode::BAD_GATEWAY, log.clean(&reason), None),
        Stop::Unrecorded => {
            (StatusCode::SERVICE_UNAVAILABLE, "the request could not be logged".into(), None)
        }
        Stop::Reset(reason) => return Err(reason),
    };
    let mut text = format!("envc: {reason}");
    let mut response = hyper::Response::builder().status(status).header("x-envc-reason", &reason);
    if let Some(line) = suggestion {
        let command = log.desk.as_ref().and_then(|desk| desk.command(&line));
        let run =
            command.map(|it| format!("run `{it}` outside the task, or to ")).unwrap_or_default();
        text += &format!(". To allow it, ask the user to {run}add to `network`: {line}");
        if log.desk.is_some() {
            more = desk::HOW_TO_ASK;
        }
        response = response.header("x-envc-allow", line);
    }
    let body = |bytes: Vec<u8>| Full::from(bytes).map_err(|never| match never {}).boxed_unsync();
    // git would show only the status code of a 403.
    if let Some(report) = push.and_then(|push| push.report(&text)) {
        let kind = "application/x-git-receive-pack-result";
        let response = response.status(StatusCode::OK).header(header::CONTENT_TYPE, kind);
        return response.body(body(report)).or(Err(Reason::INTERNAL_ERROR));
    }
    let phrase = ReasonPhrase::try_from(text.as_bytes()).or(Err(Reason::INTERNAL_ERROR))?;
    let response = response.header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response
        .extension(phrase)
        .body(body((text + "\n" + more).into()))
        .or(Err(Reason::INTERNAL_ERROR))
}

pub(crate) fn failed(cause: impl fmt::Display) -> Stop {
    Stop::Failed(format!("the request failed: {cause}"))
}
