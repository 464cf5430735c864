//! Where a guest learns what was refused, and asks the user for more. It reads the policy and writes
//! the log, and can grant nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use envc_sandbox::locked;
use envc_schema::model::Host;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Method, StatusCode, header};
use tokio::time::{Instant, sleep, timeout};
use url::form_urlencoded;

use crate::Shared;
use crate::destination::Destination;
use crate::event::{Refusal, Stop};
use crate::message::{Request, Response, failed};
use crate::policy::{access_to, line};
use crate::server::Session;
use crate::tunnel::WEB_PORTS;
use crate::upstream::HANDSHAKE_LIMIT;

pub(crate) const NAME: &str = "envc.internal";
pub(crate) const HOW_TO_ASK: &str = "To leave the user a request, and wait for the answer: \
    curl http://envc.internal/ask -d host=HOST:PORT -d 'reason=WHY' -d wait=SECONDS\n";
/// For the guest's resolv.conf, since a failed lookup cannot say why it failed.
pub const RESOLVER_NOTE: &str =
    "# Only allowed names resolve. `curl http://envc.internal/` says how to ask for another.\n";

const MOST_REFUSALS: usize = 20;
pub(crate) const MOST_REQUESTS: usize = 64;
const LARGEST_FORM: usize = 8 << 10;
const LONGEST_REASON: usize = 300;
const LONGEST_WAIT_SECONDS: u64 = 600;
const POLL_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Desk {
    task: String,
    /// The lines that would have allowed the latest refusals, the newest first.
    refused: Mutex<VecDeque<String>>,
    /// Each logged request's line and reason.
    asked: Mutex<BTreeSet<(String, String)>>,
}

impl Shared {
    pub(crate) fn desk_at(&self, destination: &Destination) -> Option<Arc<Desk>> {
        let is_named = matches!(&destination.host, Host::Name(name) if name == NAME);
        self.desk.get().filter(|_| is_named && WEB_PORTS.contains(&destination.port)).cloned()
    }
}

impl Desk {
    pub(crate) fn new(task: &str) -> Self {
        Self { task: task.into(), refused: Mutex::default(), asked: Mutex::default() }
    }

    pub(crate) fn command(&self, line: &str) -> Option<String> {
        allow_command(&self.task, line)
    }

    pub(crate) fn note_refusal(&self, line: &str) {
        let mut refused = locked(&self.refused);
        refused.retain(|other| other != line);
        refused.push_front(line.into());
        refused.truncate(MOST_REFUSALS);
    }

    pub(crate) async fn answer(
        &self,
        session: &Session,
        request: Request,
    ) -> Result<Response, Stop> {
        let is_ask = request.method() == Method::POST && request.uri().path() == "/ask";
        let (status, text) = if is_ask {
            self.ask(session, request).await?
        } else if request.method() == Method::GET && request.uri().path() == "/" {
            (StatusCode::OK, self.overview(&session.shared))
        } else {
            (StatusCode::NOT_FOUND, HOW_TO_ASK.into())
        };
        let body = Full::new(Bytes::from(text)).map_err(|never| match never {}).boxed_unsync();
        let response = hyper::Response::builder().status(status);
        response
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .body(body)
            .map_err(failed)
    }

    fn overview(&self, shared: &Shared) -> String {
        let (policy, refused) = (shared.policy(), locked(&self.refused));
        let open = refused.iter().filter(|line| !policy.added.contains(line));
        let commands = open.filter_map(|line| self.command(line));
        let list = String::from_iter(commands.map(|command| format!("  {command}\n")));
        if list.is_empty() {
            return format!("No refusal is waiting for the user.\n{HOW_TO_ASK}");
        }
        format!("Outside the task, the user can allow what was refused:\n{list}{HOW_TO_ASK}")
    }

