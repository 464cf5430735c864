//! Which headers cross the gateway.

use hyper::HeaderMap;
use hyper::header::{CONNECTION, HeaderName, HeaderValue, UPGRADE};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Masker;

/// Without `trailer`, hyper sends no trailers, which would escape every check here.
const HOP_BY_HOP: &str = "connection http2-settings keep-alive proxy-authenticate \
    proxy-authorization proxy-connection te trailer transfer-encoding upgrade";
/// Some servers take the method, path or host from these in place of the request's own.
const OVERRIDES: &str = "forwarded x-forwarded-host x-forwarded-method x-forwarded-prefix \
    x-forwarded-server x-forwarded-uri x-host x-http-host-override x-http-method \
    x-http-method-override x-method-override x-original-host x-original-method x-original-uri \
    x-original-url x-rewrite-url";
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

pub(crate) fn set_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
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

/// The login in a URL, as basic authentication.
pub(crate) fn login(url: &Url, masker: &Masker) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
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
