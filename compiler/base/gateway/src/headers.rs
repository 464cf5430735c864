//! Which headers cross the gateway.

use hyper::HeaderMap;
use hyper::header::{CONNECTION, COOKIE, HOST, HeaderName, HeaderValue, UPGRADE};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Masker;

const HOP_BY_HOP: &str = "connection http2-settings keep-alive proxy-authenticate \
    proxy-authorization proxy-connection te transfer-encoding upgrade";
/// Some servers take the path or host from these in place of the request's own.
const OVERRIDES: &str = "forwarded x-forwarded-host x-forwarded-prefix x-forwarded-server \
    x-forwarded-uri x-host x-http-host-override x-original-host x-original-uri x-original-url \
    x-rewrite-url";
/// Some APIs need these, so they are dropped only where the method matters.
const METHOD_OVERRIDES: &str = "x-forwarded-method x-http-method x-http-method-override \
    x-method-override x-original-method";
/// After an upgrade to one of these, requests could name any host.
const CARRY_REQUESTS: [&str; 3] = ["h2", "http", "tls"];
/// All that a download needs. A list of what to drop would miss some vendor's token header.
const FOR_DOWNLOADS: &str = "accept accept-encoding cache-control if-match if-modified-since \
    if-none-match if-range if-unmodified-since pragma range user-agent";

pub(crate) fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let named = words(headers, &CONNECTION);
    retain(headers, |name, _| !is_listed(HOP_BY_HOP, name) && !named.iter().any(|n| n == name));
}

pub(crate) fn drop_overrides(headers: &mut HeaderMap) {
    retain(headers, |name, _| !is_listed(OVERRIDES, name));
}

pub(crate) fn drop_method_overrides(headers: &mut HeaderMap) {
    retain(headers, |name, _| !is_listed(METHOD_OVERRIDES, name));
}

/// Some servers merge a request's trailers into its headers.
pub(crate) fn clean_trailers(trailers: &mut HeaderMap) {
    drop_hop_by_hop(trailers);
    drop_overrides(trailers);
    trailers.remove(HOST);
}

/// HTTP/2 may send each cookie in a header of its own, which HTTP/1 does not allow.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}

pub(crate) fn keep_only_for_downloads(headers: &mut HeaderMap) {
    retain(headers, |name, _| is_listed(FOR_DOWNLOADS, name));
}

pub(crate) fn drop_named(headers: &mut HeaderMap, unwanted: &HeaderName) {
    let unwanted = unwanted.as_str().replace('_', "-");
    retain(headers, |name, _| !is_listed(&unwanted, name));
}

pub(crate) fn drop_secrets(headers: &mut HeaderMap, masker: &Masker) {
    retain(headers, |name, value| {
        !masker.finds_secret(name.as_bytes()) && !masker.finds_secret(value.as_bytes())
    });
}

pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    words(headers, &UPGRADE) == ["websocket"]
}

/// The `Upgrade` that may cross. Anything but a WebSocket does so only if `allows_others`.
pub(crate) fn upgrade(headers: &HeaderMap, allows_others: bool) -> Option<HeaderValue> {
    if is_websocket(headers) {
        return Some(HeaderValue::from_static("websocket"));
    }
    let value = headers.get(UPGRADE).filter(|_| allows_others)?;
    let text = value.to_str().ok()?.to_lowercase();
    (!CARRY_REQUESTS.iter().any(|name| text.contains(name))).then(|| value.clone())
}

pub(crate) fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// The items of a header that is a list, in lower case.
pub(crate) fn words(headers: &HeaderMap, name: &HeaderName) -> Vec<String> {
    let values = texts(headers, name);
    values.iter().flat_map(|list| list.split(',')).map(|word| word.trim().to_lowercase()).collect()
}

pub(crate) fn texts(headers: &HeaderMap, name: &HeaderName) -> Vec<String> {
    let values = headers.get_all(name).iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect()
}

/// The login in a URL: a token, or else basic authentication.
pub(crate) fn login(url: &Url, masker: &Masker) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    if let Some(header) = envc_fetch::authorization(url) {
        masker.learn_authorization(&header);
        return sensitive(&header);
    }
    let [user, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|text| percent_decode_str(text).decode_utf8_lossy());
    sensitive(&masker.basic(&user, &password))
}

/// A value that `Debug` does not show.
pub(crate) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// CGI and similar interfaces read `_` in a name as `-`.
fn is_listed(list: &str, name: &str) -> bool {
    let name = name.replace('_', "-");
    list.split(' ').any(|listed| listed == name)
}

fn retain(headers: &mut HeaderMap, keep: impl Fn(&str, &HeaderValue) -> bool) {
    let kept = headers.iter().filter(|(name, value)| keep(name.as_str(), value));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}