    async fn ask(&self, session: &Session, request: Request) -> Result<(StatusCode, String), Stop> {
        let Session { shared, log, .. } = session;
        let form = timeout(HANDSHAKE_LIMIT, read_form(request)).await.ok().flatten();
        let Some((destination, reason, wait)) = form else {
            let text = format!("envc: that is not a short form with one host.\n{HOW_TO_ASK}");
            return Ok((StatusCode::BAD_REQUEST, text));
        };
        let policy = shared.policy();
        policy.check_deny(&destination).map_err(|why| log.refused(&destination, why))?;
        let known = policy.rules_for(&destination).unwrap_or_default();
        if known.iter().any(|rule| !rule.is_limited()) {
            return Ok((StatusCode::OK, format!("envc: {destination} is allowed already\n")));
        }
        let wanted = line(access_to(&destination, known.first().copied()));
        let wanted = wanted.filter(|line| log.clean(line) == *line);
        let Some((command, wanted)) = wanted.and_then(|it| Some((self.command(&it)?, it))) else {
            return Err(log.refused(&destination, Refusal::new("no rule should allow that host")));
        };
        // It is masked before it is cut, or the start of a secret could remain.
        let reason = String::from_iter(log.clean(&reason).chars().take(LONGEST_REASON));
        if !self.file(&wanted, &reason, || log.asked(&destination, &reason, &wanted))? {
            let text = format!("envc: too many requests; ask the user to run `{command}`\n");
            return Ok((StatusCode::TOO_MANY_REQUESTS, text));
        }

        let (before, end) = (known.len(), Instant::now() + wait);
        loop {
            let now = shared.policy();
            let rules = now.rules_for(&destination).unwrap_or_default();
            if rules.len() > before {
                let lines = String::from_iter(rules.iter().map(|it| format!("  {}\n", it.grant)));
                return Ok((
                    StatusCode::OK,
                    format!("envc: {destination} is now allowed:\n{lines}"),
                ));
            }
            if Instant::now() >= end {
                let text = format!("envc: not allowed yet; ask the user to run `{command}`\n");
                return Ok((StatusCode::ACCEPTED, text));
            }
            sleep(POLL_DELAY).await;
        }
    }

    /// Records a request, unless it is a repeat. Returns false if there is no room for it.
    fn file(
        &self,
        line: &str,
        reason: &str,
        record: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<bool, Stop> {
        let (mut asked, request) = (locked(&self.asked), (line.to_owned(), reason.to_owned()));
        if !asked.contains(&request) {
            if asked.len() >= MOST_REQUESTS {
                return Ok(false);
            }
            record()?;
            asked.insert(request);
        }
        Ok(true)
    }
}

/// The destination, the reason, and how long to wait.
async fn read_form(request: Request) -> Option<(Destination, String, Duration)> {
    let (mut body, mut bytes) = (request.into_body(), Vec::<u8>::new());
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.ok()?.into_data().unwrap_or_default());
        if bytes.len() > LARGEST_FORM {
            return None;
        }
    }
    let mut fields = BTreeMap::from_iter(form_urlencoded::parse(&bytes).into_owned());
    let destination = Destination::parse(fields.get("host")?, Some(443)).ok()?;
    let wait = fields.get("wait").map_or(Some(0), |seconds| seconds.parse::<u64>().ok())?;
    let wait = Duration::from_secs(wait.min(LONGEST_WAIT_SECONDS));
    Some((destination, fields.remove("reason").unwrap_or_default(), wait))
}

/// The command that adds a canonical `allow` line to a task. The guest chose parts of the line and
/// the user will paste the command, so no part may act in a shell or pass for a flag.
pub fn allow_command(task: &str, line: &str) -> Option<String> {
    let (host, mut rest) = line.strip_prefix("allow \"")?.split_once('"')?;
    if host.starts_with('-') || line.contains(['\\', '\'', '`']) {
        return None;
    }
    let quoted = |word: &str| {
        let is_plain = word.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_./:".contains(&it));
        if is_plain { word.to_owned() } else { format!("'{word}'") }
    };
    let (mut place, mut flags) = (host.to_owned(), String::new());
    while let Some((key, after)) = rest.trim_start().split_once('=') {
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(inside) => inside.split_once('"')?,
            None => after.split_once(' ').unwrap_or((after, "")),
        };
        match key {
            "port" if host.contains(':') => place = format!("[{host}]:{value}"),
            "port" => place = format!("{host}:{value}"),
            _ => flags += &format!(" --{key} {}", quoted(value)),
        }
    }
    Some(format!("envc allow {} {}{flags}", quoted(task), quoted(&place)))
}
