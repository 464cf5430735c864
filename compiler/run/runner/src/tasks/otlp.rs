//! A company's collector of logs, and OTLP's JSON encoding.

use std::collections::BTreeMap;
use std::time::Duration;

use envc_fetch::{Address, FetchSettings, Http, HttpFailure, SecretHeaders};
use envc_store::Digest;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

/// The end of a task may wait for one request.
const TIMEOUT: Duration = Duration::from_secs(3);
/// OTLP's numbers for the two severities.
const INFO: (u8, &str) = (9, "INFO");
const WARN: (u8, &str) = (13, "WARN");

/// The attributes that say whose log it is.
pub(super) type Resource = BTreeMap<String, String>;

pub struct Collector {
    address: Address,
    headers: SecretHeaders,
    http: Http,
}

pub(super) struct Undelivered {
    pub cause: String,
    /// The least time to wait. `None` if nothing will change until someone acts.
    pub retry_after: Option<Duration>,
}

impl Collector {
    /// `address` is the whole address for logs.
    pub fn new(address: Address, headers: SecretHeaders) -> Self {
        let http = Http::new(&FetchSettings { stall_timeout: TIMEOUT, ..FetchSettings::default() });
        Self { address, headers, http }
    }

    /// Sends lines of a log. Returns how many of them the collector took and then threw away.
    pub(super) fn send(&self, resource: &Resource, lines: &[Vec<u8>]) -> Result<u64, Undelivered> {
        let body = request(resource, lines).to_string().into_bytes();
        let (cause, retry_after) = match self.http.post_json(&self.address, &self.headers, body) {
            Ok(answer) => match rejected(&answer) {
                Some(count) => return Ok(count),
                None => ("its answer is not OTLP".into(), Some(Duration::ZERO)),
            },
            Err(HttpFailure::Temporary { cause, retry_after }) => (cause, Some(retry_after)),
            Err(HttpFailure::NotFound) => ("the server answered 404 Not Found".into(), None),
            Err(HttpFailure::Unauthorized(code)) => (format!("the server answered {code}"), None),
            Err(HttpFailure::Rejected(cause)) => (cause, None),
            Err(HttpFailure::Other(error)) => (error.message, None),
        };
        Err(Undelivered { cause: format!("{}: {cause}", self.address), retry_after })
    }
}

/// `None` for what no collector would answer, such as a hotel's sign-in page.
fn rejected(answer: &[u8]) -> Option<u64> {
    if answer.trim_ascii().is_empty() {
        return Some(0);
    }
    let answer = Value::Object(serde_json::from_slice(answer).ok()?);
    match &answer["partialSuccess"]["rejectedLogRecords"] {
        Value::Null => Some(0),
        Value::String(count) => count.parse().ok(),
        count => count.as_u64(),
    }
}

fn request(resource: &Resource, lines: &[Vec<u8>]) -> Value {
    let attributes = resource.iter().map(|(key, text)| attribute(key, &json!(text)));
    json!({ "resourceLogs": [{
        "resource": { "attributes": Vec::from_iter(attributes) },
        "scopeLogs": [{
            "scope": { "name": "envc", "version": env!("CARGO_PKG_VERSION") },
            "logRecords": Vec::from_iter(lines.iter().map(|line| record(line))),
        }],
    }]})
}

/// Each field of an entry is an attribute. A line that is no entry is sent as it is, since it is
/// evidence too.
fn record(line: &[u8]) -> Value {
    let mut fields: Map<String, Value> = serde_json::from_slice(line).unwrap_or_default();
    let time = fields.remove("time").and_then(|it| it.as_str()?.parse::<Timestamp>().ok());
    let text = |name: &str| fields.get(name).and_then(Value::as_str);
    let body = match (text("kind"), text("target"), text("verdict")) {
        (Some(kind), Some(target), Some(verdict)) => format!("{kind} {target}: {verdict}"),
        _ => String::from_utf8_lossy(line).into(),
    };
    let (number, severity) = if text("verdict") == Some("allowed") { INFO } else { WARN };
    let id = attribute("log.record.uid", &json!(Digest::of(line).hex()));
    let others = fields.iter().map(|(name, value)| attribute(&format!("envc.{name}"), value));
    // Integers of 64 bits are strings, and a time of zero means that it is not known.
    let nanoseconds = |time: Timestamp| time.as_nanosecond().max(0).to_string();
    json!({
        "timeUnixNano": nanoseconds(time.unwrap_or(Timestamp::UNIX_EPOCH)),
        "observedTimeUnixNano": nanoseconds(time.unwrap_or_else(Timestamp::now)),
        "severityNumber": number,
        "severityText": severity,
        "body": { "stringValue": body },
        "attributes": Vec::from_iter(std::iter::once(id).chain(others)),
    })
}

fn attribute(key: &str, value: &Value) -> Value {
    json!({ "key": key, "value": any_value(value) })
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::String(text) => json!({ "stringValue": text }),
        Value::Array(all) => {
            json!({ "arrayValue": { "values": Vec::from_iter(all.iter().map(any_value)) } })
        }
        other => json!({ "stringValue": other.to_string() }),
    }
}
