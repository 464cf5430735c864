//! Sends a document to a server that the machine's user has named.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use crate::{Address, Http, HttpFailure, read_at_most};

const LARGEST_ANSWER: u64 = 1 << 20;

/// Headers that may hold a login, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct SecretHeaders(HeaderMap);

impl SecretHeaders {
    /// From `name=value,name=value`, with percent escapes in the values.
    pub fn parse(list: &str) -> Option<Self> {
        let mut all = HeaderMap::new();
        for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=')?;
            let value = Vec::from_iter(percent_encoding::percent_decode_str(value.trim()));
            let mut value = HeaderValue::from_bytes(&value).ok()?;
            value.set_sensitive(true);
            all.try_insert(HeaderName::from_bytes(name.trim().as_bytes()).ok()?, value).ok()?;
        }
        Some(Self(all))
    }
}

impl Http {
    /// One attempt. It follows no redirect, which would take the headers elsewhere, and quotes no
    /// answer, which may repeat them.
    pub fn post_json(
        &self,
        address: &Address,
        headers: &SecretHeaders,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, HttpFailure> {
        let mut headers = headers.0.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let request = self.request(Method::POST, address)?.timeout(self.stall_timeout);
        let response = request.headers(headers).body(body).send()?;
        match response.status().is_success() {
            true => read_at_most(response, LARGEST_ANSWER),
            false => Err(HttpFailure::of_response(response, |_| String::new())),
        }
    }
}
