//! HTTP messages: what the rules see of a request, what the server gets, and the gateway's answers.

use std::{fmt, io};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{StatusCode, Version};

use crate::destination::{Destination, without_login};
use crate::event::{Log, Refusal, Stop};
use crate::rule::{RequestSummary, Rule};
use crate::upstream::Route;
use crate::{headers, path};

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(crate) type Response = hyper::Response<Body>;

pub(crate) fn unread(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn is_trace(asked: &RequestSummary) -> bool {
    ["TRACE", "TRACK"].iter().any(|method| asked.method.eq_ignore_ascii_case(method))
}

pub(crate) fn read(request: &Request, is_tls: bool) -> RequestSummary {
    RequestSummary {
        method: request.method().to_string(),
        path: path::normalise(request.uri().path()),
        query: request.uri().query().map(Into::into),
        content_types: headers::texts(request.headers(), &header::CONTENT_TYPE),
        is_tls,
        is_websocket: headers::is_websocket(request.headers()),
        has_body: !request.body().is_end_stream(),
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
    Ok(())
}

pub(crate) fn rewrite(
    request: &mut Request,
    asked: &RequestSummary,
    path: &str,
    rule: &Rule,
    destination: &Destination,
    route: &Route,
) -> Result<(), Stop> {
    let length = request.body().size_hint().exact();
    let fields = request.headers_mut();
    headers::drop_hop_by_hop(fields);
    headers::drop_overrides(fields);
    if rule.package_source().is_some() {
        headers::keep_only_for_downloads(fields);
    }
    if length.is_none() {
        fields.remove(header::CONTENT_LENGTH);
        fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if asked.is_websocket {
        headers::set_websocket(fields);
    }
    fields.insert(header::HOST, destination.authority(asked.is_tls).parse().map_err(failed)?);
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
pub(crate) fn explain(stop: Stop, log: &Log) -> io::Result<Response> {
    let mut push = None;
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
        Stop::Stale => return Err(io::ErrorKind::ConnectionReset.into()),
    };
    let mut text = format!("envc: {reason}");
    let mut response = hyper::Response::builder().status(status).header("x-envc-reason", &reason);
    if let Some(line) = suggestion {
        text += &format!(". To allow it, ask the user to add to `network`: {line}");
        response = response.header("x-envc-allow", line);
    }
    let body = |bytes: Vec<u8>| Full::from(bytes).map_err(|never| match never {}).boxed_unsync();
    // git would show only the status code of a 403.
    if let Some(report) = push.and_then(|push| push.report(&text)) {
        let kind = "application/x-git-receive-pack-result";
        let response = response.status(StatusCode::OK).header(header::CONTENT_TYPE, kind);
        return response.body(body(report)).map_err(io::Error::other);
    }
    let phrase = ReasonPhrase::try_from(text.as_bytes()).map_err(io::Error::other)?;
    let response = response.header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.extension(phrase).body(body((text + "\n").into())).map_err(io::Error::other)
}

pub(crate) fn failed(cause: impl fmt::Display) -> Stop {
    Stop::Failed(format!("the request failed: {cause}"))
}
